//! Signals, as a descriptor that the dispatcher can watch.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

/// A handler cannot be taken away again. While this is set, it acts as if it were not there, so
/// that a program can still be stopped after its server has returned.
static RELEASED: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let released = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, released.clone())
            .expect("these have a default");
    }
    released
});

#[derive(PartialEq)]
pub(crate) enum Signal {
    Stop,
    Reload,
    Upgrade,
}

pub(crate) struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        let delivery =
            SignalDelivery::with_pipe(read, write, SignalOnly, [SIGTERM, SIGINT, SIGHUP, SIGUSR2])?;
        RELEASED.store(false, Ordering::SeqCst);
        Ok(Self(delivery))
    }

    pub(crate) fn pending(&mut self) -> Vec<Signal> {
        self.0
            .pending()
            .map(|signal| match signal {
                SIGHUP => Signal::Reload,
                SIGUSR2 => Signal::Upgrade,
                _ => Signal::Stop,
            })
            .collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_read().as_fd()
    }
}

/// Dropping it lets SIGTERM and SIGINT end the process again. Until then, those that nobody
/// reads are ignored.
pub(crate) struct Release;

impl Drop for Release {
    fn drop(&mut self) {
        RELEASED.store(true, Ordering::SeqCst);
    }
}
