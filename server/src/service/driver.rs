//! The only ways from the engine into a service. Each restores the service's type, and contains a panic.

use super::callbacks::Service;
use super::context::{Conn, Rebalance, Worker};
use crate::conn::{CloseReason, ConnId, Flags, Input, Missing, ServiceId, Stream, send};
use crate::error::Result;
use crate::net::udp::UdpPeer;
use crate::observe::metrics::Activity;
use crate::observe::panics;
use crate::shared::messages::DrainReason;
use crate::sys::AnyBox;
use crate::worker::frames::FrameLoop;
use crate::worker::services::Sessions;
use crate::worker::state::{Arrival, Carrier, ConnEvent, Driver};
use crate::worker::state::{WorkerContext, WorkerDriver, WorkerLoop};
use crate::worker::{callback, handover};
use coreloop_config::Config;
use std::any::{TypeId, type_name};
use std::marker::PhantomData;

const ONE_TYPE: &str = "a service keeps its type";

/// Evaluates `$body` with `$id` bound to a closure that returns `$service`. For the first service
/// that closure has no size, so the timers and posts of a server with one service carry no id.
macro_rules! with_small_id {
    ($service:expr, $id:ident => $body:expr) => {
        match $service {
            0 => {
                let $id = || 0;
                $body
            }
            other => {
                let $id = move || other;
                $body
            }
        }
    };
}

pub(super) use with_small_id;

/// The one service of the user's whose type is `S`. The last of `drivers` is the built-in one.
pub(crate) fn find_service<S: Service>(
    drivers: impl Iterator<Item = &'static dyn Driver> + Clone,
) -> Result<ServiceId> {
    let of_user = drivers.clone().take(drivers.count() - 1);
    let types = of_user.map(|driver| driver.service_type());
    let mut found =
        (types.clone().zip(0..=ServiceId::MAX)).filter(|((id, _), _)| *id == TypeId::of::<S>());
    let name = type_name::<S>();
    match (found.next(), found.next()) {
        (Some((_, service)), None) => Ok(service),
        (Some(_), Some(_)) => Err(format!(
            "several services are a {name}; give each a type of its own to reach it"
        )
        .into()),
        _ => {
            let names = types.map(|(_, name)| name).collect::<Vec<_>>().join(", ");
            Err(format!("the server has no service {name}; its services are {names}").into())
        }
    }
}

/// The service `T`, as the service with the id `from` reaches it: that one itself if it is a `T`.
pub(super) fn reach<T: Service>(w: &WorkerContext, from: ServiceId) -> Result<ServiceId> {
    let services = &w.state.services;
    match services.driver(from).service_type().0 == TypeId::of::<T>() {
        true => Ok(from),
        false => find_service::<T>(services.ids().map(|id| services.driver(id))),
    }
}

/// Has the connection in a slot handed to the service `T`.
pub(crate) fn hand_over<T: Service>(
    w: &mut WorkerContext,
    index: usize,
    session: T::Session,
) -> Result {
    let to = reach::<T>(w, w.table[index].service())?;
    let put = move |w: &mut WorkerContext, index| sessions::<T>(w, to).put(index, session);
    handover::request(w, index, to, Box::new(put))
}

#[inline(always)]
pub(super) fn sessions<'a, S: Service>(
    w: &'a mut WorkerContext,
    id: ServiceId,
) -> &'a mut Sessions<S::Session> {
    w.state.services.sessions(id)
}

/// Lends `f` a service beside the rest of the worker. `f` must not unwind, or the service is lost.
#[inline(always)]
pub(crate) fn borrow_service<S: Service, R>(
    w: &mut WorkerContext,
    id: ServiceId,
    f: impl FnOnce(&mut S, &mut Worker<S>) -> R,
) -> Result<R, Missing> {
    let mut service = w.state.services.take(id)?;
    let result = f(
        service.downcast_mut().expect(ONE_TYPE),
        &mut Worker::new(w, id),
    );
    w.state.services.put(id, service);
    Ok(result)
}

/// Runs `f` on a service, and notes a panic for [`callback::end`].
#[inline(always)]
pub(super) fn call_nested<S: Service, R>(
    w: &mut WorkerContext,
    id: ServiceId,
    f: impl FnOnce(&mut S, &mut Worker<S>) -> R,
) -> Result<R, Missing> {
    borrow_service(
        w,
        id,
        #[inline(always)]
        |service, worker| {
            panics::catch(|| f(service, worker)).map_err(|panic| {
                callback::note_panic(&mut worker.w, id, None, panic);
                Missing::Panicked
            })
        },
    )?
}

/// Runs a callback that belongs to no connection. `None` if it panicked.
#[inline(always)]
pub(super) fn call<S: Service, R>(
    w: &mut WorkerContext,
    id: ServiceId,
    activity: Activity,
    f: impl FnOnce(&mut S, &mut Worker<S>) -> R,
) -> Option<R> {
    callback::begin(w.state, activity, None);
    call_nested(w, id, f).ok()
}

