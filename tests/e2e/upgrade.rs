//! Handing over to a new process.

use crate::harness::web::HTTP;
use crate::harness::*;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use std::fs;
use std::io::Read;
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

/// A client that connects for each request, and one that stays until it is told to leave.
fn web_load(address: SocketAddr) -> Load {
    let mut kept = None;
    let once = move || assert_eq!(fetch(address, "/hello").text(), "Hello, world!\n");
    Load::default().with(once).with(once).with(move || {
        let response = kept
            .get_or_insert_with(|| Client::connect(address))
            .get("/hello", "");
        assert_eq!(response.status, 200);
        kept.take_if(|_| response.header("Connection") == Some("close"));
    })
}

#[test]
fn twenty_upgrades_and_a_broken_one_under_load_fail_no_client() {
    let toml = format!("threads = 2\npin = false\n{ADMIN}");
    let mut server = Program::new(HTTP).serve(&toml);
    let admin = server.admin();
    let load =
        web_load(server.address()).with(move || assert_eq!(fetch(admin, "/readyz").status, 200));
    for round in 0..20 {
        load.progress();
        if round == 10 {
            server.write("server.toml", "thraeds = 2");
            assert_contains(&server.fail_to_upgrade(), "server.toml:1: unknown key");
            load.progress();
            server.write("server.toml", &toml);
        }
        server.upgrade();
    }
    load.finish();
    assert_eq!(server.process_tree(), [server.pid()]);
    let log = server.terminate();
    assert_eq!(
        (log.matches("ERROR").count(), log.matches("WARN").count()),
        (1, server.lines("timeouts.stall").len())
    );
}

#[test]
fn every_kind_of_socket_lasts_through_changes_of_dispatch_and_threads() {
    let toml = |dispatch, threads| {
        format!(
            "dispatch = '{dispatch}'\nthreads = {threads}\npin = false\nlisten = ['127.0.0.1:0', 'unix:app.sock', 'udp:127.0.0.1:0']\n{ADMIN}"
        )
    };
    let mut server = Program::new(PROBE)
        .config(&toml("least-connections", 2))
        .started();
    let (listen, tcp, admin, file) = (
        server.announced("listen"),
        server.address(),
        server.admin(),
        server.path("app.sock"),
    );
    let udp = listen.split_once("udp:").unwrap().1.to_owned();
    let load = Load::default()
        .with(move || Client::connect(tcp).ping())
        .with(move || assert_eq!(fetch(admin, "/readyz").status, 200))
        .with(move || {
            let mut client = UnixStream::connect(&file).unwrap();
            client.set_read_timeout(Some(TIMEOUT)).unwrap();
            client.ping();
        })
        .with(move || {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            socket.set_read_timeout(Some(TIMEOUT)).unwrap();
            socket.send_to(b"ping", &udp).unwrap();
            assert_eq!(socket.recv(&mut [0; 8]).unwrap(), 4);
        });
    for (dispatch, threads) in [
        ("least-connections", 3),
        ("reuseport", 2),
        ("reuseport", 4),
        ("reuseport", 1),
        ("reuseport", 3),
        ("round-robin", 2),
        ("round-robin", 1),
        ("ip-hash", 2),
        ("ip-hash", 5),
        ("reuseport", 6),
        ("least-connections", 1),
    ] {
        load.progress();
        server.write("server.toml", &toml(dispatch, threads));
        server.upgrade();
        assert_eq!(server.announced("listen"), listen);
        assert_eq!(server.announced("workers"), threads.to_string());
        if dispatch == "reuseport" {
            for worker in 0..threads {
                wait_until("each worker to accept", || {
                    server.connect().ask("worker") == worker.to_string()
                });
            }
        }
    }
    load.finish();
    server.terminate();
    assert!(!server.path("app.sock").exists());
}

#[test]
fn the_old_process_finishes_its_requests_while_the_new_one_serves() {
    let mut server = Process::probe(&format!("threads = 1\n{ADMIN}"));
    let mut client = server.connect();
    client.send("echo one\necho unfinished");
    assert_eq!(client.line(), "one");
    let old = server.hand_over();
    wait_until("the new counters", || {
        metric(server.admin(), "coreloop_accepts_total") == 0.0
    });
    assert_eq!(fetch(server.admin(), "/readyz").status, 200);
    server.connect().ping();
    assert_eq!(client.ask(""), "unfinished");
    client.expect_end();
    drop(client);
    assert_eq!(server.exit_code_of(old), Some(0));
}

