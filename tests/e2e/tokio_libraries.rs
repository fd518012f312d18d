//! Libraries that are written for tokio, on workers, against real backends.

use crate::harness::resp::store;
use crate::harness::*;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use tempfile::TempDir;

const TOKIO_PROBE: &str = env!("CARGO_BIN_EXE_tokio_probe");
const TOKIO_CLIENT: &str = env!("CARGO_BIN_EXE_tested-tokio-client");
const HTTP: &str = env!("CARGO_BIN_EXE_tested-http");

/// The texts that are sent through each backend.
const WORDS: [&str; 3] = ["one", "two", "three"];

/// A backend's process. SIGINT has each of them close its connections and clean up.
struct Backend(Process);

impl Drop for Backend {
    fn drop(&mut self) {
        if let Ok(None) = self.0.child.try_wait() {
            self.0.signal(Signal::INT);
            self.0.exit_code();
        }
    }
}

/// Returns the name of the thread that answered, and the value.
fn call(client: &mut Client, text: &str) -> (String, String) {
    let answer = client.ask(text);
    let (thread, value) = answer.split_once(' ').unwrap();
    (thread.into(), value.into())
}

/// The context switches of every thread that is not a worker.
fn other_threads(server: &Process) -> [Vec<(String, String)>; 2] {
    ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"].map(|field| {
        let mut threads = server.threads("status", field);
        threads.retain(|(name, _)| !name.starts_with("worker-"));
        threads
    })
}

/// Makes requests on both workers, during which no other thread may start or run.
#[track_caller]
fn assert_only_workers_serve(server: &Process, clients: &mut [Client]) {
    server.await_sleep(150); // Longer than `log.max_delay`, so that no line is left to write.
    let before = other_threads(server);
    assert!(!before[0].is_empty());
    let mut threads = BTreeSet::new();
    for word in WORDS.repeat(10) {
        for client in &mut *clients {
            let (thread, value) = call(client, word);
            assert_eq!(value, word);
            threads.insert(thread);
        }
    }
    assert_eq!(other_threads(server), before);
    assert_eq!(Vec::from_iter(threads), ["worker-0", "worker-1"]);
}

/// Calls the backend at `address` from tasks and from callbacks, before, during and after a restart.
fn assert_serves_through_a_restart(address: &str, start: impl Fn() -> Backend) {
    let backend = start();
    // The watch for stalls is a thread that wakes by the clock, so it is turned off.
    let mut server = Program::new(TOKIO_PROBE).serve(&format!(
        "threads = 2\ndispatch = 'round-robin'\ntimeouts.stall = 'off'\napp.backend = '{address}'"
    ));
    let mut clients = [false, false, true, true].map(|uses_callbacks| {
        let mut client = server.connect();
        if uses_callbacks {
            client.say("callbacks");
        }
        assert_eq!(call(&mut client, "one").1, "one");
        client
    });
    let thread_ids = server.threads("status", "Pid");
    assert_only_workers_serve(&server, &mut clients);

    drop(backend);
    for client in &mut clients {
        assert_eq!(call(client, "one").1, "error");
    }
    let _backend = start();
    for client in &mut clients {
        wait_until("the new connection", || call(client, "one").1 == "one");
    }
    assert_only_workers_serve(&server, &mut clients);
    assert_eq!(server.threads("status", "Pid"), thread_ids);
    drop(clients);
    server.terminate();
}

#[test]
fn redis_runs_on_the_workers_through_a_restart() {
    if external_program("redis-server").is_none() {
        return;
    }
    let (_reserved, address) = reserve_port();
    assert_serves_through_a_restart(&format!("redis://{address}"), || {
        Backend(redis_server(address))
    });
}

#[test]
fn tokio_postgres_runs_on_the_workers_through_a_restart() {
    const NOBODY: u32 = 65534;
    let (Some(initdb), Some(_)) = (external_program("initdb"), external_program("postgres")) else {
        return;
    };
    let folder = TempDir::new().unwrap();
    let path = folder.path().to_str().unwrap();
    // PostgreSQL refuses to run as root.
    let unprivileged = |mut program: Program| {
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            program.command.uid(NOBODY).gid(NOBODY);
        }
        program.command.current_dir(path);
        program.args(&["-D", "data"])
    };
    let options = [
        "--no-sync",
        "--no-locale",
        "--auth=trust",
        "--username=test",
    ];
    unprivileged(initdb).args(&options).output("");
    assert_serves_through_a_restart(
        &format!("host={path} port=5432 user=test dbname=postgres"),
        || {
            // The only socket is the one in the folder, and the port is just a part of its name.
            let options = ["-h", "", "-k", path, "-p", "5432", "-F"];
            let postgres = Backend(
                unprivileged(external_program("postgres").unwrap())
                    .args(&options)
                    .spawn(),
            );
            postgres.0.await_log("ready to accept connections");
            postgres
        },
    );
}

#[test]
fn reqwest_runs_on_the_workers_through_a_restart() {
    let root = TempDir::new().unwrap();
    for word in WORDS {
        fs::write(root.path().join(word), word).unwrap();
    }
    let (_reserved, address) = reserve_port();
    let settings = format!(
        "threads = 1\nlisten = ['{address}']\ntimeouts.drain = '10ms'\napp.root = {:?}",
        root.path()
    );
    assert_serves_through_a_restart(&format!("http://{address}"), || {
        Backend(Program::new(HTTP).config(&settings).started())
    });
}

#[test]
fn the_example_counts_lines_and_reports_a_lost_backend() {
    let mut backend = store(1);
    let settings = format!("threads = 2\napp.redis = 'redis://{}'", backend.address());
    let mut server = Program::new(TOKIO_CLIENT).serve(&settings);
    let mut client = server.connect();
    client.send("a\n".repeat(50));
    (1..=50).for_each(|count| assert_eq!(client.line(), count.to_string()));
    assert_eq!(server.connect().ask("a"), "51");
    assert_eq!(client.ask("b"), "1");
    backend.terminate();
    assert!(client.ask("a").starts_with("error: "));
    drop(client);
    server.terminate();
}
