//! New settings for a running server: whole, or not at all.

use crate::conn::ListenerConfig;
use crate::error::{Error, WithSources};
use crate::observe::log::LogLayer;
use crate::shared::messages::{Command, NewSettings, Proposal, Report};
use crate::shared::resources::Resources;
use crate::shared::state::ServerShared;
use crate::sys::Mutex;
use coreloop_config::{Config, Listen};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, MutexGuard, Weak, mpsc};
use std::time::Duration;
use tracing::{error, info, warn};

/// How long a worker gets to reach the reload in its mailbox.
const WORKER_TIMEOUT: Duration = Duration::from_secs(10);

/// A reload blocks, so it is done on the thread that asks for it, or on one of its own.
pub(crate) struct Reloader {
    /// The listeners that are bound, which the settings may no longer name. This lock is held for
    /// a whole reload.
    listeners: Mutex<Vec<Listen>>,
    /// A thread is about to load the file, so one more signal needs no other.
    is_queued: AtomicBool,
    shared: Weak<ServerShared>,
    resources: Resources,
    log: Option<LogLayer>,
}

impl Reloader {
    pub(super) fn new(
        shared: &Arc<ServerShared>,
        resources: Resources,
        log: Option<LogLayer>,
    ) -> Self {
        Self {
            listeners: Mutex::new(shared.config.listen.clone()),
            is_queued: false.into(),
            shared: Arc::downgrade(shared),
            resources,
            log,
        }
    }

    /// Returns the work of reading the file again, for another thread, unless one is about to do that.
    pub(super) fn queue(self: &Arc<Self>) -> Option<impl FnOnce() + Send + use<>> {
        let this = self.clone();
        (!self.is_queued.swap(true, SeqCst)).then_some(move || {
            let mut listeners = this.lock();
            this.is_queued.store(false, SeqCst);
            if let Some(status) = this.shared.upgrade().map(|shared| shared.status.clone()) {
                let result = this.attempt(&mut listeners, status.config().reload(), || ());
                result.unwrap_or_else(log_failure);
                status.report(Report::ReloadEnded);
            }
        })
    }

    /// For work from [`queue`](Self::queue) that got no thread.
    pub(super) fn cancel(&self, error: Error) {
        self.is_queued.store(false, SeqCst);
        log_failure(error);
    }

    /// A test server runs its workers in `let_workers_run`, since they have no threads.
    pub(crate) fn replace(&self, new: Config, let_workers_run: impl FnMut()) -> Result<(), Error> {
        self.attempt(
            &mut self.lock(),
            new.validate().map(|()| new),
            let_workers_run,
        )
    }

    /// Applies the settings unless they failed to load, and counts the outcome.
    fn attempt(
        &self,
        bound: &mut Vec<Listen>,
        new: Result<Config, coreloop_config::Error>,
        let_workers_run: impl FnMut(),
    ) -> Result<(), Error> {
        let shared = self.shared.upgrade();
        let shared = shared.ok_or_else(|| refusal("the server has stopped"))?;
        let result = (new.map_err(Error::from))
            .and_then(|new| self.apply(&shared, bound, new, let_workers_run));
        shared.status.metrics().reloads().count(result.is_ok());
        result.inspect(|()| info!("reloaded"))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Listen>> {
        self.listeners.lock()
    }

    fn apply(
        &self,
        shared: &ServerShared,
        bound: &mut Vec<Listen>,
        new: Config,
        mut let_workers_run: impl FnMut(),
    ) -> Result<(), Error> {
        // All that can fail comes first.
        let (mut in_force, config) = (new.clone(), Arc::new(new));
        in_force.listen = updated_listeners(bound, &config.listen);
        (bound.iter().zip(&in_force.listen))
            .try_for_each(|(old, new)| check_protection(old, new))?;
        let listeners = ListenerConfig::all(&in_force)?;
        let switch_log = self.log.as_ref().map(|log| log.prepare(&config.log));
        let switch_log = switch_log.transpose()?;
        ask_first_worker(shared, config.clone(), &mut let_workers_run)?;

        shared.status.set_config(config.clone());
        let priorities = in_force.listen.iter().map(|listener| listener.priority);
        (shared.status).report(Report::SettingsChanged(priorities.collect()));
        shared.set_limits(&in_force, self.resources);
        let (done, all_done) = mpsc::channel();
        for worker in 0..shared.workers() {
            let new = NewSettings {
                config: config.clone(),
                listeners: listeners.clone(),
                _done: done.clone(),
            };
            shared.command(worker, Command::ApplySettings(new.into()));
        }
        drop(done);
        let_workers_run();
        let _ = all_done.recv_timeout(WORKER_TIMEOUT); // A worker that is stuck follows when it can.
        switch_log.into_iter().for_each(|switch| switch());

        for warning in config.warnings() {
            warn!("{warning}");
        }
        for key in keys_that_need_a_restart(&shared.config, &config) {
            warn!(
                key,
                "this setting has changed, but needs an upgrade or a restart"
            );
        }
        *bound = in_force.listen;
        Ok(())
    }
}

fn log_failure(error: Error) {
    error!(%error, "cannot reload; nothing has changed");
}

/// Asks the services on worker 0 whether they accept the settings. If that worker does not get to
/// the question in time, the reload fails, and the question is withdrawn.
fn ask_first_worker(
    shared: &ServerShared,
    config: Arc<Config>,
    let_workers_run: impl FnOnce(),
) -> Result<(), Error> {
    let (is_claimed, (answer, answered)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
    let proposal = Proposal {
        config,
        is_claimed: is_claimed.clone(),
        answer,
    };
    shared.command(0, Command::ProposeSettings(proposal.into()));
    let_workers_run();
    let has_begun = || is_claimed.swap(true, SeqCst);
    (answered.recv_timeout(WORKER_TIMEOUT).ok())
        .or_else(|| has_begun().then(|| answered.recv().ok())?)
        .ok_or_else(|| refusal("worker-0 does not answer"))?
        .map_err(|cause| {
            Error::cannot("reload the service")(io::Error::other(WithSources(&*cause).to_string()))
        })
}

fn refusal(why: &str) -> Error {
    Error::cannot("reload")(io::Error::other(why))
}

/// Refuses to take a listener's protection away. A file that is read while it is being written
/// lacks keys, and that must not open a port to everybody.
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
        let mut listener = new.iter().filter(is_same).nth(rank).unwrap_or(own).clone();
        (listener.name, listener.mode) = (own.name.clone(), own.mode);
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
