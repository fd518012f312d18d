//! Waking the tokio task that gives this thread's worker its turns.
//!
//! Between turns, tokio's own tasks run on the thread. They may wake one of the worker's tasks or
//! write to a connection, and neither makes the worker's descriptor readable.

#[cfg(feature = "tokio")]
use std::{cell::Cell, task::Waker};

#[cfg(feature = "tokio")]
thread_local! {
    /// Present while the host waits.
    static HOST: Cell<Option<Waker>> = const { Cell::new(None) };
}

/// Replaces the waker of the host. `None` is returned once that has been woken.
#[cfg(feature = "tokio")]
pub(crate) fn replace_waker(waker: Option<Waker>) -> Option<Waker> {
    HOST.try_with(|host| host.replace(waker)).ok()?
}

/// Asks for a turn, if this thread's worker is hosted and is between turns.
#[inline]
pub(crate) fn wake() {
    #[cfg(feature = "tokio")]
    if let Some(host) = replace_waker(None) {
        host.wake();
    }
}
