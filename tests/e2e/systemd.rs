//! The server's side of systemd's protocols. The tests act as systemd.

use crate::harness::*;
use crate::udp::{client, expect_echo, receive};
use nix::sys::socket::{setsockopt, sockopt};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::time::Duration;

struct Manager(UnixDatagram);

impl Manager {
    /// `prefix` is `@` for an abstract socket.
    fn of(program: Program, prefix: &str) -> (Self, Program) {
        let path = program.path("notify").display().to_string();
        let address = match prefix {
            "@" => SocketAddr::from_abstract_name(&path),
            _ => SocketAddr::from_pathname(&path),
        };
        let socket = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        (
            Self(socket),
            program.env("NOTIFY_SOCKET", format!("{prefix}{path}")),
        )
    }

    #[track_caller]
    fn notice(&self) -> String {
        let mut bytes = [0; 256];
        let len = self.0.recv(&mut bytes).unwrap();
        str::from_utf8(&bytes[..len]).unwrap().trim_end().into()
    }

    /// Takes the notices that wait, and counts them.
    fn clear(&self) -> usize {
        self.0.set_nonblocking(true).unwrap();
        let count = std::iter::from_fn(|| self.0.recv(&mut [0; 256]).ok()).count();
        self.0.set_nonblocking(false).unwrap();
        count
    }

    #[track_caller]
    fn expect_reload(&self, end: &str) {
        assert_contains(&self.notice(), "RELOADING=1\nMONOTONIC_USEC=");
        assert_eq!(self.notice(), end);
    }
}

/// The sockets reach a shell as its input and output, and the shell moves them to 3 and 4.
fn activated(names: &str, first: impl Into<OwnedFd>, second: Option<OwnedFd>) -> Program {
    let (count, moves) = if second.is_some() {
        (2, "4>&1 >stdout")
    } else {
        (1, "")
    };
    let script = format!(
        "exec 3<&0 </dev/null {moves} && export LISTEN_PID=$$ LISTEN_FDS={count} LISTEN_FDNAMES={names}"
    );
    let mut program = Program::after_script(&script, PROBE);
    program.command.stdin(first.into());
    if let Some(second) = second {
        program.command.stdout(second);
    }
    program
}

