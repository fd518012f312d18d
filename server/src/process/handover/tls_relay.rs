//! A small server in the old process, which keeps the TLS sessions of one worker.
//!
//! It is apart from the real server, so that all services can stop and free their memory.

use crate::conn::tls_split::{self, TlsEnd};
use crate::conn::{CloseReason, ConnId, Input, Stream};
use crate::error::Result;
use crate::net::relay::{RelayChannel, RelayedSocket, Role};
use crate::net::socket::Socket;
use crate::service::{Conn, Listeners, Service, ServiceRegistry, Worker};
use crate::shared::environment::Environment;
use crate::shared::messages::Report;
use crate::worker::state::WorkerHandle;
use crate::worker::thread;
use crate::worker::upgrade::relaying;
use coreloop_config::{Config, Listen};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How often a relay without connections looks whether their sockets have closed too.
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub(crate) struct TlsRelay {
    worker: WorkerHandle,
    /// Reaches its end when the relay has.
    alive: UnixStream,
}

impl TlsRelay {
    pub(super) fn start(channel: OwnedFd, ends: Vec<TlsEnd>, server: &Config) -> Result<Self> {
        // All other limits are the business of the process that serves.
        let mut config = Config::default();
        let listener = |timeout| {
            let mut listen = Listen::default();
            listen.timeouts.write = Some(timeout);
            listen
        };
        // Each connection keeps the position of its listener. The last is for outbound ones.
        let inbound = server
            .listen
            .iter()
            .map(|one| server.timeouts_of(one).write);
        config.listen = inbound
            .chain([server.timeouts.write])
            .map(listener)
            .collect();
        let (mut services, open) = (ServiceRegistry::new(), 2 * ends.len());
        services.add(Listeners::Others, move |_| Ok(Relay { open }));
        let routing = services.route(&config.listen)?;

        let handle = Arc::new(OnceLock::<WorkerHandle>::new());
        let stop = |handle: Arc<OnceLock<WorkerHandle>>| {
            move || handle.get().into_iter().for_each(WorkerHandle::stop)
        };
        let channel = RelayChannel::start(
            channel,
            Default::default(),
            Role::Relay(Box::new(stop(handle.clone()))),
        )?;
        let ((alive, other_end), stop, last) = (
            UnixStream::pair()?,
            stop(handle.clone()),
            Arc::downgrade(&channel),
        );
        let report = move |report| match report {
            Report::Shutdown => stop(),
            Report::Exited(..) => {
                last.upgrade().inspect(|channel| channel.await_output());
                let _ = other_end.shutdown(Shutdown::Both);
            }
            _ => {}
        };
        let mut one = thread::prepare(config, Environment::real(false), &routing, &[None], report)?;
        let worker = handle.get_or_init(|| one.handles[0].unlimited()).clone();
        let adopt = worker.post(move |driver, lp| {
            let w = &mut driver.context(lp);
            for end in ends {
                let [encrypted, plain] = relaying::add_pair(w, end, &channel);
                w.state
                    .services
                    .sessions(0)
                    .put(encrypted.index(), Other(plain));
                w.state
                    .services
                    .sessions(0)
                    .put(plain.index(), Other(encrypted));
            }
            channel.thaw();
        });
        adopt.map_err(|refused| refused.why)?;
        (one.builders.remove(0)).spawn("tls-relay".into(), move |w, id| services.make(w, id))?;
        let this = Self { worker, alive };
        (server.timeouts.tls_relay).inspect(|&limit| this.stop_after(limit));
        Ok(this)
    }

    pub(super) fn stop_after(&self, time: Duration) {
        let _ = self.worker.after(time, |_, lp| lp.stop()); // The relay may have ended.
    }

    /// Unless the relay has ended, a descriptor that becomes readable when it does.
    pub(super) fn running(&self) -> Option<BorrowedFd<'_>> {
        let peeked = rustix::net::recv(&self.alive, &mut [0], rustix::net::RecvFlags::DONTWAIT);
        peeked.is_err().then(|| self.alive.as_fd())
    }
}

/// Passes the end and the failure of each connection on to its other half. The bytes pass by themselves.
struct Relay {
    open: usize,
}

/// The other half: a stream of the channel for an encrypted connection, and the reverse.
struct Other(ConnId);

impl Other {
    fn with(&self, worker: &mut Worker<Relay>, f: impl FnOnce(&mut Stream)) {
        if let Ok(mut other) = worker.stream(self.0) {
            f(&mut other);
        }
    }
}

fn relayed<'a>(stream: &'a Stream) -> Option<&'a RelayedSocket> {
    match stream.conn().transport().socket() {
        Socket::Relayed(socket) => Some(socket),
        _ => None,
    }
}

impl Service for Relay {
    type Session = Other;
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Other> {
        Err("a relay has no listener".into())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut Other, _: &mut Input) -> Result {
        Ok(())
    }

    /// A handshake that was under way at the upgrade is done.
    fn on_ready(&mut self, conn: &mut Conn<Self>, other: &mut Other) -> Result {
        let tls = conn
            .tls()
            .ok_or("the handshake has left no session")?
            .save();
        other.with(&mut conn.worker(), |other| {
            relayed(other)
                .into_iter()
                .for_each(|socket| socket.announce(tls.clone()))
        });
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut Conn<Self>, other: &mut Other, _: &mut Input) -> Result {
        let is_truncated = tls_split::is_truncated(conn.conn());
        other.with(&mut conn.worker(), |other| {
            relayed(other)
                .filter(|_| is_truncated)
                .inspect(|socket| socket.truncate());
            other.shutdown_write();
        });
        Ok(())
    }

    fn on_close(&mut self, worker: &mut Worker<Self>, _: ConnId, other: Other, why: CloseReason) {
        other.with(worker, |other| match why.is_broken() {
            true => {
                relayed(other).inspect(|socket| socket.fail_on_close(tls_split::close_for(&why)));
                other.abort();
            }
            false => other.close(),
        });
        self.open -= 1;
        if self.open == 0 {
            worker.every(LOOK_EVERY, |_, worker| {
                if worker.handle().connection_count() == 0 {
                    worker.shutdown();
                }
            });
        }
    }
}
