//! Two servers behind a real HAProxy, which runs `deploy/haproxy.cfg`.

use crate::harness::*;
use socket2::{Domain, Socket, Type};
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

/// A free port that a server can bind again and again, and that no other test is given.
struct Reserved(Socket);

impl Reserved {
    fn new() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket
            .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        socket.set_reuse_address(true).unwrap();
        Self(socket)
    }

    fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}

fn start([main, admin]: &[Reserved; 2]) -> Process {
    let (main, admin) = (main.address(), admin.address());
    let toml = format!(
        "threads = 1\npin = false\n[[listen]]\naddress = '{main}'\nproxy_protocol = true\n[admin]\naddress = '{admin}'"
    );
    Program::new(PROBE).config(&toml).started()
}

#[test]
fn each_server_is_restarted_in_turn_and_no_request_fails() {
    let Some(mut haproxy) = external_program("haproxy") else {
        return;
    };
    let ports = [(); 2].map(|()| [Reserved::new(), Reserved::new()]);
    let mut servers = ports.each_ref().map(start);

    let mut config = include_str!("../../deploy/haproxy.cfg").to_owned();
    let mut replace = |old: &str, new: &str| {
        assert_contains(&config, old);
        config = config.replace(old, new);
    };
    replace("bind :7000", "bind fd@0");
    for (n, [main, admin]) in (1..).zip(&ports) {
        replace(
            &format!("10.0.0.{n}:7000 port 9100"),
            &format!("{} port {}", main.address(), admin.address().port()),
        );
    }
    std::fs::write(haproxy.path("haproxy.cfg"), config).unwrap();
    let front = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = front.local_addr().unwrap();
    haproxy.command.stdin(OwnedFd::from(front));
    let _haproxy = haproxy.args(&["-db", "-f", "haproxy.cfg"]).spawn();

    let request = move || {
        let mut client = Client::connect(address);
        assert_eq!(client.ask("peer"), client.address().to_string());
    };
    let load = (0..4).fold(Load::default(), |load, _| load.with(request));
    let await_traffic = |server: &Process| {
        wait_until("clients", || {
            load.progress();
            metric(server.admin(), "coreloop_accepts_total") >= 20.0
        });
    };
    servers.iter().for_each(await_traffic);
    for turn in [0, 1, 0, 1] {
        let log = servers[turn].terminate();
        assert!(!log.contains("PROXY"), "{log}");
        load.progress();
        servers[turn] = start(&ports[turn]);
        await_traffic(&servers[turn]);
    }
    load.finish();
}

/// A balancer tries another server after a refusal, but cannot once it has connected.
#[test]
fn a_client_that_arrives_during_a_shutdown_is_refused_or_served() {
    for dispatch in ["round-robin", "reuseport"].repeat(3) {
        let port = Reserved::new();
        let toml = format!(
            "threads = 2\ndispatch = '{dispatch}'\nlisten = ['{}']",
            port.address()
        );
        let mut server = Program::new(PROBE).config(&toml).started();
        let mut clients = Vec::new();
        while let Ok(mut client) = TcpStream::connect_timeout(&port.address(), millis(100)) {
            client.write_all(b"echo hi\n").unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            clients.push(client);
            match clients.len() {
                10 => server.signal(Signal::TERM),
                100 => break,
                _ => {}
            }
        }
        for client in &clients {
            client.set_read_timeout(Some(TIMEOUT)).unwrap();
            assert_eq!(io::read_to_string(client).unwrap(), "hi\n");
        }
        assert_eq!(server.exit_code(), Some(0));
    }
}