fn listener() -> (TcpListener, std::net::SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[test]
fn systemd_hears_of_readiness_reloads_and_the_stop() {
    for prefix in ["", "@"] {
        let (manager, program) = Manager::of(Program::new(PROBE), prefix);
        let mut server = program.serve("threads = 1");
        assert_eq!(manager.notice(), "READY=1");
        server.reload("threads = 1");
        manager.expect_reload("READY=1");
        server.fail_to_reload("threads =");
        manager.expect_reload("READY=1");
        server.terminate();
        assert_eq!(manager.notice(), "STOPPING=1");
    }
}

#[test]
fn a_server_that_fails_to_start_is_never_ready() {
    let (manager, program) = Manager::of(Program::probe("failing-factory"), "");
    assert_eq!(program.listening("").spawn().exit_code(), Some(1));
    assert_eq!(manager.clear(), 0);
}

#[test]
fn systemd_follows_the_main_process_across_upgrades() {
    let (manager, program) = Manager::of(Program::new(PROBE), "");
    let mut server = program.serve("threads = 1");
    assert_eq!(manager.notice(), "READY=1");
    for _ in 0..2 {
        server.upgrade();
        manager.expect_reload(&format!("MAINPID={}\nREADY=1", server.pid().as_raw_pid()));
        assert_eq!(manager.clear(), 0);
    }
    server.write("server.toml", "threads =");
    server.fail_to_upgrade();
    manager.expect_reload("READY=1");
    server.terminate();
    assert_eq!(manager.notice(), "STOPPING=1");
}

#[test]
fn the_watchdog_is_answered_after_an_upgrade_but_not_while_a_worker_is_stuck() {
    let program = Program::after_script("export WATCHDOG_PID=$$ WATCHDOG_USEC=60000", PROBE);
    let (manager, program) = Manager::of(program, "");
    let mut server = program.serve("threads = 1\n[timeouts]\nstall = '20ms'");
    assert_eq!(
        [manager.notice(), manager.notice()],
        ["READY=1", "WATCHDOG=1"]
    );
    server.upgrade();
    manager.clear();
    assert_eq!(manager.notice(), "WATCHDOG=1");
    server.write("hold", "");
    let mut client = server.connect();
    client.say("hold hold");
    wait_until("the notices to stop", || {
        std::thread::sleep(millis(200));
        manager.clear() == 0
    });
    server.remove("hold");
    client.ping();
    assert_eq!(manager.notice(), "WATCHDOG=1");
}

#[test]
fn a_manager_that_never_reads_does_not_hang_the_server() {
    let (manager, program) = Manager::of(Program::new(PROBE).env("WATCHDOG_USEC", "300"), "");
    let server = program.serve("threads = 1");
    server.await_log("cannot notify systemd");
    server.connect().ping();
    assert_eq!(manager.notice(), "READY=1");
}

#[test]
fn activated_sockets_go_by_name_and_last_through_upgrades() {
    let ((main, address), (ops, admin)) = (listener(), listener());
    let mut early = Client::connect(address);
    early.say("echo early");
    let toml = |dispatch| format!("threads = 2\ndispatch = '{dispatch}'\n{ADMIN}");
    let mut server = activated("admin:main", ops, Some(main.into())).serve(&toml("round-robin"));
    assert_eq!(early.line(), "early");
    drop(early);
    let load = Load::default().with(move || Client::connect(address).ping());
    for dispatch in ["round-robin", "reuseport", "ip-hash"] {
        server.write("server.toml", &toml(dispatch));
        server.upgrade();
        assert_eq!(
            (server.announced("listen"), server.admin()),
            (address.to_string(), admin)
        );
        assert_eq!(fetch(admin, "/readyz").status, 200);
    }
    load.finish();
}

#[test]
fn clients_queue_in_an_activated_socket_while_the_server_restarts() {
    let (socket, address) = listener();
    for _ in 0..2 {
        let mut client = Client::connect(address);
        let mut server =
            activated("any.socket", socket.try_clone().unwrap(), None).serve("threads = 1");
        client.ping();
        drop(client);
        server.terminate();
    }
}

#[test]
fn the_file_of_an_activated_socket_stays() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.sock");
    let program = activated("any", UnixListener::bind(&file).unwrap(), None);
    let mut server = program
        .config(&format!(
            "listen = ['127.0.0.1:0', 'unix:{}']",
            file.display()
        ))
        .started();
    server.upgrade();
    UnixStream::connect(&file).unwrap().ping();
    server.terminate();
    assert!(file.exists());
}

#[test]
fn a_socket_that_fits_no_listener_stops_start_up() {
    let program = activated("other", listener().0, None);
    let mut server = program
        .config("listen = ['127.0.0.1:0', 'unix:app.sock']")
        .spawn();
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "FileDescriptorName");
}

#[test]
fn variables_for_another_process_are_ignored() {
    let program = Program::new(PROBE)
        .env("LISTEN_PID", "1")
        .env("LISTEN_FDS", "1");
    program.serve("threads = 1").connect().ping();
}

#[test]
fn a_descriptor_that_was_announced_but_not_passed_is_not_taken() {
    // The log file is the first to be opened, and so gets that number.
    let program = Program::after_script("exec 3<&- && export LISTEN_PID=$$ LISTEN_FDS=1", PROBE);
    let mut server = program.listening("[log]\nfile = 'server.log'").spawn();
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "descriptor 3 was not passed");
}

/// Starts the probe on a UDP socket whose address is not in the settings.
fn serve_udp(socket: &UdpSocket, threads: usize) -> Process {
    let toml = format!("threads = {threads}\npin = false\nlisten = ['udp:127.0.0.1:0']\n{ADMIN}");
    let program = activated("main", socket.try_clone().unwrap(), None);
    let server = program.config(&toml).spawn();
    wait_until("the start", || !server.lines(": serving ").is_empty());
    server
}

