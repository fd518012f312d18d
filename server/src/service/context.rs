//! The types that a service's callbacks are given.

use crate::conn::{ServiceId, Stream};
#[cfg(feature = "upgrade")]
use crate::worker::state::UpgradeHooks;
use crate::worker::state::{Carrier, WorkerContext, WorkerLoop, WorkerState};
use std::marker::PhantomData;

/// The worker that a callback runs on: its connections, timers, sources and posts.
///
/// A `Worker` cannot leave its thread. Other threads use a [`Handle`](crate::Handle).
///
/// ```
/// # use doctest::*;
/// /// Writes to a connection, whichever worker has it.
/// fn notify(worker: &mut Worker<App>, id: ConnId) -> Result {
///     worker.post(id.worker(), move |_, worker| {
///         if let Ok(mut stream) = worker.stream(id) {
///             stream.write("you have mail\n");
///         }
///     })?;
///     Ok(())
/// }
///
/// # let server = server();
/// let client = server.connect();
/// let id = server.with(0, |_, worker| worker.connections()[0]);
/// server.with(1, |_, worker| notify(worker, id))?;
/// assert_eq!(client.read_text(), "you have mail\n");
/// # Result::<()>::Ok(())
/// ```
pub struct Worker<'a, S> {
    pub(super) w: WorkerContext<'a>,
    pub(super) service: ServiceId,
    pub(super) of: PhantomData<fn(&mut S)>,
}

/// The connection that a callback is about: its timers, its topics and its [`Worker`]. A `Conn`
/// dereferences to a [`Stream`], which has the calls for writing, pausing and closing.
///
/// ```
/// # use doctest::*;
/// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
///     let Some(line) = input.line(80)? else { return Ok(()) };
///     let worker = conn.worker().index();
///     writeln!(conn, "worker {worker} got {} bytes", line.len());
///     Ok(())
/// }
///
/// # let server = serve(on_data);
/// let client = server.connect();
/// client.send("hello\n");
/// assert_eq!(client.read_text(), "worker 0 got 5 bytes\n");
/// ```
pub struct Conn<'a, S> {
    pub(super) stream: Stream<'a>,
    pub(super) lp: &'a mut WorkerLoop,
    pub(super) state: &'a mut WorkerState,
    /// The bytes that were queued before the running callback. A panic takes back the rest.
    pub(super) committed: usize,
    pub(super) of: PhantomData<fn(&mut S)>,
}

/// Whether a [`Service`](crate::Service)'s connections are moved to even out the load.
///
/// ```
/// # use doctest::*;
/// # struct Echo;
/// impl Service for Echo {
///     const REBALANCE: Rebalance<Self> = Rebalance::ON;
///     // …
/// #   type Session = ();
/// #   type Event = ();
/// #   fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// #   fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// }
///
/// let server = TestServer::new(Config::default(), |_| Ok(Echo))?;
/// let _client = server.connect();
/// server.rebalance();
/// assert_eq!(server.with(1, |_, worker| worker.connections().len()), 1);
/// # Result::<()>::Ok(())
/// ```
///
/// A connection gets a new id when it moves, so a service that keeps ids must follow them in
/// [`on_leave`](crate::Service::on_leave) and [`on_arrive`](crate::Service::on_arrive). A connection
/// stays where it is if it is outbound, paused or linked, if it has a timer or a deferred reply, and in a shutdown.
pub struct Rebalance<S> {
    pub(super) carrier: Option<Carrier>,
    pub(super) of: PhantomData<fn(&mut S)>,
}

impl<S> Rebalance<S> {
    /// Connections stay where they are. This costs nothing.
    pub const OFF: Self = Self {
        carrier: None,
        of: PhantomData,
    };
}

impl<S> std::fmt::Debug for Rebalance<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if self.carrier.is_some() { "ON" } else { "OFF" })
    }
}

/// What an upgrade keeps of a [`Service`](crate::Service). This needs the cargo feature `upgrade`.
///
/// ```
/// # use doctest::*;
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Count {
///     bytes: usize,
///     #[serde(default)] // The last release had no such field.
///     lines: usize,
/// }
///
/// # struct Counter;
/// impl Service for Counter {
///     type Session = Count;
///     const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;
///
///     fn on_data(&mut self, conn: &mut Conn<Self>, count: &mut Count, input: &mut Input) -> Result {
///         count.bytes += input.take_all().len();
///         writeln!(conn, "{}", count.bytes);
///         Ok(())
///     }
///     // …
/// #   type Event = ();
/// #   fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Count> { Ok(Count::default()) }
/// }
///
/// let server = TestServer::new(Config::default(), |_| Ok(Counter))?;
/// let client = server.connect();
/// client.send("abc");
/// server.upgrade(Config::default(), |_| Ok(Counter))?;
/// client.send("de");
/// assert_eq!(client.read_text(), "3\n5\n");
/// # Result::<()>::Ok(())
/// ```
///
/// A connection keeps its unread input, unsent output, timeouts, limits, links, subscriptions and TLS.
/// Closures cannot be saved, so set its timers again in [`on_arrive`](crate::Service::on_arrive). For
/// state beside the sessions, see [`Persist`](crate::Persist).
#[cfg(feature = "upgrade")]
pub struct Upgrade<S> {
    pub(super) hooks: UpgradeHooks,
    of: PhantomData<fn(&mut S)>,
}

#[cfg(feature = "upgrade")]
impl<S> Upgrade<S> {
    /// Nothing is kept, and the old process drains the connections. This costs nothing.
    pub const DRAIN: Self = Self::new(UpgradeHooks {
        sessions: None,
        state: None,
    });

    pub(super) const fn new(hooks: UpgradeHooks) -> Self {
        let of = PhantomData;
        Self { hooks, of }
    }
}

#[cfg(feature = "upgrade")]
impl<S> std::fmt::Debug for Upgrade<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match (self.hooks.sessions, self.hooks.state) {
            (None, None) => "DRAIN",
            (Some(_), None) => "CONNECTIONS",
            (None, Some(_)) => "STATE",
            (Some(_), Some(_)) => "ALL",
        })
    }
}

impl<'a, S> Worker<'a, S> {
    /// The view that the service with this id, whose type is `S`, has of a worker.
    #[inline(always)]
    pub(crate) fn new(w: &'a mut WorkerContext, service: ServiceId) -> Self {
        Self {
            w: w.reborrow(),
            service,
            of: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn context(&mut self) -> &mut WorkerContext<'a> {
        &mut self.w
    }
}
