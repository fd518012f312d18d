//! What `web::http` offers a tower service beyond the routes of `coreloop-api`.

use crate::harness::web::head;
use crate::harness::*;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, Response};
use coreloop::web::{self, HttpService};
use coreloop::{Running, Server};
use coreloop_tests::pattern;
use hyper_util::rt::TokioIo;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;
use tokio::io::AsyncWriteExt;
use tower::limit::ConcurrencyLimit;

fn start(
    toml: &str,
    service: impl Fn() -> HttpService + Send + Sync + 'static,
) -> (Running<HttpService>, SocketAddr) {
    let server = Server::new(settings(toml)).with_tokio();
    let running = server.start(move |_| Ok(service())).unwrap();
    let address = running.address().socket_addr().unwrap();
    (running, address)
}

/// Echoes after an upgrade. The upgraded connection runs in a task of tokio's, as under axum's `WebSocketUpgrade`.
fn tunnel() -> HttpService {
    web::http(Router::new().fallback(async |request: Request| {
        let response = match *request.method() {
            Method::CONNECT => Response::builder(),
            _ => Response::builder()
                .status(101)
                .header("Connection", "upgrade")
                .header("Upgrade", "echo"),
        };
        tokio::spawn(async {
            let upgraded = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
            let (mut reader, mut writer) = tokio::io::split(upgraded);
            tokio::io::copy(&mut reader, &mut writer).await.unwrap();
            writer.shutdown().await.unwrap();
        });
        response.body(Body::empty()).unwrap()
    }))
}

#[test]
fn an_upgrade_or_connect_through_hyper_carries_all_bytes_behind_the_head() {
    let (_server, address) = start("", tunnel);
    let upgrade = head("GET /", "Connection: upgrade\r\nUpgrade: echo\r\n");
    for (request, status) in [(upgrade, 101), (head("CONNECT test:1", ""), 200)] {
        let mut client = Client::connect(address);
        client.send(request + "early\n");
        assert_eq!(client.response_head().status, status);
        assert_eq!(client.line(), "early");
        assert_eq!(client.ask("later"), "later");
        let writer = client.writer();
        thread::scope(|scope| {
            scope.spawn(|| (writer.send(pattern(4 * MIB)), writer.end_output()));
            client.expect_pattern(4 * MIB);
        });
        client.expect_end();
    }
}

#[test]
fn connect_over_http2_carries_bytes_both_ways() {
    let (_server, address) = start("", tunnel);
    let client = Http2Client::connect(address);
    let (response, mut upload) = client.begin("CONNECT", "test:1").unwrap();
    upload.send_data(pattern(MIB).into(), true).unwrap();
    assert!(client.body(response).unwrap() == pattern(MIB));
}

#[test]
fn large_responses_arrive_whole_and_in_order_at_a_fast_and_at_a_slow_reader() {
    const SIZES: [usize; 5] = [10, 64 << 10, 5 * MIB + 1, 10, 200_000];
    let respond = async |request: Request| pattern(request.uri().path()[1..].parse().unwrap());
    let (_running, address) = start("", move || web::http(Router::new().fallback(respond)));
    for mut client in [
        Client::connect(address),
        Client::with_small_buffers(address),
    ] {
        let requests = SIZES.map(|size| head(&format!("GET /{size}"), ""));
        client.send(requests.concat());
        for size in SIZES {
            let response = client.response_head();
            assert_eq!(response.header("content-length"), Some(&*size.to_string()));
            client.expect_pattern(size);
        }
    }
}

#[test]
fn requests_wait_until_the_service_is_ready() {
    let echo = || Router::new().fallback(async |text: String| text);
    let (_server, address) = start("", move || web::http(ConcurrencyLimit::new(echo(), 1)));
    let [mut first, mut second, gone] = [(); 3].map(|()| Client::connect(address));
    first.send(head(
        "POST /",
        "Content-Length: 5\r\nExpect: 100-continue\r\n",
    ));
    assert_eq!(first.response_head().status, 100);

    gone.send(head("GET /", ""));
    second.send((head("POST /", "Content-Length: 6\r\n") + "second").repeat(2));
    let http2 = Http2Client::connect(address);
    let responses = [(); 10].map(|()| {
        let (response, mut upload) = http2.begin("POST", "http://test/").unwrap();
        upload.send_data("stream".into(), true).unwrap();
        response
    });
    second.expect_silence();
    gone.reset();

    first.send("first");
    assert_eq!(first.response().text(), "first");
    assert_eq!(
        [second.response().text(), second.response().text()],
        ["second"; 2]
    );
    for response in responses {
        assert_eq!(http2.body(response).unwrap(), b"stream");
    }
}

#[test]
fn a_handler_sees_the_proxied_address_and_what_tls_agreed_on() {
    let authority = Authority::new();
    let certificate = authority.issue("ann");
    let listener = authority.listener("client_ca = '$/ca.pem'");
    let toml = listener.replace("[listen.tls]", "proxy_protocol = true\n[listen.tls]");
    let (sender, peers) = mpsc::channel();
    let report = move || async move { sender.send(web::peer().unwrap()).unwrap() };
    let (_server, address) = start(&toml, move || {
        web::http(Router::new().fallback(report.clone()))
    });

    let client = Client::connect(address);
    client.send("PROXY TCP4 192.0.2.7 192.0.2.1 4711 443\r\n");
    let mut config = authority.client_with(rustls::ALL_VERSIONS, Some((&authority, "ann")));
    config.alpn_protocols = vec![b"http/1.1".into()];
    let (mut client, mut response) = (secure(client, config, "localhost"), String::new());
    client
        .write_all(head("GET /", "Connection: close\r\n").as_bytes())
        .unwrap();
    client.read_to_string(&mut response).unwrap();
    assert_contains(&response, "HTTP/1.1 200");

    let peer = peers.try_recv().unwrap();
    assert_eq!(peer.address.to_string(), "192.0.2.7:4711");
    let tls = peer.tls.unwrap();
    assert_eq!(tls.server_name.as_deref(), Some("localhost"));
    assert_eq!(tls.alpn.as_deref(), Some(&b"http/1.1"[..]));
    assert_eq!(tls.certificate.as_deref(), Some(&*certificate));
}