/// A client that reaches `socket` through the IPv4 address 127.0.0.`last`.
fn client_of(socket: &UdpSocket, last: u8) -> UdpSocket {
    client(([127, 0, 0, last], socket.local_addr().unwrap().port()).into())
}

/// A UDP socket for IPv6 and IPv4, unless the machine has no IPv6.
fn dual_stack() -> Option<UdpSocket> {
    let Ok(socket) = Socket::new(Domain::IPV6, Type::DGRAM, None) else {
        skip("a dual-stack socket", "there is no IPv6");
        return None;
    };
    socket.set_only_v6(false).unwrap();
    let any: std::net::SocketAddr = "[::]:0".parse().unwrap();
    socket.bind(&any.into()).unwrap();
    Some(socket.into())
}

/// How many datagrams each of two workers has received, once there are `total`.
fn datagrams_by_worker(server: &Process, total: usize) -> [usize; 2] {
    let of = |worker| format!("coreloop_datagrams_total{{worker=\"{worker}\"");
    wait_for("the counters", || {
        let counts = [0, 1].map(|worker| metric(server.admin(), &of(worker)) as usize);
        (counts[0] + counts[1] == total).then_some(counts)
    })
}

/// Duplicates of the server's sockets on `port`, unless the kernel forbids taking them.
fn sockets_of(server: &Process, port: u16) -> Option<Vec<Socket>> {
    let take = |fd| {
        let process = pidfd_open(server.pid(), PidfdFlags::empty())?;
        pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).map(Socket::from)
    };
    if let Err(error) = take(0) {
        skip("a look at the server's sockets", &error.to_string());
        return None;
    }
    let numbers = std::fs::read_dir(server.proc("fd")).unwrap();
    let numbers = numbers.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let port_of = |socket: &Socket| Some(socket.local_addr().ok()?.as_socket()?.port());
    let sockets = numbers.filter_map(|fd| take(fd).ok());
    Some(
        sockets
            .filter(|socket| port_of(socket) == Some(port))
            .collect(),
    )
}

#[test]
fn datagrams_are_answered_whatever_control_messages_come_with_them() {
    let ipv4 = ["127.0.0.2:0", "0.0.0.0:0"].map(|address| UdpSocket::bind(address).unwrap());
    for socket in ipv4.into_iter().chain(dual_stack()) {
        setsockopt(&socket, sockopt::ReceiveTimestamp, &true).unwrap();
        setsockopt(&socket, sockopt::Ipv4OrigDstAddr, &true).unwrap();
        let _server = serve_udp(&socket, 1);
        expect_echo(&client_of(&socket, 2), 5);
    }
}

#[test]
fn the_datagram_that_starts_the_server_is_answered_from_the_address_that_was_asked() {
    for socket in UdpSocket::bind("0.0.0.0:0").into_iter().chain(dual_stack()) {
        let client = client_of(&socket, 2);
        client.send(b"early").unwrap();
        let _server = serve_udp(&socket, 1);
        assert_eq!(receive(&client), b"early");
    }
}

#[test]
fn datagrams_that_the_kernel_has_coalesced_are_delivered_one_by_one() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    setsockopt(&socket, sockopt::UdpGroSegment, &true).unwrap();
    let (_server, client) = (serve_udp(&socket, 1), client_of(&socket, 1));
    setsockopt(&client, sockopt::UdpGsoSegment, &3).unwrap();
    client.send(b"onetwo3").unwrap();
    for datagram in ["one", "two", "3"] {
        assert_eq!(receive(&client), datagram.as_bytes());
    }
}

#[test]
fn a_queued_icmp_error_does_not_keep_a_worker_awake() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    setsockopt(&socket, sockopt::Ipv4RecvErr, &true).unwrap();
    // The sender is gone when the answer comes.
    client_of(&socket, 1).send(b"bye").unwrap();
    let server = serve_udp(&socket, 1);
    expect_echo(&client_of(&socket, 1), 5);
    server.await_sleep(20);
}

