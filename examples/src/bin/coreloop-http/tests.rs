use super::*;
use coreloop::testing::{self, TestServer};

const HELLO: &str = "GET /hello HTTP/1.1\r\nHost: test\r\n\r\n";

/// Each serves this crate's own files.
fn servers() -> impl Iterator<Item = TestServer<Http>> {
    let make = |_: &mut Worker<Http>| {
        let app = App {
            root: Some(env!("CARGO_MANIFEST_DIR").into()),
        };
        Ok(Http {
            root: app.open_root()?,
            ..Http::default()
        })
    };
    (0..50).map(move |seed| TestServer::with_seed(seed, Config::default(), make).unwrap())
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    for server in servers() {
        let client = server.connect();
        client.send(
            ["/Cargo.toml", "/missing", "/hello"]
                .map(|path| HELLO.replace("/hello", path))
                .concat(),
        );
        let text = client.read_text();
        let responses = Vec::from_iter(text.split("HTTP/1.1 ").skip(1));
        assert!(responses[0].starts_with("200") && responses[0].contains("[package]"));
        assert!(responses[1].starts_with("404"));
        assert!(responses[2].ends_with("\r\n\r\nHello, world!\n"));
    }
}

#[test]
fn a_head_that_never_ends_is_cut_off_after_a_minute() {
    for server in servers() {
        let client = server.connect();
        client.send("GET /hello HTTP/1.1\r\nHo");
        server.advance(Duration::from_secs(59));
        assert_eq!(client.status(), testing::Status::Open);
        server.advance(Duration::from_secs(1));
        assert_eq!(client.status(), testing::Status::Closed);
    }
}

#[test]
fn a_request_that_crosses_a_shutdown_is_answered_as_the_last() {
    for server in servers() {
        let client = server.connect();
        server.shutdown();
        server.advance(LAST_REQUEST / 2);
        client.send(HELLO);
        assert!(client.read_text().contains("Connection: close\r\n"));
        assert_eq!(client.status(), testing::Status::Closed);
    }
}
