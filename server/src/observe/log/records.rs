//! Records of the `log` crate, which `tracing-log` turns into events.

use super::throttle::Throttle;
use crate::sys::Mutex;
use coreloop_loop::Clock;
use std::num::NonZeroU64;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_log::{AsLog, LogTracer, log};

static IS_FORWARDING: AtomicBool = AtomicBool::new(false);

/// Sends records to the subscriber from now on, unless the `log` crate has a logger.
pub(super) fn forward() {
    if log::set_boxed_logger(Box::new(LogTracer::new())).is_ok() {
        IS_FORWARDING.store(true, Relaxed);
    }
    follow_level();
}

/// Gives the `log` crate the level of `tracing`, so that a record below it costs one comparison.
pub(super) fn follow_level() {
    if IS_FORWARDING.load(Relaxed) {
        log::set_max_level(LevelFilter::current().as_log());
    }
}

/// rustls warns of each malformed handshake, which anybody who can connect can send.
pub(super) fn is_caused_by_peers(record: &Metadata) -> bool {
    *record.level() == Level::WARN && record.target().starts_with("rustls::")
}

/// [`Throttle::admit`] for the records that peers cause, on all threads together.
pub(super) fn admit_from_peer() -> Option<Option<NonZeroU64>> {
    static THROTTLE: LazyLock<Mutex<Throttle>> = LazyLock::new(|| Mutex::new(Throttle::new(10)));
    THROTTLE.lock().admit(Clock::system().now())
}
