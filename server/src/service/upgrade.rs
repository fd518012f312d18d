//! How a service keeps its connections and its state through an upgrade.

use super::callbacks::Service;
use super::context::{Upgrade, Worker};
use super::driver::{call, call_conn, sessions};
use crate::conn::{CloseReason, ConnId, ServiceId};
use crate::error::Result;
use crate::observe::metrics::Activity;
use crate::observe::panics;
use crate::saved::records;
use crate::worker::state::{LeftBehind, SessionHooks, StateHooks, UpgradeHooks, WorkerContext};
use crate::worker::upgrade::outlet::ItemWriter;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::marker::PhantomData;

/// A service whose own state goes to the new process of an upgrade. Set its
/// [`UPGRADE`](Service::UPGRADE) to [`Upgrade::ALL`] or [`Upgrade::STATE`] as well. This needs the
/// cargo feature `upgrade`.
///
/// The state is a series of items, so that the new process can spread them over any number of workers.
///
/// ```
/// # use doctest::*;
/// # use std::collections::HashMap;
/// /// Each worker has the scores of the names that `Worker::shard` gives it.
/// #[derive(Default)]
/// struct Scores(HashMap<String, u64>);
///
/// impl Service for Scores {
///     const UPGRADE: Upgrade<Self> = Upgrade::ALL;
///     // …
/// #   type Session = ();
/// #   type Event = ();
/// #   fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// #   fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// }
///
/// impl Persist for Scores {
///     type Item<'a> = (&'a str, u64);
///
///     fn save(&mut self, _: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
///         self.0.iter().try_for_each(|(name, &score)| saver.save(&(name, score)))
///     }
///
///     fn owner(worker: &Worker<Self>, &(name, _): &(&str, u64)) -> usize {
///         worker.shard(name)
///     }
///
///     fn restore(&mut self, _: &mut Worker<Self>, (name, score): (&str, u64)) -> Result {
///         self.0.insert(name.into(), score);
///         Ok(())
///     }
/// }
///
/// let server = TestServer::new("threads = 1".parse()?, |_| Ok(Scores::default()))?;
/// server.with(0, |scores, _| scores.0.insert("ann".into(), 7));
/// server.upgrade("threads = 4".parse()?, |_| Ok(Scores::default()))?;
/// let owner = server.with(0, |_, worker| worker.shard("ann"));
/// assert_eq!(server.with(owner, |scores, _| scores.0["ann"]), 7);
/// # Result::<()>::Ok(())
/// ```
#[allow(unused_variables)]
pub trait Persist: Service {
    /// A part of the state, which may borrow from the service or from the bytes that it is read from.
    /// The two processes may be different builds, so give a field that you add a `#[serde(default)]`.
    type Item<'a>: Serialize + Deserialize<'a>;

    /// Saves this worker's state, and flushes and closes the files that the new process will open.
    /// That process builds the service only when this has returned on all workers.
    ///
    /// Keep the state, since the upgrade may still fail. If it succeeds, the service is dropped,
    /// and gets no further callback, not even `on_stop`. An `Err` calls the upgrade off.
    fn save(&mut self, worker: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result;

    /// The worker of the new process that gets an item. By default that is the one which gets the
    /// connections of the worker that saved it.
    fn owner(worker: &Worker<Self>, item: &Self::Item<'_>) -> usize {
        worker.index()
    }

    /// Takes an item in the new process. An `Err` calls the upgrade off.
    ///
    /// The old process may yet go on, so change nothing outside of this one. Timers and posts wait
    /// until the upgrade has succeeded. A saved [`ConnId`] has its new value already, and finds its
    /// connection from [`on_arrive`](Service::on_arrive) on.
    fn restore(&mut self, worker: &mut Worker<Self>, item: Self::Item<'_>) -> Result;

    /// The upgrade has failed after [`save`](Self::save) was called, and the new process has ended.
    /// Open the files again. An `Err` stops the server.
    fn resume(&mut self, worker: &mut Worker<Self>) -> Result {
        Ok(())
    }
}

/// Takes the items of a service's state, in [`Persist::save`]. This needs the cargo feature `upgrade`.
///
/// ```
/// # use doctest::*;
/// # struct Queue(Vec<u64>);
/// # impl Service for Queue {
/// #     const UPGRADE: Upgrade<Self> = Upgrade::STATE;
/// #     type Session = ();
/// #     type Event = ();
/// #     fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
/// #     fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
/// # }
/// impl Persist for Queue {
///     type Item<'a> = u64;
///
///     fn save(&mut self, _: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
///         self.0.iter().try_for_each(|job| saver.save(job))
///     }
///
///     fn restore(&mut self, _: &mut Worker<Self>, job: u64) -> Result {
///         self.0.push(job);
///         Ok(())
///     }
/// }
///
/// let server = TestServer::new(Config::default(), |_| Ok(Queue(vec![1, 2])))?;
/// server.upgrade(Config::default(), |_| Ok(Queue(vec![])))?;
/// assert_eq!(server.with(0, |queue, _| queue.0.clone()), [1, 2]);
/// # Result::<()>::Ok(())
/// ```
pub struct Saver<'a, 'b, S> {
    items: &'a mut ItemWriter<'b>,
    of: PhantomData<fn(&mut S)>,
}

impl<S: Persist> Saver<'_, '_, S> {
    /// Sends an item to the new process. After an error the upgrade is called off.
    pub fn save(&mut self, item: &S::Item<'_>) -> Result {
        self.items.push(item)
    }
}

impl<S> fmt::Debug for Saver<'_, '_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Saver").finish_non_exhaustive()
    }
}

