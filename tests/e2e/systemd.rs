//! The server's side of systemd's protocols. The tests play systemd.

use crate::harness::*;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};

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
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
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

/// The sockets reach the shell as its input and output, and it moves them to 3 and 4.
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
fn it_hears_of_readiness_reloads_and_the_stop() {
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
fn it_follows_the_main_process_across_upgrades() {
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
