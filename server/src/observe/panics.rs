//! Catching panics, and keeping their reports off the loop's thread.

use crate::observe::log;
use crate::sys;
use std::any::Any;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Once;
use std::time::Duration;
use tracing::error;

/// The most panics that lead to one abort: the first, one in a `Drop` while the first unwinds, and
/// the one with which Rust gives up.
const KEPT_REPORTS: usize = 3;
/// How long a panic or an abort waits for a slow log.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// The end of the message with which tokio's calls panic on a thread that has no runtime.
const OUTSIDE_OF_TOKIO: &str = "must be called from the context of a Tokio 1.x runtime";
const HOW_TO_HOST_TOKIO: &str =
    "to use tokio on the workers, turn on coreloop's feature \"tokio\" and call Server::with_tokio";

/// What only the panic hook can know about a panic.
struct Details {
    location: String,
    backtrace: Backtrace,
    /// The location and message of this panic, after those of the panics that it interrupted.
    /// They are logged if the process aborts.
    reports: Vec<String>,
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    /// The details of this thread's latest panic, until [`catch`] takes them.
    static UNCAUGHT: RefCell<Option<Box<Details>>> = const { RefCell::new(None) };
}

pub(crate) struct Panic {
    payload: Box<dyn Any + Send>,
    details: Option<Box<Details>>,
}

impl Panic {
    pub(crate) fn message(&self) -> &str {
        let owned = self.payload.downcast_ref::<String>().map(String::as_str);
        owned
            .or(self.payload.downcast_ref::<&str>().copied())
            .unwrap_or("a value that is not text")
    }

    pub(crate) fn location(&self) -> Option<&str> {
        self.details
            .as_ref()
            .map(|details| details.location.as_str())
    }

    /// Present if `RUST_BACKTRACE` asks for it.
    pub(crate) fn backtrace(&self) -> Option<&Backtrace> {
        Some(&self.details.as_ref()?.backtrace)
            .filter(|trace| trace.status() == BacktraceStatus::Captured)
    }

    pub(crate) fn into_error(self) -> Box<dyn std::error::Error + Send + Sync> {
        format!(
            "panicked at {}: {:?}",
            self.location().unwrap_or("an unknown place"),
            self.message()
        )
        .into()
    }

    /// Unwinds on, out of a test server and into its test.
    #[cfg(feature = "testing")]
    pub(crate) fn resume(self) -> ! {
        UNCAUGHT.set(self.details);
        panic::resume_unwind(self.payload)
    }
}

/// Runs `f`, and catches its panic. The toolkit's own state is consistent whenever user code runs,
/// and `on_panic` answers for the service's.
#[inline(always)]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Panic> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(caught)
}

#[cold]
#[inline(never)]
fn caught(payload: Box<dyn Any + Send>) -> Panic {
    let details = UNCAUGHT.take();
    let mut panic = Panic { payload, details };
    if panic.message().contains(OUTSIDE_OF_TOKIO) {
        panic.payload = Box::new(format!("{}; {HOW_TO_HOST_TOKIO}", panic.message()));
    }
    panic
}

/// This thread's last panic that the hook has noted, if other code than [`catch`] has caught it.
#[cfg(feature = "tokio")]
#[inline]
pub(crate) fn take_unreported() -> Option<Panic> {
    let mut details = UNCAUGHT.take()?;
    let report = details.reports.pop().unwrap_or_default();
    let message = report.split_once('\n').map_or("", |(_, message)| message);
    Some(Panic {
        payload: Box::new(message.to_owned()),
        details: Some(details),
    })
}

/// Says that every panic on this thread is caught and reported.
pub(crate) fn mark_worker() {
    IS_WORKER.set(cfg!(panic = "unwind"));
}

/// The standard hook writes to standard error at once, which would let a client that can cause a
/// panic block a loop and flood the log. So a worker's panic goes to the log instead.
/// Any other panic goes to the previous hook, after the lines that were logged before it.
pub(crate) fn install_hook() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            // Stable Rust does not tell a hook whether the panic will unwind or abort.
            sys::on_abort_in_panic(report_abort);
            if !(IS_WORKER.get() && record(info)) {
                log::flush_all_within(FLUSH_LIMIT);
                previous(info);
            }
        }));
    });
}

/// Keeps the details for [`catch`]. False if the thread is ending and has no place for them.
fn record(info: &PanicHookInfo) -> bool {
    let mut reports = take_uncaught().map_or_else(Vec::new, |earlier| earlier.reports);
    if reports.len() == KEPT_REPORTS {
        reports.remove(0);
    }
    reports.push(info.to_string());
    let details = Box::new(Details {
        location: info.location().map(ToString::to_string).unwrap_or_default(),
        backtrace: Backtrace::capture(),
        reports,
    });
    UNCAUGHT
        .try_with(|slot| slot.replace(Some(details)))
        .is_ok()
}

/// Logs the panics that [`catch`] will never see, and writes the log, as an abort runs no `atexit`.
fn report_abort() {
    if let Some(details) = take_uncaught() {
        for report in &details.reports {
            error!(report, "a panic before the process aborted");
        }
        if details.backtrace.status() == BacktraceStatus::Captured {
            error!(backtrace = %details.backtrace, "the process aborts");
        }
    }
    log::finish_all(FLUSH_LIMIT);
}

fn take_uncaught() -> Option<Box<Details>> {
    UNCAUGHT.try_with(RefCell::take).ok()?
}
