//! `coreloop-echo` on every transport, from a settings file alone, with other people's clients.

use crate::harness::*;

struct Echo {
    authority: Authority,
    process: Process,
    /// TLS, TCP and UDP.
    addresses: Vec<String>,
}

impl Echo {
    fn start() -> Self {
        let authority = Authority::new();
        let others = ["127.0.0.1:0", "udp:127.0.0.1:0", "unix:echo.sock"];
        let others = others.map(|address| format!("[[listen]]\naddress = '{address}'\n"));
        let toml = authority.listener("alpn = ['echo']") + &others.concat();
        let process = Program::new(ECHO).config(&toml).spawn();
        process.await_log("echo.sock");
        let log = process.log();
        let ports = log.split("127.0.0.1:").skip(1);
        let ports = ports.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        let addresses = ports.map(|port| format!("127.0.0.1:{port}")).collect();
        Self {
            authority,
            process,
            addresses,
        }
    }
}

/// Returns the client's standard error.
#[track_caller]
fn expect_echo(client: Program) -> String {
    let mut client = client.spawn();
    client.feed("hello, echo\n");
    client.await_output("hello, echo\n");
    drop(client.child.stdin.take());
    assert_eq!(client.exit_code(), Some(0));
    client.log()
}

#[test]
fn openssl_is_answered_over_both_versions_of_tls() {
    let mut echo = Echo::start();
    let ca = echo.authority.path("ca.pem");
    for (flag, version) in [("-tls1_2", "TLSv1.2"), ("-tls1_3", "TLSv1.3")] {
        let Some(openssl) = external_program("openssl") else {
            return;
        };
        let report = expect_echo(
            openssl
                .args(&["s_client", "-brief", flag, "-alpn", "echo"])
                .args(&[
                    "-connect",
                    &echo.addresses[0],
                    "-CAfile",
                    ca.to_str().unwrap(),
                ])
                .args(&["-verify_hostname", "localhost", "-verify_return_error"]),
        );
        assert_contains(&report, version);
        assert_contains(&report, "Verification: OK");
    }
    assert!(!echo.process.terminate().contains("WARN"));
}

#[test]
fn socat_is_answered_over_tcp_tls_unix_and_udp() {
    let mut echo = Echo::start();
    let (ca, socket) = (
        echo.authority.path("ca.pem"),
        echo.process.path("echo.sock"),
    );
    for address in [
        format!(
            "OPENSSL:{},cafile={},commonname=localhost",
            echo.addresses[0],
            ca.display()
        ),
        format!("TCP:{}", echo.addresses[1]),
        format!("UDP:{}", echo.addresses[2]),
        format!("UNIX-CONNECT:{}", socket.display()),
    ] {
        let Some(socat) = external_program("socat") else {
            return;
        };
        expect_echo(socat.args(&["-", &address]));
    }
    echo.process.terminate();
    assert!(!socket.exists());
}

#[test]
fn a_bad_address_stops_start_up_and_is_named() {
    let too_long = format!("unix:/{}", "x".repeat(200));
    for address in ["127.0.0.1", "udp:127.0.0.1:65536", &too_long] {
        let toml = format!("listen = ['{address}']");
        let mut server = Program::new(ECHO).config(&toml).spawn();
        assert_ne!(server.exit_code(), Some(0));
        assert_contains(&server.log(), &format!("{address:.100}"));
    }
}
