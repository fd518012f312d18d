//! The WebSocket servers that compete. Only coreloop's have a heartbeat.

use anyhow::{Context, Result};
use coreloop::config::Listen;
use coreloop::web::websocket::{Handler, Message, Rejection, Request, Socket, WebSocket};
use coreloop::{Config, Stream};
use fastwebsockets::{Frame, OpCode};
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio_tungstenite::tungstenite::{self, handshake::derive_accept_key};
use tokio_tungstenite::{WebSocketStream, accept_async_with_config};

use crate::harness::{Contender, Role};
use crate::load::KIB;
use crate::servers::tokio::accept;
use crate::servers::{self, ANY_PORT};

// Where an `Echo` sends each message.
const TO_SENDER: u8 = 0;
const TO_ROOM: u8 = 1;
const TO_OTHERS_AND_SENDER: u8 = 2;

pub const CORELOOP: Contender =
    Contender::server("coreloop-ws", Role::Subject, coreloop::<TO_SENDER>);
pub const CORELOOP_ROOM: Contender =
    Contender::server("coreloop-room", Role::Subject, coreloop::<TO_ROOM>);
pub const CORELOOP_OTHERS: Contender = Contender::server(
    "coreloop-others",
    Role::Subject,
    coreloop::<TO_OTHERS_AND_SENDER>,
);
pub const FASTWEBSOCKETS: Contender =
    Contender::server("fastwebsockets", Role::Peer, || accept(fast));
/// tungstenite clears its read buffer for each read, so the buffer should just fit the messages.
pub const TUNGSTENITE: Contender = Contender::server("tungstenite", Role::Peer, || {
    accept(|stream| tungstenite_echo(stream, 4 * KIB))
});
pub const TUNGSTENITE_LARGE: Contender = Contender::server("tungstenite-16KiB", Role::Peer, || {
    accept(|stream| tungstenite_echo(stream, 16 * KIB))
});
pub const TUNGSTENITE_ROOM: Contender =
    Contender::server("tungstenite-room", Role::Reference, || {
        let room = broadcast::Sender::new(1024);
        accept(|stream| tungstenite_member(stream, room.clone()))
    });

pub const ALL: [Contender; 7] = [
    CORELOOP_OTHERS,
    CORELOOP,
    CORELOOP_ROOM,
    FASTWEBSOCKETS,
    TUNGSTENITE,
    TUNGSTENITE_LARGE,
    TUNGSTENITE_ROOM,
];

fn coreloop<const TO: u8>() -> Result<()> {
    let server = servers::coreloop::server(Config::default(), Listen::new("main", ANY_PORT));
    Ok(server.run(|_worker| Ok(WebSocket::new(Echo::<TO>)))?)
}

/// Returns each message to its sender, or to all clients if there is a room.
struct Echo<const TO: u8>;

impl<const TO: u8> Handler for Echo<TO> {
    type Session = ();
    type Event = ();

    fn on_request(&mut self, _: &Stream, _: &Request) -> Result<(), Rejection> {
        Ok(())
    }

    fn on_open(
        &mut self,
        socket: &mut Socket<Self>,
        _: &mut (),
        _: Option<&str>,
    ) -> coreloop::Result {
        if TO != TO_SENDER {
            socket.subscribe("room")?;
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        socket: &mut Socket<Self>,
        _: &mut (),
        message: Message,
    ) -> coreloop::Result {
        match TO {
            TO_SENDER => socket.send(message),
            TO_ROOM => _ = socket.publish("room", message)?,
            _ => {
                socket.publish_to_others("room", message)?;
                socket.send(message);
            }
        }
        Ok(())
    }
}

/// The handshake is boxed, so that the task does not keep its memory.
async fn tungstenite_accept(
    stream: TcpStream,
    buffer: usize,
) -> Result<WebSocketStream<TcpStream>> {
    let config = tungstenite::protocol::WebSocketConfig::default().read_buffer_size(buffer);
    Ok(Box::pin(accept_async_with_config(stream, Some(config))).await?)
}

/// Writes once for all the messages that are there.
async fn tungstenite_echo(stream: TcpStream, buffer: usize) -> Result<()> {
    let mut socket = tungstenite_accept(stream, buffer).await?;
    while let Some(first) = socket.next().await {
        let mut next = Some(first);
        while let Some(message) = next.transpose()? {
            if message.is_binary() || message.is_text() {
                socket.feed(message).await?;
            }
            next = socket.next().now_or_never().flatten();
        }
        socket.flush().await?;
    }
    Ok(())
}

/// Writes once for all the messages that the room has.
async fn tungstenite_member(
    stream: TcpStream,
    room: broadcast::Sender<tungstenite::Message>,
) -> Result<()> {
    let mut inbox = room.subscribe();
    let mut socket = tungstenite_accept(stream, 4 * KIB).await?;
    loop {
        tokio::select! {
            biased;
            first = inbox.recv() => {
                socket.feed(first?).await?;
                loop {
                    match inbox.try_recv() {
                        Err(TryRecvError::Empty) => break,
                        message => socket.feed(message?).await?,
                    }
                }
                socket.flush().await?;
            }
            message = socket.next() => {
                room.send(message.context("closed")??)?;
            }
        }
    }
}

/// The library writes each frame by itself.
async fn fast(mut stream: TcpStream) -> Result<()> {
    Box::pin(bare_handshake(&mut stream)).await?;
    let mut socket =
        fastwebsockets::WebSocket::after_handshake(stream, fastwebsockets::Role::Server);
    loop {
        let frame = socket.read_frame().await?;
        match frame.opcode {
            OpCode::Text | OpCode::Binary => {
                let unmasked = Frame::new(frame.fin, frame.opcode, None, frame.payload);
                socket.write_frame(unmasked).await?;
            }
            OpCode::Close => return Ok(()),
            _ => {}
        }
    }
}

/// Spares fastwebsockets the memory of hyper. The generator sends its request in one piece.
async fn bare_handshake(stream: &mut TcpStream) -> Result<()> {
    let mut head = [0; KIB];
    let len = stream.read(&mut head).await?;
    let mut lines = str::from_utf8(&head[..len])?.lines();
    let key = lines.find_map(|line| line.strip_prefix("Sec-WebSocket-Key: "));
    let response = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\n\r\n",
        derive_accept_key(key.context("no key")?.as_bytes())
    );
    Ok(stream.write_all(response.as_bytes()).await?)
}
