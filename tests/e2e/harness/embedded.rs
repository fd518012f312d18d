use super::{Client, TIMEOUT, wait_for};
use coreloop::config::{Listen, Pin, Threads};
use coreloop::{Config, Conn, ConnId, Endpoint, Error, Reply, Running, Server, Worker};
use coreloop_tests::{CallLog, Probe, Session};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

/// Unless `toml` says otherwise: one unpinned worker on a free port, and no wait at shutdown.
pub(crate) fn settings(toml: &str) -> Config {
    let mut config: Config = toml.parse().unwrap();
    config.pin = Pin::Off;
    if config.threads == Threads::Auto {
        config.threads = Threads::Count(1);
    }
    if config.listen == [Listen::default()] {
        config.listen = vec![Listen::new("main", "127.0.0.1:0")];
    }
    if !toml.contains("drain") {
        config.timeouts.drain = Some(Duration::ZERO);
    }
    config
}

/// Why a server with these settings doesn't start.
#[track_caller]
pub(crate) fn start_error(toml: &str) -> String {
    let started = Server::new(settings(toml)).start(|_| Ok(Probe::default()));
    started.unwrap_err().to_string()
}

/// A [`Probe`] in this process, so that a test can reach into its workers.
pub(crate) struct Embedded {
    pub(crate) running: Running<Probe>,
    call_log: Arc<Mutex<CallLog>>,
}

impl Embedded {
    pub(crate) fn start(toml: &str) -> Self {
        Self::with(settings(toml))
    }

    pub(crate) fn with(config: Config) -> Self {
        let call_log = Arc::<Mutex<CallLog>>::default();
        let shared = call_log.clone();
        let running = Server::new(config).start(move |_| {
            let mut probe = Probe::default();
            probe.call_log = shared.clone();
            Ok(probe)
        });
        Self {
            running: running.unwrap(),
            call_log,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.running.address().socket_addr().unwrap()
    }

    pub(crate) fn call_log(&self) -> MutexGuard<'_, CallLog> {
        self.call_log.lock().unwrap()
    }

    /// Connects a client, and waits for its `on_open`.
    pub(crate) fn connect(&self) -> (Client, ConnId) {
        self.admit(Client::connect)
    }

    pub(crate) fn admit(&self, connect: impl FnOnce(SocketAddr) -> Client) -> (Client, ConnId) {
        let known = self.call_log().opened.len();
        let client = connect(self.address());
        let id = wait_for("on_open", || {
            let call_log = self.call_log();
            let mut new = call_log.opened[known..].iter();
            Some(
                new.find(|(_, peer)| peer.socket_addr() == Some(client.address()))?
                    .0,
            )
        });
        (client, id)
    }

    /// Waits for the `on_open` of the client that is the `n`th, from zero.
    #[track_caller]
    pub(crate) fn opened(&self, n: usize) -> ConnId {
        wait_for("on_open", || Some(self.call_log().opened.get(n)?.0))
    }

    /// Begins an outbound connection on the first worker, and writes `first` to it at once.
    pub(crate) fn dial(&self, to: &Endpoint, first: &'static str) -> ConnId {
        let to = to.clone();
        self.on_worker(0, move |_, worker| {
            let mut stream = worker.connect(&to, Session::default());
            stream.write(first);
            stream.id()
        })
    }

    /// Waits until `N` replies have been deferred, and takes them.
    #[track_caller]
    pub(crate) fn replies<const N: usize>(&self) -> [Reply; N] {
        wait_for("deferred replies", || {
            let replies = &mut self.call_log().replies;
            (replies.len() >= N).then(|| std::mem::take(replies))
        })
        .try_into()
        .unwrap()
    }

    /// The reason of each `on_close` that a connection has had.
    pub(crate) fn closes(&self, id: ConnId) -> Vec<String> {
        let call_log = self.call_log();
        let own = call_log.closed.iter().filter(|(closed, _)| *closed == id);
        own.map(|(_, why)| why.clone()).collect()
    }

    /// Waits for a connection's `on_close`.
    #[track_caller]
    pub(crate) fn close_reason(&self, id: ConnId) -> String {
        wait_for("on_close", || self.closes(id).pop())
    }

    /// Runs `f` on a worker, and waits for its result.
    #[track_caller]
    pub(crate) fn on_worker<R: Send + 'static>(
        &self,
        index: usize,
        f: impl FnOnce(&mut Probe, &mut Worker<Probe>) -> R + Send + 'static,
    ) -> R {
        let (reply, result) = mpsc::channel();
        let handle = self.running.workers()[index].waiting();
        handle
            .post(move |probe, worker| _ = reply.send(f(probe, worker)))
            .unwrap();
        result.recv_timeout(TIMEOUT).unwrap()
    }

    #[track_caller]
    pub(crate) fn on_conn<R: Send + 'static>(
        &self,
        id: ConnId,
        f: impl FnOnce(&mut Conn<Probe>) -> R + Send + 'static,
    ) -> R {
        self.on_worker(id.worker(), move |_, worker| {
            worker.with(id, |conn, _| f(conn))
        })
        .unwrap()
    }

    /// Blocks the first worker until the result is dropped. Then `f` runs, before any socket is read.
    pub(crate) fn block(&self, f: impl FnOnce(&mut Worker<Probe>) + Send + 'static) -> impl Sized {
        let ((resume, wait), (blocked, is_blocked)) = (mpsc::channel::<()>(), mpsc::channel());
        let block = move |_: &mut Probe, worker: &mut Worker<Probe>| {
            let _ = (blocked.send(()), wait.recv());
            f(worker);
        };
        self.running.workers()[0].post(block).unwrap();
        is_blocked.recv().unwrap();
        resume
    }

    /// Waits until a worker has `count` events, and takes them.
    #[track_caller]
    pub(crate) fn events(&self, index: usize, count: usize) -> Vec<u64> {
        wait_for("events", || {
            self.on_worker(index, move |probe, _| {
                (probe.events.len() >= count).then(|| std::mem::take(&mut probe.events))
            })
        })
    }

    pub(crate) fn stop(self) -> Result<(), Error> {
        self.running.shutdown();
        self.running.join()
    }
}
