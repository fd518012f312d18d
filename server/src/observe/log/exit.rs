//! How long the end of the process may wait for the log.

use crate::sys::Mutex;
use coreloop_config::Timeouts;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, MutexGuard};
use std::time::{Duration, Instant};

/// How many of SIGTERM and SIGINT have come. The signal handler itself counts them, because the
/// dispatcher may be waiting for the log, or may have ended.
pub(crate) static STOP_SIGNALS: AtomicUsize = AtomicUsize::new(0);

struct Exit {
    /// `timeouts.drain`, which connections and the log share.
    limit: Option<Duration>,
    began: Option<Instant>,
}

fn exit() -> MutexGuard<'static, Exit> {
    static EXIT: LazyLock<Mutex<Exit>> = LazyLock::new(|| {
        let limit = Timeouts::default().drain;
        Mutex::new(Exit { limit, began: None })
    });
    EXIT.lock()
}

/// Sets the limit for an exit that comes without a drain, as through `process::exit`.
pub(crate) fn set_exit_limit(limit: Option<Duration>) {
    exit().limit = limit;
}

/// Starts the time that the log has left.
pub(crate) fn begin_exit(limit: Option<Duration>) {
    let began = Some(Instant::now());
    *exit() = Exit { limit, began };
}

/// Forgets the drain and its signals, since a program can go on after its server has stopped.
pub(crate) fn cancel_exit() {
    exit().began = None;
    STOP_SIGNALS.store(0, Relaxed);
}

pub(super) fn time_left() -> Duration {
    let exit = exit();
    let spent = exit.began.map_or(Duration::ZERO, |began| began.elapsed());
    exit.limit
        .map_or(Duration::MAX, |limit| limit.saturating_sub(spent))
}

/// Whether a second signal has asked for an end at once.
pub(super) fn is_forced() -> bool {
    STOP_SIGNALS.load(Relaxed) >= 2
}
