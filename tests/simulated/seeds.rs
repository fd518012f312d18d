//! What a seed decides, and that nothing else is left to chance.

use crate::harness::*;
use coreloop::{CloseReason, Conn, ConnId, Input, Result, Service, Worker};
use std::cell::RefCell;
use std::collections::HashSet;
use std::process::{Command, Output};
use std::rc::Rc;
use std::{env, fs, thread};

/// Records everything that could differ from one run to the next.
struct Recorder(Rc<RefCell<Vec<String>>>);

impl Service for Recorder {
    type Session = ();
    type Event = Vec<u8>;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let bytes = input.take_all();
        self.0
            .borrow_mut()
            .push(format!("{} read {}", conn.id(), bytes.len()));
        conn.worker().broadcast(|| bytes.to_vec())?;
        let shard = conn.worker().shard(bytes);
        Ok(conn.move_to(shard)?)
    }

    fn on_event(&mut self, worker: &mut Worker<Self>, bytes: Vec<u8>) {
        self.0
            .borrow_mut()
            .push(format!("{} got {bytes:?}", worker.index()));
    }

    fn on_close(&mut self, worker: &mut Worker<Self>, id: ConnId, _: (), _: CloseReason) {
        self.0
            .borrow_mut()
            .push(format!("{id} closed at {:?}", worker.now()));
        let _ = worker.reconnect(&"nowhere:1".parse().unwrap(), ());
    }
}

fn run(seed: Option<u64>) -> Vec<String> {
    let record = Rc::<RefCell<Vec<String>>>::default();
    let toml = "threads = 3\ndispatch = 'ip-hash'";
    let server = start(seed, toml, |_| Ok(Recorder(record.clone())));
    for client in [(); 4].map(|()| server.connect()) {
        client.send("the quick brown fox jumps over the lazy dog");
    }
    server.advance(SECOND);
    record.take()
}

#[test]
fn the_same_seed_gives_the_same_run_and_another_seed_another() {
    let runs = Vec::from_iter(seeds().map(run));
    assert!(runs == Vec::from_iter(seeds().map(run)));
    assert_eq!(HashSet::<_>::from_iter(&runs).len(), runs.len());
}

#[test]
fn only_a_seed_splits_bytes() {
    let reads = |seed| {
        run(seed)
            .iter()
            .filter(|line| line.contains("read"))
            .count()
    };
    assert_eq!(reads(None), 4);
    assert!(seeds().any(|seed| reads(seed) > 8));
}

/// Runs `test` in a process of its own. In that process, this returns `None`.
fn alone(test: impl FnOnce()) -> Option<Output> {
    if env::var_os("TEST_IS_ALONE").is_some() {
        test();
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    command
        .env_remove("RUST_TEST_NOCAPTURE")
        .env("TEST_IS_ALONE", "1");
    Some(command.output().unwrap())
}

#[test]
fn a_failure_prints_its_seed() {
    let Some(output) = alone(|| {
        for seed in 40..50 {
            let server = ProbeServer::start(Some(seed), "");
            let client = server.connect();
            assert_ne!(ask(&client, &format!("echo {seed}")), "42\n");
        }
    }) else {
        return;
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let last = text.lines().rfind(|line| line.contains("had seed"));
    assert_eq!(last, Some("the test server had seed 42"), "{text}");
}

#[test]
fn a_dropped_server_leaves_no_descriptor_and_no_thread_behind() {
    let Some(output) = alone(|| {
        let count =
            || ["fd", "task"].map(|of| fs::read_dir(format!("/proc/self/{of}")).unwrap().count());
        let before = count();
        for server in probes("") {
            let client = server.connect();
            assert_eq!(ask(&client, "defer;tick 5"), "");
            server.with(0, |_, worker| worker.spawn_blocking(|| (), |_, _, _| ()));
            client.send("echo unread\n");
            client.reset();
        }
        run(Some(0));
        assert_eq!(count(), before);
    }) else {
        return;
    };
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
}