#[test]
fn one_peer_reaches_one_worker_through_another_users_socket() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    if std::os::unix::fs::fchown(&socket, Some(65_533), None).is_err() {
        return skip("another user's socket", "only root can make one");
    }
    SockRef::from(&socket).set_reuse_address(true).unwrap(); // As systemd does.
    let (server, client) = (serve_udp(&socket, 2), client_of(&socket, 1));
    for _ in 0..100 {
        (0..10).for_each(|_| _ = client.send(b"x").unwrap());
        (0..10).for_each(|_| assert_eq!(receive(&client), b"x"));
    }
    assert_eq!(datagrams_by_worker(&server, 1000), [1000, 0]);
    assert_eq!(server.lines("not every worker reads").len(), 1);
    assert!(!SockRef::from(&socket).reuse_port().unwrap());
}

#[test]
fn ipv4_peers_of_a_dual_stack_socket_are_spread_over_the_workers() {
    let Some(socket) = dual_stack() else { return };
    let server = serve_udp(&socket, 2);
    let clients = Vec::from_iter((0..60).map(|_| client_of(&socket, 2)));
    clients.iter().for_each(|client| expect_echo(client, 5));
    assert!(!datagrams_by_worker(&server, 60).contains(&0));
}

#[test]
fn every_workers_udp_socket_has_the_owners_options() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let owned = SockRef::from(&socket);
    owned.set_recv_buffer_size(30_000).unwrap();
    owned.set_broadcast(true).unwrap();
    owned.set_ttl_v4(7).unwrap();
    let _ = owned.bind_device(Some(b"lo")); // Before Linux 5.7, only root may.
    let options = |socket: &Socket| {
        (
            socket.recv_buffer_size().unwrap(),
            socket.broadcast().unwrap(),
            socket.ttl_v4().unwrap(),
            socket.device().unwrap(),
        )
    };
    let (chosen, server) = (options(&owned), serve_udp(&socket, 2));
    if let Some(sockets) = sockets_of(&server, socket.local_addr().unwrap().port()) {
        assert_eq!(
            Vec::from_iter(sockets.iter().map(options)),
            [chosen.clone(), chosen]
        );
    }
}

#[test]
fn every_workers_listener_has_the_owners_options() {
    let (socket, address) = listener();
    let owned = SockRef::from(&socket);
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(17));
    owned.set_tcp_keepalive(&keepalive).unwrap();
    owned.set_send_buffer_size(30_000).unwrap();
    let options = |socket: &Socket| {
        (
            socket.tcp_keepalive_time().unwrap(),
            socket.tcp_keepalive_interval().unwrap(),
            socket.send_buffer_size().unwrap(),
        )
    };
    let chosen = options(&owned);
    let mut server = activated("main", socket, None).serve("threads = 2\ndispatch = 'reuseport'");
    server.upgrade();
    if let Some(sockets) = sockets_of(&server, address.port()) {
        assert_eq!(Vec::from_iter(sockets.iter().map(options)), [chosen; 2]);
    }
}

#[test]
fn clients_from_before_and_after_the_start_get_the_servers_options() {
    let (socket, address) = listener();
    SockRef::from(&socket)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
    let mut early = Client::connect(address);
    let server = activated("main", socket, None).serve("threads = 1");
    let mut late = Client::connect(address);
    early.ping();
    late.ping();
    let options = |socket: &Socket| {
        (
            socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap(),
            socket.tcp_keepalive_time().unwrap().as_secs(),
            socket.linger().unwrap(),
        )
    };
    if let Some(sockets) = sockets_of(&server, address.port()) {
        assert_eq!(
            Vec::from_iter(sockets.iter().map(options)),
            [(true, 60, None); 3]
        );
    }
}

#[test]
fn a_unix_socket_that_passes_credentials_serves_as_any_other() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.sock");
    let socket = UnixListener::bind(&file).unwrap();
    setsockopt(&socket, sockopt::PassCred, &true).unwrap();
    let mut client = UnixStream::connect(&file).unwrap();
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    client.say("echo one\necho two");
    let toml = format!("listen = ['127.0.0.1:0', 'unix:{}']", file.display());
    let _server = activated("any", socket, None).config(&toml).started();
    assert_eq!([client.line(), client.line()], ["one", "two"]);
    client.ping();
}