/// Like [`call`], for a closure that the loop runs directly.
#[inline(always)]
pub(super) fn run<S: Service, R>(
    driver: &mut WorkerDriver,
    lp: &mut WorkerLoop,
    id: ServiceId,
    activity: Activity,
    f: impl FnOnce(&mut S, &mut Worker<S>) -> R,
) -> Option<R> {
    let w = &mut driver.context(lp);
    let result = call(w, id, activity, f);
    callback::end(w);
    result
}

#[inline(always)]
pub(super) fn deliver_event<S: Service>(
    driver: &mut WorkerDriver,
    lp: &mut WorkerLoop,
    id: ServiceId,
    event: S::Event,
) {
    run(
        driver,
        lp,
        id,
        Activity::Event,
        |service: &mut S, worker| service.on_event(worker, event),
    );
}

/// Runs `f` on a connection of the service `id` and on its session, from inside another callback.
pub(super) fn with_session<S: Service, R>(
    w: &mut WorkerContext,
    id: ServiceId,
    conn: ConnId,
    f: impl FnOnce(&mut Conn<S>, &mut S::Session) -> R,
) -> Result<R, Missing> {
    let index = w.table.locate(conn)?;
    let absent = match &w.table[index] {
        conn if conn.service() != id => return Err(Missing::OtherService),
        conn if conn.is_served() => Missing::Busy,
        _ => Missing::Gone,
    };
    let mut session = sessions::<S>(w, id).take(index).ok_or(absent)?;
    let result = enter(w, index, |conn| f(conn, &mut session));
    sessions::<S>(w, id).put(index, session);
    result
}

/// Runs `f` on a connection. If it panics, what it wrote is taken back and the connection closes.
#[inline(always)]
pub(super) fn enter<S, R>(
    w: &mut WorkerContext,
    index: usize,
    f: impl FnOnce(&mut Conn<S>) -> R,
) -> Result<R, Missing> {
    let mut conn = Conn {
        committed: w.table[index].queued(),
        stream: Stream::new(w.table, index, w.lp.now()),
        lp: w.lp,
        state: w.state,
        of: PhantomData,
    };
    let result = panics::catch(|| f(&mut conn));
    let committed = conn.committed;
    result.map_err(|panic| {
        let (conn, _) = w.table.mark_dirty(index);
        send::take_back(conn, committed);
        conn.close_for(CloseReason::Panicked);
        let (service, id) = (conn.service(), conn.id());
        callback::note_panic(w, service, Some(id), panic);
        Missing::Panicked
    })
}

/// Runs one of a connection's callbacks, unless the service is done with that connection.
#[inline(always)]
pub(super) fn call_conn<S: Service>(
    w: &mut WorkerContext,
    index: usize,
    activity: Activity,
    f: impl FnOnce(&mut S, &mut Conn<S>, &mut S::Session) -> Result,
) {
    let service = w.table[index].service();
    if w.table[index].is_served()
        && let Some(mut session) = sessions::<S>(w, service).take(index)
    {
        call_without_session(w, index, activity, |service, conn| {
            f(service, conn, &mut session)
        });
        sessions::<S>(w, service).put(index, session);
    }
}

/// An error from `f` closes the connection.
#[inline(always)]
fn call_without_session<S: Service, R>(
    w: &mut WorkerContext,
    index: usize,
    activity: Activity,
    f: impl FnOnce(&mut S, &mut Conn<S>) -> Result<R>,
) -> Option<R> {
    let (id, service) = (w.table[index].id(), w.table[index].service());
    callback::begin(w.state, activity, Some(id));
    let result = borrow_service(w, service, |service: &mut S, worker| {
        enter(&mut worker.w, index, |conn| f(service, conn))
    });
    let close = |error| {
        w.table
            .mark_dirty(index)
            .0
            .close_for(CloseReason::from_error(error))
    };
    result.ok()?.ok()?.map_err(close).ok()
}

/// The [`Carrier`] of a service whose sessions can change threads.
pub(super) fn carry<S: Service<Session: Send>>(
    w: &mut WorkerContext,
    id: ServiceId,
    old: ConnId,
) -> Arrival {
    let session = sessions::<S>(w, id).take(old.index());
    let mut session = session.expect("an open connection has a session");
    let left = call(w, id, Activity::Move, |service: &mut S, worker| {
        service.on_leave(worker, old, &mut session)
    });
    Box::new(move |w, index| {
        sessions::<S>(w, id).put(index, session);
        call_conn(
            w,
            index,
            Activity::Move,
            |service: &mut S, conn, session| service.on_arrive(conn, session, old),
        );
        // This waits until now, so that `on_close` gets an id that the service has heard of.
        if left.is_none() {
            w.table.mark_dirty(index).0.close_for(CloseReason::Panicked);
        }
    })
}

impl<S: Service<Session: Send>> Rebalance<S> {
    /// A worker that is over 70% busy hands connections to one that is 30 points less so.
    pub const ON: Self = Self {
        carrier: Some(carry::<S>),
        of: PhantomData,
    };
}

/// The driver of a service with callbacks.
pub(super) struct CallbackDriver<S>(PhantomData<fn(&mut S)>);

impl<S: Service> CallbackDriver<S> {
    pub(super) const SHARED: &'static dyn Driver = &Self(PhantomData);
}

