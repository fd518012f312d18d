//! Both ends of a WebSocket on a test server.

use coreloop::testing::{Peer, TestServer};
use coreloop::web::websocket::{
    Closed, Handler, Message, Options, Rejection, Request, Socket, WebSocket,
};
use coreloop::{Config, ConnId, Result, Stream, Worker};

type OnMessage = fn(&mut Socket<Chat>, Message) -> Result;

/// The handler that stands for the reader's own. It accepts every client, and by default echoes.
#[derive(Debug, Default)]
pub struct Chat {
    /// What `on_close` was given.
    pub closed: Vec<Closed>,
    on_message: Option<OnMessage>,
}

impl Handler for Chat {
    type Session = ();
    type Event = ();

    fn on_request(&mut self, _: &Stream, _: &Request) -> Result<(), Rejection> {
        Ok(())
    }

    fn on_message(&mut self, socket: &mut Socket<Self>, _: &mut (), message: Message) -> Result {
        match self.on_message {
            Some(on_message) => on_message(socket, message)?,
            None => socket.send(message),
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Worker<WebSocket<Self>>, _: ConnId, _: (), why: Closed) {
        self.closed.push(why);
    }
}

/// A test server with two workers, whose [`Chat`] calls `on_message`.
pub fn serve_socket(on_message: OnMessage) -> TestServer<WebSocket<Chat>> {
    start(Some(on_message), Options::default())
}

/// A test server with two workers, whose [`Chat`] echoes.
pub fn echo_socket(options: Options) -> TestServer<WebSocket<Chat>> {
    start(None, options)
}

fn start(on_message: Option<OnMessage>, options: Options) -> TestServer<WebSocket<Chat>> {
    let chat = || Chat {
        on_message,
        ..Chat::default()
    };
    let make = |_: &mut Worker<_>| Ok(WebSocket::with_options(chat(), options.clone()));
    TestServer::new(Config::default(), make).unwrap()
}

/// A WebSocket client, for messages of up to 125 bytes.
#[derive(Debug)]
pub struct Browser {
    peer: Peer,
    /// The server's response to the handshake.
    pub response: String,
}

impl Browser {
    /// Connects, and asks for a WebSocket at `path`.
    pub fn open<S>(server: &TestServer<S>, path: &str) -> Self {
        let peer = server.connect();
        peer.send(format!(
            "GET {path} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        ));
        let response = peer.read_text();
        Self { peer, response }
    }

    /// Sends a text message.
    pub fn send(&self, text: &str) {
        assert!(text.len() <= 125);
        // A mask of zeros leaves the text as it is.
        let header = [0x81, 0x80 | text.len() as u8, 0, 0, 0, 0];
        self.peer.send([&header, text.as_bytes()].concat());
    }

    /// The text messages that have arrived. A Close frame appears as `close` and its code.
    pub fn receive(&self) -> Vec<String> {
        let bytes = self.peer.read_bytes();
        let (mut rest, mut messages) = (&bytes[..], Vec::new());
        while let [kind, len, after_header @ ..] = rest {
            let payload;
            (payload, rest) = after_header.split_at(usize::from(*len));
            messages.push(match (kind, payload) {
                (0x88, &[high, low, ..]) => format!("close {}", u16::from_be_bytes([high, low])),
                _ => String::from_utf8_lossy(payload).into(),
            });
        }
        messages
    }
}
