//! `coreloop-ws`, with tungstenite as its client.

use crate::harness::web::GATEWAY;
use crate::harness::*;
use coreloop_tests::pattern;
use std::io::{Read, Write};
use std::net::TcpStream;
use tungstenite::client::ClientRequestBuilder;
use tungstenite::{Error, HandshakeError, Message, WebSocket};

/// Successive clients get different workers.
fn gateway() -> Process {
    Program::new(GATEWAY).serve("threads = 2\npin = false\ndispatch = 'round-robin'")
}

/// The error is the status of the refusal.
fn open_from(
    server: &Process,
    path: &str,
    origin: Option<&str>,
) -> Result<WebSocket<TcpStream>, u16> {
    let mut request = ClientRequestBuilder::new(format!("ws://test{path}").parse().unwrap());
    if let Some(origin) = origin {
        request = request.with_header("Origin", origin);
    }
    match tungstenite::client(request, server.connect().socket().try_clone().unwrap()) {
        Ok((socket, _)) => Ok(socket),
        Err(HandshakeError::Failure(Error::Http(response))) => Err(response.status().as_u16()),
        Err(error) => panic!("{error}"),
    }
}

fn open(server: &Process, path: &str) -> WebSocket<TcpStream> {
    let mut socket = open_from(server, path, None).unwrap();
    socket.send(Message::Ping("open?".into())).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Pong("open?".into()));
    socket
}

#[track_caller]
fn assert_echoes(socket: &mut WebSocket<impl Read + Write>) {
    let sizes = [0, 125, 126, 65_536, 2 * MIB].map(|len| Message::binary(pattern(len)));
    for message in sizes.into_iter().chain([Message::text("grüße 🌍")]) {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message, "the echo differs");
    }
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    assert!(matches!(socket.read(), Err(Error::ConnectionClosed)));
}

#[track_caller]
fn close_code(socket: &mut WebSocket<TcpStream>) -> u16 {
    match socket.read().unwrap() {
        Message::Close(Some(frame)) => frame.code.into(),
        other => panic!("{other:?} in place of a close"),
    }
}

#[test]
fn echo_returns_each_message() {
    assert_echoes(&mut open(&gateway(), "/echo"));
}

#[test]
fn echo_returns_each_message_under_tls() {
    let authority = Authority::new();
    let server = Program::new(GATEWAY)
        .config(&authority.listener(""))
        .started();
    let stream = authority.connect(server.address());
    assert_echoes(
        &mut tungstenite::client("wss://localhost/echo", stream)
            .unwrap()
            .0,
    );
}

#[test]
fn a_message_reaches_its_room_on_both_workers_and_no_other_room() {
    let server = gateway();
    let mut members = [(); 4].map(|()| open(&server, "/room/a"));
    let mut outsider = open(&server, "/room/b");
    for speaker in 0..members.len() {
        let message = Message::text(format!("from {speaker}"));
        members[speaker].send(message.clone()).unwrap();
        for member in &mut members {
            assert_eq!(member.read().unwrap(), message);
        }
    }
    outsider.send("alone".into()).unwrap();
    assert_eq!(outsider.read().unwrap(), "alone".into());
}

#[test]
fn a_post_is_published_as_text_or_binary_and_counts_the_members() {
    let server = gateway();
    let members = [(); 2].map(|()| open(&server, "/room/caf%C3%A9"));
    let mut publisher = server.connect();
    assert_eq!(publisher.post("/room/empty", "unheard").text(), "0\n");
    assert_eq!(publisher.post("/room/caf%c3%a9", "news").text(), "2\n");
    assert_eq!(publisher.post("/room/caf%c3%a9", b"\xff").text(), "2\n");
    for mut member in members {
        assert_eq!(member.read().unwrap(), Message::text("news"));
        assert_eq!(member.read().unwrap(), Message::binary(&b"\xff"[..]));
    }
}

#[test]
fn a_foreign_origin_a_long_name_or_a_plain_get_is_refused() {
    let server = gateway();
    assert!(open_from(&server, "/room/a", Some("http://test")).is_ok());
    for path in ["/echo", "/room/a"] {
        assert_eq!(
            open_from(&server, path, Some("http://other")).err(),
            Some(403)
        );
        assert_eq!(fetch(server.address(), path).status, 426);
    }
    let path = format!("/room/{}", "x".repeat(257));
    assert_eq!(open_from(&server, &path, None).err(), Some(414));
    assert_eq!(server.connect().post(&path, "news").status, 414);
}

#[test]
fn a_bad_frame_gets_its_close_code_and_does_not_reach_the_room() {
    let server = gateway();
    let mut bystander = open(&server, "/room/a");
    let unmasked = &b"\x81\x02hi"[..];
    let not_utf8 = b"\x81\x81\0\0\0\0\xff";
    let header_of_16_mib_and_1 = b"\x82\xff\0\0\0\0\x01\0\0\x01\0\0\0\0";
    for (frame, code) in [
        (unmasked, 1002),
        (not_utf8, 1007),
        (header_of_16_mib_and_1, 1009),
    ] {
        let mut socket = open(&server, "/room/a");
        socket.get_mut().write_all(frame).unwrap();
        assert_eq!(close_code(&mut socket), code);
    }
    bystander.send("still here".into()).unwrap();
    assert_eq!(bystander.read().unwrap(), "still here".into());
}

#[test]
fn a_shutdown_closes_each_socket_with_1001() {
    let mut server = gateway();
    let sockets = ["/echo", "/room/a"].map(|path| open(&server, path));
    server.signal(Signal::TERM);
    for mut socket in sockets {
        assert_eq!(close_code(&mut socket), 1001);
        assert!(matches!(socket.read(), Err(Error::ConnectionClosed)));
    }
    assert_eq!(server.exit_code(), Some(0));
}
