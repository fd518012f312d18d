//! WebSocket over real sockets, with tungstenite as the independent client and server.

use crate::harness::*;
use coreloop::web::websocket::{Options, Session, WebSocket, http};
use coreloop::{Endpoint, Running, Server};
use coreloop_tests::websocket::Obedient;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use tungstenite::handshake::server::{Request, Response};
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tungstenite::{ClientRequestBuilder, Error, Message};

struct Served {
    running: Running<WebSocket<Obedient>>,
    handler: Obedient,
}

impl Served {
    fn start(toml: &str) -> Self {
        let handler = Obedient::default();
        let (shared, options) = (handler.clone(), Options::default().protocol("chat"));
        let running = Server::new(settings(toml))
            .start(move |_| Ok(WebSocket::with_options(shared.clone(), options.clone())));
        let running = running.unwrap();
        Self { running, handler }
    }

    fn address(&self) -> SocketAddr {
        self.running.address().socket_addr().unwrap()
    }

    fn connect(&self, path: &str) -> tungstenite::WebSocket<TcpStream> {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        handshake(stream, path)
    }

    fn dial(&self, endpoint: Endpoint, url: &str) {
        let request = http::Request::get(url).header("Authorization", "Bearer t");
        let session = Session::client(request.body(()).unwrap(), "/out".into()).unwrap();
        let dial = move |_: &mut _, worker: &mut coreloop::Worker<_>| {
            worker.connect(&endpoint, session);
        };
        assert!(self.running.workers()[0].post(dial).is_ok());
    }

    fn wait_for_log(&self, start: &str) {
        wait_until(start, || {
            (self.handler.take_log().iter()).any(|line| line.starts_with(start))
        });
    }
}

fn handshake<S: Read + Write>(stream: S, path: &str) -> tungstenite::WebSocket<S> {
    let url = format!("ws://localhost{path}").parse().unwrap();
    let request = ClientRequestBuilder::new(url).with_sub_protocol("chat");
    tungstenite::client(request, stream).unwrap().0
}

/// Expects echoes of all sizes and kinds, and then a clean close.
fn exercise(mut socket: tungstenite::WebSocket<impl Read + Write>) {
    for len in [0, 1, 125, 126, 4096, 65_535, 65_536, MIB] {
        let noise = Vec::from_iter((0..len).map(|_| fastrand::u8(..)));
        for message in [Message::binary(noise), Message::text("€".repeat(len / 3))] {
            socket.send(message.clone()).unwrap();
            assert!(socket.read().unwrap() == message, "{len} bytes");
        }
    }
    let part = |kind, is_final| Message::Frame(Frame::message("ab", OpCode::Data(kind), is_final));
    socket.send(part(Data::Text, false)).unwrap();
    socket.send(Message::Ping("?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("?".into()));
    socket.send(part(Data::Continue, true)).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("abab"));
    socket.close(None).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Close(None));
    assert!(matches!(socket.read(), Err(Error::ConnectionClosed)));
}

#[test]
fn an_independent_client_is_served_with_and_without_tls() {
    exercise(Served::start("").connect("/"));
    let authority = Authority::new();
    let server = Served::start(&authority.listener(""));
    exercise(handshake(authority.connect(server.address()), "/"));
}

#[test]
#[allow(clippy::result_large_err)] // tungstenite chooses the callback's error type.
fn an_independent_server_is_dialed() {
    let (server, listener) = (Served::start(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = listener.local_addr().unwrap().to_string().parse().unwrap();
    server.dial(endpoint, "ws://feed.test:81?all");
    let stream = listener.accept().unwrap().0;
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let socket = tungstenite::accept_hdr(stream, |request: &Request, mut response: Response| {
        let headers = request.headers();
        assert_eq!(request.uri(), "/?all");
        assert_eq!(headers["host"], "feed.test:81");
        assert_eq!(headers["authorization"], "Bearer t");
        let offer = headers["sec-websocket-protocol"].clone();
        (response.headers_mut()).insert("sec-websocket-protocol", offer);
        Ok(response)
    });
    server.wait_for_log("open /out chat");
    exercise(socket.unwrap());
    server.wait_for_log("close 1005");
}

#[test]
fn a_client_gets_its_tls_from_the_endpoint() {
    let authority = Authority::new();
    let (client, server) = (Served::start(""), Served::start(&authority.listener("")));
    let endpoint: Endpoint = server.address().to_string().parse().unwrap();
    client.dial(
        endpoint.tls(&authority.outbound()).unwrap(),
        "wss://localhost/",
    );
    client.wait_for_log("open /out chat");
    assert!(
        client.running.workers()[0]
            .send("log masked and encrypted")
            .is_ok()
    );
    server.wait_for_log("masked and encrypted");
}

#[test]
fn a_room_spans_workers_and_hears_from_a_handle_until_the_stop_closes_it_with_1001() {
    let server = Served::start("threads = 2\ntimeouts.drain = '30s'");
    let mut members = Vec::from_iter((0..6).map(|_| server.connect("/room")));
    let news = coreloop::web::websocket::Message::Text("news").to_frame();
    assert_eq!(
        server.running.workers()[0].publish("room", news).unwrap(),
        6
    );
    let expect = |members: &mut [tungstenite::WebSocket<TcpStream>], text| {
        for member in members {
            assert_eq!(member.read().unwrap(), Message::text(text));
        }
    };
    expect(&mut members, "news");
    members[0].send(Message::text("publish hello")).unwrap();
    expect(&mut members, "hello");
    server.running.shutdown();
    for mut member in members {
        let close = member.read().unwrap();
        assert!(matches!(close, Message::Close(Some(frame)) if frame.code == CloseCode::Away));
        assert!(matches!(member.read(), Err(Error::ConnectionClosed)));
    }
    server.running.join().unwrap();
}
