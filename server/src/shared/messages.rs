//! What the dispatcher and the workers tell one another.

use super::cause::Cause;
use crate::conn::{ConnId, ListenerConfig};
use crate::error::{Error, Result};
use crate::executor::Notice;
use crate::listen::{Accepted, Listener};
use crate::net::udp::UdpSocket;
use coreloop_config::{Config, Priority};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};

/// Why a server is shutting down, for [`Service::on_drain_start`](crate::Service::on_drain_start).
///
/// ```
/// # use doctest::*;
/// # struct Node { is_registered: bool }
/// # impl Service for Node {
/// # type Session = ();
/// # type Event = ();
/// # fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// # fn on_drain(&mut self, _: &mut Conn<Self>, _: &mut ()) -> Result { Ok(()) }
/// fn on_drain_start(&mut self, _: &mut Worker<Self>, why: DrainReason) {
///     // After an upgrade, the new process serves at the same address.
///     if why != DrainReason::Upgrade {
///         self.is_registered = false;
///     }
/// }
/// # }
///
/// # let server = TestServer::new(Config::default(), |_| Ok(Node { is_registered: true }))?;
/// # let _client = server.connect();
/// server.shutdown();
/// assert!(!server.with(0, |node, _| node.is_registered));
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DrainReason {
    /// The server stops, and no other process takes its place.
    Stop,
    /// A new process has taken over the listeners, and is serving already.
    Upgrade,
}

/// What a worker is told.
pub(crate) enum Command {
    /// Serve this client.
    Adopt(Accepted),
    /// All workers have started. Read these UDP sockets, and with `reuseport`, accept from these listeners.
    Serve(Box<(Vec<Listener>, Vec<UdpSocket>)>),
    /// There is room for connections again.
    ResumeAccepting,
    /// The server has run short of memory or descriptors.
    ReviewMemory,
    /// The process is near its memory limit, and the worker's heap may have free pages at its top.
    ReleaseHeap,
    /// Enough is done of what this connection's input has caused.
    ResumeReading(ConnId),
    /// There are published messages for the worker's subscribers.
    DeliverMessages,
    /// Something has happened to the worker's tasks where the worker could not be reached.
    Tasks(Notice),
    /// Do nothing but take a turn.
    Turn,
    /// The posts that follow in this batch have this cause, or none.
    Trace(Option<Trace>),
    /// Ends a batch of posts from another worker.
    Receipt(Receipt),
    /// Ask the services whether they accept new settings.
    ProposeSettings(Box<Proposal>),
    ApplySettings(Box<NewSettings>),
    /// Begin the shutdown with the clients.
    Drain(DrainReason),
    /// No worker has a client left, so the outbound connections can close.
    DrainOutbound,
    /// Post no more to other workers, as they are about to stop.
    StopPosting,
}

/// A cause, and how many posts lie between it and the present callback.
#[derive(Clone)]
pub(crate) struct Trace {
    pub(crate) cause: Arc<Cause>,
    pub(crate) hops: u16,
}

/// Tells a worker which of its posts have been delivered.
pub(crate) struct Receipt {
    pub(crate) from: usize,
    /// The number of posts in the batch that this ends.
    pub(crate) posts: usize,
    /// The posts that `from` has received from this worker since its last receipt.
    pub(crate) acknowledges: usize,
}

pub(crate) struct Proposal {
    pub(crate) config: Arc<Config>,
    /// Set by the worker when it begins, or by the reload when it gives up, whichever is first.
    pub(crate) is_claimed: Arc<AtomicBool>,
    pub(crate) answer: mpsc::Sender<Result>,
}

pub(crate) struct NewSettings {
    pub(crate) config: Arc<Config>,
    pub(crate) listeners: Arc<[ListenerConfig]>,
    /// Dropped when the worker is done.
    pub(crate) _done: mpsc::Sender<()>,
}

/// What the dispatcher is told.
pub(crate) enum Report {
    /// A worker has built its services.
    Started,
    /// This worker, which was not being watched for stalls, has begun a callback.
    Active(usize),
    /// A worker has freed much memory, which the allocator should return to the system.
    FreedMemory,
    /// Somebody asks for a reload.
    Reload,
    /// New settings are in force, which give the listeners these priorities.
    SettingsChanged(Vec<Priority>),
    /// A reload that the dispatcher began is over, whatever its outcome.
    ReloadEnded,
    /// There is room for connections again.
    ResumeAccepting,
    /// Somebody asks for a graceful shutdown.
    Shutdown,
    /// No worker has a connection or an undelivered post left.
    Drained,
    /// This worker has sent its last post to the others.
    StoppedPosting(usize),
    /// This worker's thread is ending.
    Exited(usize, Result<(), Error>),
}
