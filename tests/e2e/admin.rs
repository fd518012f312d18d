//! The admin endpoint, and bad requests to it.

use crate::harness::web::head;
use crate::harness::*;
use std::io::Read;
use std::os::unix::net::UnixStream;

fn server() -> Process {
    Process::probe(&format!("threads = 1\npin = false\n{ADMIN}"))
}

#[test]
fn there_is_no_endpoint_unless_it_has_an_address() {
    assert!(Embedded::start("").running.admin_address().is_none());
    let threads = Process::probe("threads = 1").threads("status", "State");
    assert!(threads.iter().all(|(name, _)| name != "admin"));
}

#[test]
fn each_request_gets_its_status() {
    let server = server();
    for (request, status) in [
        (head("GET /healthz", ""), 200),
        (head("GET /readyz?verbose", ""), 200),
        (head("GET /metrics", ""), 200),
        ("OPTIONS /readyz HTTP/1.0\r\n\r\n".into(), 200),
        (head("GET /", ""), 404),
        (head("POST /healthz", ""), 405),
        ("\0\0\0\r\n\r\n".into(), 400),
        (
            head("GET /healthz", &format!("Long: {}\r\n", "x".repeat(8000))),
            200,
        ),
        (
            head("GET /healthz", &format!("Long: {}\r\n", "x".repeat(8200))),
            431,
        ),
        (format!("GET /{}", "x".repeat(20_000)), 431),
    ] {
        let mut client = Client::connect(server.admin());
        client.send(&request);
        assert_eq!(client.response().status, status, "{request:.40}");
        client.expect_end();
    }
    let mut client = Client::connect(server.admin());
    client.send(head("HEAD /metrics", ""));
    assert_contains(
        client.response_head().header("Content-Type").unwrap(),
        "version=0.0.4",
    );
    client.expect_end();
}

#[test]
fn slow_requests_are_cut_off_and_make_room_for_others() {
    let server = server();
    let slow = Vec::from_iter((0..64).map(|_| Client::connect(server.admin())));
    slow.iter().for_each(|client| client.send("GET /hea"));
    server.connect().ping();
    assert_eq!(fetch(server.admin(), "/healthz").status, 200);
    slow.into_iter()
        .for_each(|mut client| client.expect_reset());
}

#[test]
fn it_is_unpinned_and_answers_while_the_worker_is_saturated() {
    let server = Process::probe(&format!("threads = 1\npin = true\n{ADMIN}"));
    server.connect().execute("saturate");
    assert_eq!(fetch(server.admin(), "/readyz").status, 200);
    let masks = server.threads("status", "Cpus_allowed_list");
    let mask = |thread| &masks.iter().find(|(name, _)| name == thread).unwrap().1;
    assert_eq!(mask("admin"), mask("probe"));
}

#[test]
fn it_answers_while_the_service_holds_every_descriptor() {
    let server =
        Program::after_script("ulimit -n 256", PROBE).serve(&format!("threads = 1\n{ADMIN}"));
    let mut client = server.connect();
    // There are more requests than spare descriptors, so the endpoint must get those back.
    for _ in 0..50 {
        client.execute("exhaust-descriptors");
        assert_eq!(fetch(server.admin(), "/healthz").status, 200);
        server.await_sleep(1);
    }
    assert_eq!(server.open_files(), 256);
    assert_eq!(fetch(server.admin(), "/metrics").status, 200);
}

#[test]
fn readiness_fails_from_the_start_of_a_drain() {
    let mut server = server();
    let mut client = server.connect();
    client.send("echo one\necho unfinished");
    assert_eq!(client.line(), "one");
    assert_eq!(fetch(server.admin(), "/readyz").status, 200);
    server.signal_and_await(Signal::TERM, "shutting down");
    wait_until("503", || fetch(server.admin(), "/readyz").status == 503);
    assert_eq!(fetch(server.admin(), "/healthz").status, 200);
    assert_eq!(client.ask(""), "unfinished");
    drop(client);
    assert_eq!(server.exit_code(), Some(0));
}

#[test]
fn it_can_be_a_socket_file_which_goes_with_the_server() {
    let mut server = Process::probe("threads = 1\n[admin]\naddress = 'unix:admin.sock'");
    let (mut client, mut answer) = (
        UnixStream::connect(server.path("admin.sock")).unwrap(),
        String::new(),
    );
    client.say("GET /healthz HTTP/1.0\r\n\r");
    client.read_to_string(&mut answer).unwrap();
    assert_contains(&answer, "200 OK");
    server.terminate();
    assert!(!server.path("admin.sock").exists());
}

#[test]
fn an_address_in_use_stops_start_up() {
    let taken = Upstream::new();
    let error = start_error(&format!("[admin]\naddress = '{}'", taken.address()));
    assert_contains(&error, &format!("cannot listen on {}", taken.address()));
}
