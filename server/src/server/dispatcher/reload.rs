//! New settings for a running server: whole, or not at all.

use super::{Dispatcher, Stage};
use crate::error::Error;
use crate::listen::ListenerConfig;
use crate::observe::log::LogLayer;
use crate::shared::resources::Resources;
use crate::worker::{ServerShared, Service};
use coreloop_config::{Config, Listen};
use coreloop_loop::Handle;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::time::Duration;
use tracing::{error, info, warn};

/// How long a worker gets to reach the reload in its mailbox.
const PATIENCE: Duration = Duration::from_secs(10);

/// Its work blocks, so it is done on the thread that asks, or on one of its own.
pub(crate) struct Reloader<S: Service> {
    /// The last that were accepted. The lock is held for a whole reload.
    config: Mutex<Config>,
    /// Those that are bound, which the settings may no longer name.
    listeners: Mutex<Vec<Listen>>,
    /// A thread is about to load the file, so one more signal needs none.
    is_queued: AtomicBool,
    crew: Weak<ServerShared<S>>,
    dispatcher: Handle<Dispatcher<S>>,
    resources: Resources,
    log: Option<LogLayer>,
}

impl<S: Service> Dispatcher<S> {
    pub(super) fn reload(&mut self) {
        let (reloader, is_serving) = (
            self.reloader.clone(),
            matches!(self.stage, Stage::Serving | Stage::Starting { .. }),
        );
        if !is_serving || reloader.is_queued.swap(true, SeqCst) {
            return;
        }
        self.announce_reload();
        let started = self.delegate("reload", move || {
            let mut config = reloader.lock();
            reloader.is_queued.store(false, SeqCst);
            let result = config
                .reload()
                .map_err(Error::from)
                .and_then(|new| reloader.apply(&mut config, new));
            result.unwrap_or_else(|error| error!(%error, "cannot reload; nothing has changed"));
            let _ = reloader
                .dispatcher
                .post(|dispatcher, _| dispatcher.announce_reloaded());
        });
        if let Err(error) = started {
            self.reloader.is_queued.store(false, SeqCst);
            error!(%error, "cannot reload; nothing has changed");
            self.announce_reloaded();
        }
    }
}

impl<S: Service> Reloader<S> {
    pub(super) fn new(
        crew: &Arc<ServerShared<S>>,
        dispatcher: Handle<Dispatcher<S>>,
        resources: Resources,
        log: Option<LogLayer>,
    ) -> Self {
        Self {
            config: Mutex::new(crew.config.clone()),
            listeners: Mutex::new(crew.config.listen.clone()),
            is_queued: false.into(),
            crew: Arc::downgrade(crew),
            dispatcher,
            resources,
            log,
        }
    }