impl<S: Service> Driver for CallbackDriver<S> {
    fn service_type(&self) -> (TypeId, &'static str) {
        (TypeId::of::<S>(), type_name::<S>())
    }

    fn new_sessions(&self) -> AnyBox {
        AnyBox::new(Sessions::<S::Session>::new())
    }

    fn rebalancing(&self) -> Option<Carrier> {
        S::REBALANCE.carrier
    }

    #[cfg(feature = "upgrade")]
    fn upgrade(&self) -> crate::worker::state::UpgradeHooks {
        S::UPGRADE.hooks
    }

    fn alpn(&self) -> &'static [&'static str] {
        S::ALPN
    }

    fn on_conn_event(&self, w: &mut WorkerContext, index: usize, event: ConnEvent) {
        let service = w.table[index].service();
        match event {
            ConnEvent::Established if !sessions::<S>(w, service).contains(index) => {
                if let Some(session) = call_without_session(w, index, Activity::Open, S::on_open) {
                    sessions::<S>(w, service).put(index, session);
                }
            }
            ConnEvent::Established => call_conn(w, index, Activity::Ready, S::on_ready),
            ConnEvent::Writable => call_conn(w, index, Activity::Writable, S::on_writable),
            ConnEvent::Drain => call_conn(w, index, Activity::Drain, S::on_drain),
        }
    }

    fn on_data(&self, w: &mut WorkerContext, index: usize, frames: &mut FrameLoop) -> bool {
        let mut is_interrupted = false;
        call_conn(
            w,
            index,
            Activity::Data,
            |service: &mut S, conn, session| {
                // A copy stays in registers. After an error or a panic, no more input is delivered.
                let mut local = *frames;
                loop {
                    let mut input = local.input();
                    let shown = input.peek().len();
                    service.on_data(conn, session, &mut input)?;
                    let taken = shown.saturating_sub(input.peek().len());
                    if input.wants_call() {
                        conn.stream.request_on_data();
                    }

                    let (table, _) = conn.stream.slot();
                    let (queued, is_routine) = callback::after_frame(conn.state, table, index);
                    conn.committed = queued;
                    let has_more = local.advance(taken);
                    if has_more && is_routine {
                        continue;
                    }
                    // A service may pass a frame on, and take it only when the answer is back.
                    let frame = if taken == 0 { shown } else { taken };
                    let delivers =
                        is_routine || callback::end_frame(conn.state, table, index, frame);
                    if taken == 0 && delivers {
                        local.await_more(input.search(), table[index].has(Flags::WANTS_ON_DATA))?;
                    }
                    if !(has_more && delivers) || table.has_follow_up() {
                        (*frames, is_interrupted) = (local, has_more);
                        return Ok(());
                    }
                }
            },
        );
        is_interrupted
    }

    fn on_eof(&self, w: &mut WorkerContext, index: usize, rest: &mut Input) {
        call_conn(w, index, Activity::Eof, |service: &mut S, conn, session| {
            service.on_eof(conn, session, rest)
        });
    }

    fn on_close(&self, w: &mut WorkerContext, id: ServiceId, conn: ConnId, why: CloseReason) {
        if let Some(session) = sessions::<S>(w, id).take(conn.index()) {
            call(w, id, Activity::Close, |service: &mut S, worker| {
                service.on_close(worker, conn, session, why)
            });
        }
    }

    fn on_datagram(
        &self,
        w: &mut WorkerContext,
        id: ServiceId,
        from: UdpPeer,
        datagram: &[u8],
    ) -> Result {
        let on_datagram =
            |service: &mut S, worker: &mut Worker<S>| service.on_datagram(worker, from, datagram);
        call(w, id, Activity::Datagram, on_datagram).unwrap_or(Ok(()))
    }

    fn on_reload(&self, w: &mut WorkerContext, id: ServiceId, config: &Config) -> Result {
        let on_reload = |service: &mut S, worker: &mut Worker<S>| service.on_reload(worker, config);
        call(w, id, Activity::Reload, on_reload).unwrap_or_else(|| Err("on_reload panicked".into()))
    }

    fn on_drain_start(&self, w: &mut WorkerContext, id: ServiceId, why: DrainReason) {
        call(w, id, Activity::DrainStart, |service: &mut S, worker| {
            service.on_drain_start(worker, why)
        });
    }

    fn on_panic(&self, w: &mut WorkerContext, id: ServiceId, message: &str) -> Result {
        let verdict = borrow_service(w, id, |service: &mut S, worker| {
            panics::catch(|| service.on_panic(worker, message))
        });
        verdict.map_or(Ok(()), |verdict| {
            verdict.unwrap_or_else(|again| Err(again.into_error()))
        })
    }

    fn on_stop(&self, w: &mut WorkerContext, id: ServiceId, service: AnyBox) -> Result {
        let service: S = service.downcast().expect(ONE_TYPE);
        let stopped = panics::catch(|| service.on_stop(&mut Worker::new(w, id)));
        stopped.unwrap_or_else(|panic| Err(panic.into_error()))
    }
}