#[test]
fn a_moved_link_leads_to_the_new_program() {
    let mut server = Program::linked(PROBE).serve("threads = 1");
    for (program, answer) in [(ECHO, "echo hi"), (PROBE, "hi")] {
        server.deploy(program);
        server.upgrade();
        assert_eq!(server.connect().ask("echo hi"), answer);
    }
}

/// Before Linux 6.4 there is no `PR_GET_AUXV`. A process may not open its own `/proc/self/auxv`
/// if its file has capabilities or, as here, if its user may not read that file.
#[test]
fn a_program_that_cannot_ask_the_kernel_for_its_auxiliary_vector_starts() {
    let Ok(architecture) = std::env::consts::ARCH.try_into() else {
        return skip(
            "a kernel without PR_GET_AUXV",
            "seccompiler lacks this architecture",
        );
    };
    let mut program = Program::after_script("true", "./probe");
    // A copy made by this process could still be open in another test's child, and so be busy.
    let copy = program.path("probe").display().to_string();
    Program::new("/usr/bin/install")
        .args(&["-m", "111", PROBE, &copy])
        .output("");
    fs::set_permissions(program.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    if rustix::process::geteuid().is_root() {
        program.command.uid(65_534);
    }
    let without_prctl = move || {
        let (calls, refuse) = (
            [(libc::SYS_prctl, Vec::new())],
            SeccompAction::Errno(libc::EINVAL as u32),
        );
        let filter = SeccompFilter::new(calls.into(), SeccompAction::Allow, refuse, architecture);
        // The filter holds for this thread and its children only.
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        program.serve("threads = 1")
    };
    let mut server = std::thread::spawn(without_prctl).join().unwrap();
    server.connect().ping();
    server.terminate();
}

#[test]
fn the_new_process_has_the_first_ones_cores_policy_signals_and_descriptors() {
    let mut server = Process::probe(&format!(
        "threads = 2\npin = true\ndispatch = 'reuseport'\n{ADMIN}"
    ));
    let traits = |server: &Process| {
        server.await_sleep(20);
        let policy = |task: fs::DirEntry| {
            let stat = fs::read_to_string(task.path().join("stat")).ok()?;
            let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
            Some((name.to_owned(), fields.split(' ').nth(38)?.to_owned()))
        };
        let mut policies = Vec::from_iter(
            fs::read_dir(server.proc("task"))
                .unwrap()
                .flatten()
                .filter_map(policy),
        );
        policies.sort();
        let mut masks = server.threads("status", "Cpus_allowed_list");
        masks.retain(|(name, _)| !name.starts_with("worker-"));
        (
            policies,
            masks,
            server.threads("status", "SigBlk"),
            server.open_files(),
        )
    };
    let first = traits(&server);
    for _ in 0..3 {
        server.upgrade();
        assert_eq!(traits(&server), first);
    }
}

#[test]
fn listeners_can_come_and_go() {
    let toml = |more: &str| {
        format!(
            "threads = 1\n[[listen]]\naddress = '127.0.0.1:0'\n[[listen]]\n{more}\n[admin]\naddress = 'unix:admin.sock'"
        )
    };
    let mut server = Program::new(PROBE)
        .config(&toml("address = 'unix:old.sock'"))
        .started();
    for mode in [0o600, 0o660] {
        server.write(
            "server.toml",
            &toml(&format!("address = 'unix:new.sock'\nmode = '{mode:o}'")),
        );
        server.upgrade();
        assert_eq!(
            fs::metadata(server.path("new.sock"))
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            mode
        );
    }
    assert!(!server.path("old.sock").exists());
    UnixStream::connect(server.path("new.sock")).unwrap().ping();
    let (mut admin, mut answer) = (
        UnixStream::connect(server.path("admin.sock")).unwrap(),
        String::new(),
    );
    admin.say("GET /readyz HTTP/1.0\r\n\r");
    admin.read_to_string(&mut answer).unwrap();
    assert_contains(&answer, "200 OK");
}
