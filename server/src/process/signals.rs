//! Signals, as a descriptor that the dispatcher can watch.

use crate::observe::log;
use crate::sys;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::flag::register_conditional_default;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// Set while no server runs. A handler cannot be removed again, so ours then take the default
/// action themselves.
static RELEASED: AtomicBool = AtomicBool::new(true);

/// The handlers that last as long as the process.
static PERMANENT_HANDLERS: LazyLock<io::Result<()>> = LazyLock::new(|| {
    // SIGUSR1 stays harmless, because the log and its rotation outlast the server.
    for signal in [SIGTERM, SIGINT, SIGHUP, SIGUSR2] {
        if sys::has_default_action(signal) {
            register_conditional_default(signal, &RELEASED)?;
        }
    }
    sys::count_signal(SIGTERM, &log::STOP_SIGNALS)?;
    sys::count_signal(SIGINT, &log::STOP_SIGNALS)
});

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Signal {
    Stop,
    Reload,
    /// Open the log file again.
    Reopen,
    Upgrade,
    /// A child has ended. This comes only after [`Signals::watch_children`].
    Child,
}

impl Signal {
    pub(super) fn number(self) -> rustix::process::Signal {
        use rustix::process::Signal as Number;
        match self {
            Self::Stop => Number::TERM,
            Self::Reload => Number::HUP,
            Self::Reopen => Number::USR1,
            Self::Upgrade => Number::USR2,
            Self::Child => Number::CHILD,
        }
    }
}

pub(crate) struct Signals(SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        PERMANENT_HANDLERS.as_ref().map_err(io::Error::other)?;
        let caught = [SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2];
        let delivery = SignalDelivery::with_pipe(read, write, SignalOnly, caught)?;
        log::STOP_SIGNALS.store(0, Ordering::SeqCst);
        RELEASED.store(false, Ordering::SeqCst);
        Ok(Self(delivery))
    }

    pub(super) fn watch_children(&self) -> io::Result<()> {
        self.0.handle().add_signal(SIGCHLD)
    }

    pub(crate) fn pending(&mut self) -> Vec<Signal> {
        self.0
            .pending()
            .map(|signal| match signal {
                SIGHUP => Signal::Reload,
                SIGUSR1 => Signal::Reopen,
                SIGUSR2 => Signal::Upgrade,
                SIGCHLD => Signal::Child,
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

/// Dropping this guard lets signals end the process again, if they would have before the server
/// caught them. Until then, a signal that nobody reads is only counted.
pub(crate) struct ReleaseGuard;

impl Drop for ReleaseGuard {
    fn drop(&mut self) {
        RELEASED.store(true, Ordering::SeqCst);
    }
}
