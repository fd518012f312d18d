//! A [`Probe`] on a `TestServer`, under many seeds.

use coreloop::testing::{Peer, Status, TestServer};
use coreloop::{Conn, ConnId, Result, Service, Worker};
use coreloop_tests::{CallLog, Probe};
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub(crate) const MOMENT: Duration = Duration::from_nanos(1);
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// `None`, for a run without a seed, and then 30 seeds.
pub(crate) fn seeds() -> impl Iterator<Item = Option<u64>> {
    [None].into_iter().chain((0..30).map(Some))
}

pub(crate) fn start<S: Service>(
    seed: Option<u64>,
    toml: &str,
    make: impl Fn(&mut Worker<S>) -> Result<S>,
) -> TestServer<S> {
    let config = toml.parse().unwrap();
    match seed {
        Some(seed) => TestServer::with_seed(seed, config, make),
        None => TestServer::new(config, make),
    }
    .unwrap()
}

/// One server for each of [`seeds`].
pub(crate) fn probes(toml: &str) -> impl Iterator<Item = ProbeServer> {
    seeds().map(move |seed| ProbeServer::start(seed, toml))
}

pub(crate) struct ProbeServer {
    server: TestServer<Probe>,
    call_log: Arc<Mutex<CallLog>>,
}

impl ProbeServer {
    pub(crate) fn start(seed: Option<u64>, toml: &str) -> Self {
        let call_log = Arc::<Mutex<CallLog>>::default();
        let server = start(seed, toml, |_| {
            let mut probe = Probe::default();
            probe.call_log = call_log.clone();
            Ok(probe)
        });
        Self { server, call_log }
    }

    /// Runs the server until it has no work, and returns the callbacks so far.
    pub(crate) fn call_log(&self) -> MutexGuard<'_, CallLog> {
        self.advance(Duration::ZERO);
        self.call_log.lock().unwrap()
    }

    /// The reason of each `on_close` so far.
    pub(crate) fn closes(&self) -> Vec<String> {
        Vec::from_iter(self.call_log().closed.iter().map(|(_, why)| why.clone()))
    }

    /// Runs `f` on the connection that was the `n`th to open, from zero.
    pub(crate) fn on_conn<R>(&self, n: usize, f: impl FnOnce(&mut Conn<Probe>) -> R) -> R {
        let id: ConnId = self.call_log().opened[n].0;
        self.with(id.worker(), |_, worker| worker.with(id, |conn, _| f(conn)))
            .unwrap()
    }

    pub(crate) fn events(&self, worker: usize) -> Vec<u64> {
        self.with(worker, |probe, _| std::mem::take(&mut probe.events))
    }
}

impl Deref for ProbeServer {
    type Target = TestServer<Probe>;

    fn deref(&self) -> &Self::Target {
        &self.server
    }
}

/// Sends a line, and returns all that has come since the last read.
pub(crate) fn ask(peer: &Peer, line: &str) -> String {
    peer.send(format!("{line}\n"));
    peer.read_text()
}

#[track_caller]
pub(crate) fn ping(peer: &Peer) {
    assert_eq!(ask(peer, "echo ping"), "ping\n");
}

/// Expects a connection to end after exactly this time, and returns how.
#[track_caller]
pub(crate) fn end_after<S>(server: &TestServer<S>, peer: &Peer, time: Duration) -> Status {
    server.advance(time - MOMENT);
    assert_eq!(peer.status(), Status::Open, "it ended early");
    server.advance(MOMENT);
    peer.status()
}

/// The sum of the samples of `coreloop_NAME` that have these labels.
pub(crate) fn metric<S>(server: &TestServer<S>, name: &str, labels: &[(&str, &str)]) -> usize {
    server.metrics().sum(&format!("coreloop_{name}"), labels) as usize
}
