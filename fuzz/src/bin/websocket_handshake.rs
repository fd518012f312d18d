//! WebSocket handshakes: more bytes never change a verdict, and each answer is a well-formed head.
#![no_main]
#![allow(dead_code)]

#[path = "../../../server/src/web/websocket/client.rs"]
mod client;
#[path = "../../../server/src/web/websocket/close_code.rs"]
mod close_code;
#[path = "../../../server/src/web/websocket/decoder.rs"]
mod decoder;
#[path = "../../../server/src/web/websocket/frame.rs"]
mod frame;
#[path = "../../../server/src/web/websocket/handshake.rs"]
mod handshake;
#[path = "../../../server/src/web/websocket/head.rs"]
mod head;
#[path = "../../../server/src/web/websocket/mask.rs"]
mod mask;
#[path = "../../../server/src/web/websocket/message.rs"]
mod message;
#[path = "../../../server/src/web/websocket/options.rs"]
mod options;
#[path = "../../../server/src/web/websocket/rejection.rs"]
mod rejection;

use client::ClientHandshake;
use options::Options;

const MAX: usize = 1024;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let options = Options::default().protocol("a").allow_origin("https://b");
    if let Some(answer) = answer(bytes, &options) {
        let longer = [bytes, b"\r\n\r\n"].concat();
        assert_eq!(crate::answer(&longer, &options).as_ref(), Some(&answer));
        let (response, _) = head::parse_response(&answer, MAX).unwrap().unwrap();
        assert!(response.status() == 101 || response.status().is_client_error());
    } else {
        assert!(bytes.len() < MAX);
    }

    if let Ok(Some((response, _))) = head::parse_response(bytes, MAX) {
        let request = http::Request::get("ws://host/").body(()).unwrap();
        let mut client = ClientHandshake::new(request, [0; 16]).unwrap();
        client.request(&options, false).unwrap();
        if let Ok(protocol) = client.check(&response) {
            assert_eq!(response.status(), 101);
            assert!(protocol.is_none_or(|name| name == "a"));
        }
    }
});

fn answer(bytes: &[u8], options: &Options) -> Option<Vec<u8>> {
    let parsed = head::parse_request(bytes, MAX).transpose()?;
    let verdict = parsed.and_then(|(request, len)| {
        assert!(bytes[..len].ends_with(b"\n"));
        handshake::accept(
            request.method(),
            request.version(),
            request.headers(),
            options,
        )
    });
    Some(match verdict {
        Ok(accepted) => head::write("HTTP/1.1 101 Switching Protocols", &accepted.headers),
        Err(rejection) => head::write_rejection(rejection),
    })
}
