//! Catching panics, and keeping their reports off the loop's thread.

use crate::observe::log;
use std::any::Any;
use std::backtrace::{Backtrace, BacktraceStatus};
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::Once;
use tracing::error;

/// Where a panic began, which only the hook can know.
struct Origin {
    location: String,
    backtrace: Backtrace,
    /// For when it is never caught: its own words, and those of a panic that it interrupted.
    report: String,
    earlier: Option<String>,
}

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    static ORIGIN: RefCell<Option<Box<Origin>>> = const { RefCell::new(None) };
}

pub(crate) struct Panic {
    payload: Box<dyn Any + Send>,
    origin: Option<Box<Origin>>,
}

impl Panic {
    pub(crate) fn message(&self) -> &str {
        let owned = self.payload.downcast_ref::<String>().map(String::as_str);
        owned
            .or(self.payload.downcast_ref::<&str>().copied())
            .unwrap_or("a value that is not text")
    }

    pub(crate) fn location(&self) -> Option<&str> {
        self.origin.as_ref().map(|origin| origin.location.as_str())
    }

    /// Present if `RUST_BACKTRACE` asks for it.
    pub(crate) fn backtrace(&self) -> Option<&Backtrace> {
        Some(&self.origin.as_ref()?.backtrace)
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

    /// Unwinds on, to the next [`catch`].
    pub(crate) fn resume(self) -> ! {
        ORIGIN.set(self.origin);
        panic::resume_unwind(self.payload)
    }
}

/// The toolkit's own state is whole whenever user code runs; the service's is `on_panic`'s concern.
#[inline]
pub(crate) fn catch<R>(f: impl FnOnce() -> R) -> Result<R, Panic> {
    panic::catch_unwind(AssertUnwindSafe(f)).map_err(|payload| Panic {
        payload,
        origin: ORIGIN.take(),
    })
}

/// Says that every panic on this thread is caught and reported.
pub(crate) fn mark_worker() {
    IS_WORKER.set(cfg!(panic = "unwind"));
}

/// The standard hook writes to standard error at once, which would let a client that can cause a
/// panic block a loop and flood the log. So a worker's panic goes to the log instead.
/// Any other may be the end of the process, so the log is flushed.
pub(crate) fn install_hook() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let others = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(location) if IS_WORKER.get() && can_unwind(info) => {
                let origin = Origin {
                    location: location.to_string(),
                    backtrace: Backtrace::capture(),
                    report: info.to_string(),
                    earlier: take_origin().map(|earlier| earlier.report),
                };
                let _ = ORIGIN.try_with(|slot| slot.replace(Some(Box::new(origin))));
            }
            _ => {
                let unreported = take_origin()
                    .into_iter()
                    .flat_map(|origin| [origin.earlier, Some(origin.report)]);
                unreported
                    .flatten()
                    .for_each(|report| error!(report, "a panic before the last"));
                log::flush_all();
                others(info);
            }
        }));
    });
}

fn take_origin() -> Option<Box<Origin>> {
    ORIGIN.try_with(RefCell::take).ok()?
}

/// False if the process is about to abort, as after a panic in a `Drop` during another.
/// Stable Rust says so only here.
fn can_unwind(info: &PanicHookInfo) -> bool {
    !format!("{info:?}").contains("can_unwind: false")
}