impl<S: Service<Session: Serialize + DeserializeOwned>> Upgrade<S> {
    /// The connections go on in the new process, each with its session.
    pub const CONNECTIONS: Self = Self::new(UpgradeHooks {
        sessions: Some(&SessionHooks {
            save: save_session::<S>,
            restore: restore_session::<S>,
            arrive: arrive::<S>,
            left_behind: left_behind::<S>,
        }),
        state: None,
    });
}

impl<S: Persist> Upgrade<S> {
    /// The service's state goes to the new process. Its connections are closed once their output is sent.
    pub const STATE: Self = Self::new(UpgradeHooks {
        sessions: None,
        state: Some(&StateHooks {
            save: save_state::<S>,
            restore: restore_item::<S>,
            resume: resume::<S>,
        }),
    });
}

impl<S: Persist<Session: Serialize + DeserializeOwned>> Upgrade<S> {
    /// Both the connections and the state go to the new process.
    pub const ALL: Self = Self::new(UpgradeHooks {
        sessions: Self::CONNECTIONS.hooks.sessions,
        state: Self::STATE.hooks.state,
    });
}

fn save_session<S: Service<Session: Serialize>>(
    w: &mut WorkerContext,
    id: ServiceId,
    index: usize,
) -> Result<Option<Vec<u8>>> {
    let Some(session) = sessions::<S>(w, id).take(index) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    let saved = panics::catch(|| records::encode(&session, &mut bytes));
    sessions::<S>(w, id).put(index, session);
    saved.unwrap_or_else(|panic| Err(panic.into_error()))?;
    Ok(Some(bytes))
}

fn restore_session<S: Service<Session: DeserializeOwned>>(
    w: &mut WorkerContext,
    id: ServiceId,
    index: usize,
    bytes: &[u8],
) -> Result {
    sessions::<S>(w, id).put(index, records::decode(bytes)?);
    Ok(())
}

fn arrive<S: Service>(w: &mut WorkerContext, index: usize) {
    call_conn(
        w,
        index,
        Activity::Move,
        |service: &mut S, conn, session| {
            let id = conn.stream.id();
            service.on_arrive(conn, session, id)
        },
    );
}

fn left_behind<S: Service<Session: DeserializeOwned>>(
    id: ServiceId,
    conn: ConnId,
    bytes: &[u8],
) -> Result<LeftBehind> {
    let session = records::decode(bytes)?;
    Ok(Box::new(move |w| {
        call(w, id, Activity::Close, |service: &mut S, worker| {
            service.on_close(worker, conn, session, CloseReason::LeftBehind)
        });
    }))
}

fn save_state<S: Persist>(w: &mut WorkerContext, id: ServiceId, items: &mut ItemWriter) -> Result {
    let of = PhantomData;
    call_hook(w, id, |service: &mut S, worker| {
        service.save(worker, &mut Saver { items, of })
    })
}

fn restore_item<S: Persist>(
    w: &mut WorkerContext,
    id: ServiceId,
    bytes: &[u8],
    may_go_on: bool,
) -> Result<Option<usize>> {
    let item: S::Item<'_> = records::decode(bytes)?;
    let (own, count) = (w.state.index, w.state.shared.workers());
    call_hook(w, id, |service: &mut S, worker| {
        match may_go_on
            .then(|| S::owner(worker, &item))
            .filter(|&owner| owner != own)
        {
            Some(owner) if owner >= count => Err(format!("there is no worker-{owner}").into()),
            Some(owner) => Ok(Some(owner)),
            None => service.restore(worker, item).map(|()| None),
        }
    })
}

fn resume<S: Persist>(w: &mut WorkerContext, id: ServiceId) -> Result {
    call_hook(w, id, S::resume)
}

fn call_hook<S: Service, R>(
    w: &mut WorkerContext,
    id: ServiceId,
    f: impl FnOnce(&mut S, &mut Worker<S>) -> Result<R>,
) -> Result<R> {
    call(w, id, Activity::Upgrade, f).unwrap_or_else(|| Err("the callback panicked".into()))
}
