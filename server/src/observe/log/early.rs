//! The log between loading the settings and starting the server.
//!
//! The global subscriber can be set only once, and the program may still want to set its own. So
//! the early log is the default of one thread only: the thread that loaded the settings.

use super::filter::Filter;
use super::layer::LogLayer;
use crate::sys;
use coreloop_config::{Config, Log};
use std::cell::RefCell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use tracing::dispatcher::{self, DefaultGuard, Dispatch};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Event, Metadata, Subscriber};
use tracing_core::span::Current;
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Layered, SubscriberExt};

// Loading the settings is often a program's first call, and their crate cannot call this one.
sys::run_before_main!(|| coreloop_config::set_load_hook(begin_early_log));

/// Set once a server has started. Settings that are loaded later begin no early log.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static GUARD: RefCell<Option<DefaultGuard>> = const { RefCell::new(None) };
}

fn begin_early_log(config: &Config) {
    leave_this_thread();
    if !HAS_ENDED.load(Relaxed) && dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
        let guard = tracing::subscriber::set_default(EarlyLog {
            settings: config.log.clone(),
            filter: Filter::new(&config.log),
            log: OnceLock::new(),
            global: OnceLock::new(),
        });
        GUARD.set(Some(guard));
    }
}

/// Flushes and closes this thread's early log, if it has one.
pub(crate) fn end_early_log() {
    HAS_ENDED.store(true, Relaxed);
    leave_this_thread();
}

/// The guard must stay while `tracing` is calling this thread's default, and while another default
/// lies on top of it. In both cases `get_default` shows some other subscriber.
fn leave_this_thread() {
    if dispatcher::get_default(Dispatch::is::<EarlyLog>) {
        drop(GUARD.try_with(RefCell::take));
    }
}

/// A thread's default hides the global subscriber. So once there is one, all calls go to that.
struct EarlyLog {
    settings: Log,
    filter: Filter,
    /// Opened by the first line, so that a program that logs nothing gets no file and no thread.
    log: OnceLock<Option<Layered<LogLayer, Registry>>>,
    global: OnceLock<Dispatch>,
}

impl EarlyLog {
    /// `tracing` shows the global subscriber only to a thread that has no default of its own.
    fn find_global(&self) -> Option<&Dispatch> {
        if self.global.get().is_none()
            && let Ok(asking) = thread::Builder::new().spawn(Dispatch::default)
            && let Ok(global) = asking.join()
            && !global.is::<NoSubscriber>()
        {
            let _ = self.global.set(global);
        }
        self.global.get()
    }

    /// Spans are off, since the next subscriber would panic at a parent that it does not know.
    fn allows(&self, site: &Metadata) -> bool {
        !site.is_span() && self.filter.allows(*site.level(), site.target())
    }

    /// Falls back to standard error. `run` reports why the file cannot be opened.
    fn open(&self) -> Option<Layered<LogLayer, Registry>> {
        let mut to_stderr = self.settings.clone();
        to_stderr.file = None;
        let layer = LogLayer::new(&self.settings).or_else(|_| LogLayer::new(&to_stderr));
        Some(tracing_subscriber::registry().with(layer.ok()?))
    }
}

impl Subscriber for EarlyLog {
    /// `tracing` asks every subscriber for this when a new one is made. That is the moment to make
    /// way, if the program makes its subscriber on this thread.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        leave_this_thread();
        Some(self.filter.most_verbose())
    }

    /// If the global subscriber answers otherwise, `tracing` calls `enabled` for each line.
    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        if self.allows(site) {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, site: &Metadata) -> bool {
        self.find_global()
            .map_or_else(|| self.allows(site), |global| global.enabled(site))
    }

    fn event(&self, event: &Event) {
        if let Some(global) = self.find_global() {
            global.event(event);
        } else if let Some(log) = self.log.get_or_init(|| self.open()) {
            log.event(event);
        }
    }

    fn new_span(&self, span: &Attributes) -> Id {
        self.find_global()
            .map_or(Id::from_u64(u64::MAX), |global| global.new_span(span))
    }

    fn record(&self, span: &Id, values: &Record) {
        self.global
            .get()
            .inspect(|global| global.record(span, values));
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.global
            .get()
            .inspect(|global| global.record_follows_from(span, follows));
    }

    fn enter(&self, span: &Id) {
        self.global.get().inspect(|global| global.enter(span));
    }

    fn exit(&self, span: &Id) {
        self.global.get().inspect(|global| global.exit(span));
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.global
            .get()
            .map_or_else(|| span.clone(), |global| global.clone_span(span))
    }

    fn try_close(&self, span: Id) -> bool {
        self.global
            .get()
            .is_some_and(|global| global.try_close(span))
    }

    fn current_span(&self) -> Current {
        self.global
            .get()
            .map_or_else(Current::none, Dispatch::current_span)
    }
}