    pub(crate) fn replace(&self, new: Config) -> Result<(), Error> {
        new.validate()?;
        self.apply(&mut self.lock(), new)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Config> {
        self.config.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn apply(&self, present: &mut Config, new: Config) -> Result<(), Error> {
        let crew = self
            .crew
            .upgrade()
            .ok_or_else(|| refusal("the server has stopped"))?;
        let mut in_force = self
            .listeners
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let listeners = updated_listeners(&in_force, &new.listen);
        in_force
            .iter()
            .zip(&listeners)
            .try_for_each(|(old, new)| check_protection(old, new))?;
        let entrances = ListenerConfig::all(&listeners)?;
        let switch_log = self
            .log
            .as_ref()
            .map(|log| log.prepare(&new.log))
            .transpose()?;
        let shared = Arc::new(new.clone());
        ask_first_worker(&crew, shared.clone())?;

        crew.set_limits(&new.limits, self.resources);
        let (done, all_done) = mpsc::channel::<()>();
        for (index, worker) in crew.workers.iter().enumerate() {
            let (config, entrances, done) = (shared.clone(), entrances.clone(), done.clone());
            let _ = worker.post(move |host, lp| {
                host.change_rules(lp, &config, entrances);
                if index > 0 && let Err(error) = host.tell_service(lp, &config) {
                    error!(%error, "on_reload failed here, though worker-0 had accepted the settings");
                }
                drop(done);
            });
        }
        let timeouts = new.timeouts;
        let _ = self.dispatcher.post(move |dispatcher, lp| {
            dispatcher.timeouts = timeouts;
            dispatcher.watch_unwatched(lp);
        });
        drop(done);
        let _ = all_done.recv_timeout(PATIENCE); // One that is stuck follows when it can.
        switch_log.into_iter().for_each(|switch| switch());
        new.warnings().iter().for_each(|warning| warn!("{warning}"));
        for key in keys_that_need_a_restart(&crew.config, &new) {
            warn!(
                key,
                "this setting has changed, but needs an upgrade or a restart"
            );
        }
        (*present, *in_force) = (new, listeners);
        info!("reloaded");
        Ok(())
    }
}

/// Its service may refuse. If it is too late to be asked, it never is.
fn ask_first_worker<S: Service>(crew: &ServerShared<S>, config: Arc<Config>) -> Result<(), Error> {
    let (claim, (answer, answered)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let claimed = claim.clone();
    let _ = crew.workers[0].post(move |host, lp| {
        if !claimed.swap(true, SeqCst) {
            let _ = answer.send(host.tell_service(lp, &config));
        }
    });
    let answer = answered
        .recv_timeout(PATIENCE)
        .ok()
        .or_else(|| claim.swap(true, SeqCst).then(|| answered.recv().ok())?);
    answer
        .ok_or_else(|| refusal("worker-0 does not answer"))?
        .map_err(|cause| Error::cannot("reload the service")(io::Error::other(cause)))
}

fn refusal(why: &str) -> Error {
    Error::cannot("reload")(io::Error::other(why))
}

/// A file that is read while it is being written lacks keys, and that must not open a port to all.
fn check_protection(old: &Listen, new: &Listen) -> Result<(), Error> {
    let guards = |listener: &Listen| {
        let tls = listener.tls.as_ref();
        [
            ("tls", tls.is_some()),
            (
                "tls.client_ca",
                tls.is_some_and(|tls| tls.client_ca.is_some()),
            ),
            ("proxy_protocol", listener.proxy_protocol),
        ]
    };
    let mut pairs = guards(old).into_iter().zip(guards(new));
    match pairs.find(|&((_, had), (_, has))| had && !has) {
        Some(((key, _), _)) => Err(refusal(&format!(
            "{} would lose {key}, which only an upgrade or a restart may take away",
            old.address
        ))),
        None => Ok(()),
    }
}

/// The listeners that are bound, each with what the new settings say, if they have its address.
fn updated_listeners(bound: &[Listen], new: &[Listen]) -> Vec<Listen> {
    let updated = |(index, own): (usize, &Listen)| {
        let is_same = |other: &&Listen| other.address == own.address;
        let rank = bound[..index].iter().filter(is_same).count(); // Port 0 may be listed often.
        let latest = new.iter().filter(is_same).nth(rank).unwrap_or(own);
        let mut listener = own.clone();
        (listener.tls, listener.proxy_protocol) = (latest.tls.clone(), latest.proxy_protocol);
        listener
    };
    bound.iter().enumerate().map(updated).collect()
}

fn keys_that_need_a_restart(old: &Config, new: &Config) -> impl Iterator<Item = &'static str> {
    let sockets = |config: &Config| {
        config
            .listen
            .iter()
            .map(|one| (one.name.clone(), one.address.clone(), one.mode))
            .collect::<Vec<_>>()
    };
    let keys = [
        ("threads", old.threads != new.threads),
        ("pin", old.pin != new.pin),
        ("dispatch", old.dispatch != new.dispatch),
        ("listen", sockets(old) != sockets(new)),
        ("log.format", old.log.format != new.log.format),
        ("log.max_delay", old.log.max_delay != new.log.max_delay),
        ("log.overflow", old.log.overflow != new.log.overflow),
        ("admin.address", old.admin != new.admin),
    ];
    keys.into_iter()
        .filter_map(|(key, has_changed)| has_changed.then_some(key))
}
