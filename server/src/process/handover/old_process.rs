//! The old process's side of the talk with the new one, and what it goes on doing afterwards.

use super::giving::{self, Giving};
use super::tls_relay::TlsRelay;
use crate::error::Result;
use crate::process::successor::Successor;
use crate::process::upgrade::{Attempt, NewProcess};
use crate::saved::records::{Accept, Prepared, Publish, Record};
use crate::saved::wire;
use crate::shared::state::ServerShared;
use crate::shared::topics::Forwarded;
use crate::worker::state::WorkerHandle;
use crate::worker::thread::Routing;
use crate::worker::upgrade::outlet::Outlet;
use crate::worker::upgrade::parking::Threads;
use rustix::net::RecvFlags;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use tracing::{error, info, warn};

/// How long the new process may take to accept one forwarded message.
const TIME_TO_FORWARD: Duration = Duration::from_secs(10);

/// The server that an upgrade replaces.
pub(crate) struct OldServer {
    pub(crate) shared: Arc<ServerShared>,
    pub(crate) workers: Arc<[WorkerHandle]>,
    /// Makes the dispatcher stop accepting, and returns when it has.
    pub(crate) suspend_accepting: Box<dyn FnOnce() + Send>,
}

impl OldServer {
    /// Starts the new process, and hands over what both have opted in for. The [`Remains`] are
    /// absent if that is nothing.
    pub(crate) fn upgrade(
        self,
        routing: &Routing,
        attempt: Attempt,
        diagnose: impl FnOnce() -> Option<String>,
    ) -> Result<(Successor, Option<Remains>)> {
        if let Some(offer) = giving::offer(&self.shared, routing) {
            wire::send(attempt.channel(), &offer)?;
        }
        let new = attempt.spawn()?;
        let giving = match receive::<Accept>(new.channel()) {
            Ok(Some(accept)) => Giving::new(self.shared.clone(), routing, accept),
            Ok(None) => return Ok((new.await_ready(diagnose)?, None)),
            Err(error) => Err(error),
        };
        let giving = match giving {
            Ok(giving) => giving,
            Err(error) => return Err(give_up(new, error)),
        };
        (self.suspend_accepting)();
        let config = self.shared.status.config();
        let timeouts = config.timeouts;
        let mut workers = Threads::serving(self.workers, timeouts.upgrade);
        let mut hand_over = || -> Result<_> {
            let commit = giving.save(&mut workers, Outlet::new(new.channel().try_clone()?))?;
            receive::<Prepared>(new.channel())?.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?;
            let forwarding = forward(new.channel().try_clone()?)?;
            // This is the decision. If it cannot be sent, the new process has not seen it.
            wire::send(new.channel(), &commit).map(|()| (commit, forwarding))
        };
        let (commit, forwarding) = match hand_over() {
            Ok(committed) => committed,
            Err(error) => {
                let error = give_up(new, error);
                giving.roll_back(&mut workers);
                return Err(error);
            }
        };
        workers.lift_timeout();
        let mut relays = Vec::new();
        for (channel, ends) in giving.commit(&mut workers, forwarding.0.clone()) {
            match TlsRelay::start(channel, ends, &config) {
                Ok(relay) => relays.push(relay),
                Err(error) => error!(%error, "cannot keep the TLS connections of a worker"),
            }
        }
        giving.drain(&mut workers);
        info!(
            kept = commit.kept,
            drained = commit.drained,
            "handed over the connections"
        );
        Ok((
            new.into_successor(),
            Some(Remains {
                relays,
                forwarding,
                drain: timeouts.drain,
            }),
        ))
    }
}

/// The new process's next record. `None` if it has ended, or has sent a message of another kind.
fn receive<R: Record + serde::de::DeserializeOwned>(channel: &UnixStream) -> Result<Option<R>> {
    match wire::peek(channel, RecvFlags::empty()) {
        Ok(Some(kind)) if kind == R::KIND => wire::receive(channel)?.expect().map(Some),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(error.into()),
        _ => Ok(None),
    }
}

/// Kills and reaps the new process, and says why the upgrade has failed.
fn give_up(
    new: NewProcess,
    error: Box<dyn std::error::Error + Send + Sync>,
) -> Box<dyn std::error::Error + Send + Sync> {
    let is_late = error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == ErrorKind::WouldBlock);
    new.kill(is_late, &error.to_string()).into()
}

/// Starts the thread that sends what this process still publishes to the new one.
fn forward(channel: UnixStream) -> io::Result<(mpsc::Sender<Option<Forwarded>>, JoinHandle<()>)> {
    let (sender, messages) = mpsc::channel::<Option<Forwarded>>();
    let run = move || {
        let sent = messages
            .iter()
            .map_while(|next| next)
            .try_for_each(|(topic, message)| {
                channel.set_write_timeout(Some(TIME_TO_FORWARD))?;
                let (topic, message) = (&*topic, &*message.bytes);
                wire::send(&channel, &Publish { topic, message })
            });
        if let Err(error) = sent {
            warn!(%error, "cannot forward published messages to the new process");
        }
    };
    Ok((
        sender,
        thread::Builder::new().name("forwarder".into()).spawn(run)?,
    ))
}

/// What the old process still does for the new one.
pub(crate) struct Remains {
    relays: Vec<TlsRelay>,
    forwarding: (mpsc::Sender<Option<Forwarded>>, JoinHandle<()>),
    drain: Option<Duration>,
}

impl Remains {
    /// For a stop: the TLS connections get the time to drain, or none.
    pub(crate) fn stop_relays(&self, at_once: bool) {
        if let Some(time) = at_once.then_some(Duration::ZERO).or(self.drain) {
            self.relays.iter().for_each(|relay| relay.stop_after(time));
        }
    }

    /// Call this once nothing can publish any more. True when the last message has been sent.
    pub(crate) fn end_forwarding(&self) -> bool {
        let _ = self.forwarding.0.send(None); // The thread may have ended.
        self.forwarding.1.is_finished()
    }

    /// For each relay that runs, a descriptor that becomes readable when it has ended.
    pub(crate) fn running_relays(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.relays.iter().filter_map(TlsRelay::running)
    }
}
