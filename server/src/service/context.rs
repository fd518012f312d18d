//! The types that a service's callbacks are given.

use crate::conn::{ServiceId, Stream};
#[cfg(feature = "upgrade")]
use crate::worker::state::UpgradeHooks;
use crate::worker::state::{Carrier, WorkerContext, WorkerLoop, WorkerState};
use std::marker::PhantomData;

/// The worker that a callback runs on: its connections, timers, sources and mail.
///
/// It cannot leave its thread. Other threads use a [`Handle`](crate::Handle).
///
/// ```
/// # use coreloop::{ConnId, Result, Service, Worker};
/// /// Writes to a connection, whichever worker has it.
/// fn notify<S: Service>(worker: &mut Worker<S>, id: ConnId) -> Result {
///     let post = worker.post(id.worker(), move |_, worker| {
///         if let Ok(mut stream) = worker.stream(id) {
///             stream.write("you have mail\n");
///         }
///     });
///     Ok(post.map_err(|refused| refused.why)?)
/// }
/// ```
pub struct Worker<'a, S> {
    pub(super) w: WorkerContext<'a>,
    pub(super) service: ServiceId,
    pub(super) of: PhantomData<fn(&mut S)>,
}

/// The connection that a callback is about: its [`Stream`], its timers and its [`Worker`].
///
/// ```
/// # use coreloop::{Conn, Service};
/// # use std::time::Duration;
/// fn start_heartbeat<S: Service>(conn: &mut Conn<S>) {
///     conn.every(Duration::from_secs(30), |_, conn, _| {
///         conn.write("PING\n");
///         Ok(())
///     });
/// }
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
/// # use coreloop::{Conn, Input, Rebalance, Result, Service};
/// # struct Echo;
/// impl Service for Echo {
///     const REBALANCE: Rebalance<Self> = Rebalance::ON;
///     // …
/// #   type Session = ();
/// #   type Event = ();
/// #   fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// #   fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// }
/// ```
///
/// A connection gets a new id when it moves, so a service that keeps ids must follow them in
/// [`on_leave`](crate::Service::on_leave) and [`on_arrive`](crate::Service::on_arrive). None is moved while it is
/// paused or linked, or has a timer or a deferred reply; nor is an outbound one, nor any in a shutdown.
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
/// # use coreloop::{Conn, Input, Result, Service, Upgrade};
/// # struct Chat;
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Member {
///     name: String,
///     #[serde(default)] // The last release had no such field.
///     is_away: bool,
/// }
///
/// impl Service for Chat {
///     type Session = Member;
///     const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;
///     // …
/// #   type Event = ();
/// #   fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Member> { Err("".into()) }
/// #   fn on_data(&mut self, _: &mut Conn<Self>, _: &mut Member, _: &mut Input) -> Result { Ok(()) }
/// }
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
