//! What to watch a descriptor for, and what it turned out to be ready for.

use libc::{EPOLLERR, EPOLLET, EPOLLHUP, EPOLLIN, EPOLLOUT, EPOLLPRI, EPOLLRDHUP};
use std::ops::BitOr;

/// What to [`watch`](crate::Loop::watch) a descriptor for. Combine with `|`.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// struct Tokens(Vec<u64>);
///
/// impl Handler for Tokens {
///     type Event = ();
///
///     fn on_ready(&mut self, _: &mut Loop<Self>, token: u64, _: Ready) {
///         self.0.push(token);
///     }
/// }
///
/// let (socket, _peer) = std::os::unix::net::UnixStream::pair()?;
/// let (mut lp, mut tokens) = (Loop::new()?, Tokens(Vec::new()));
/// lp.watch(&socket, 7, Interest::WRITE | Interest::EDGE)?;
/// lp.turn(&mut tokens, Duration::ZERO)?;
/// lp.turn(&mut tokens, Duration::ZERO)?;
/// assert_eq!(tokens.0, [7]); // Only once, because of `EDGE`.
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest(pub(crate) u32);

impl Interest {
    /// Input, or its end.
    pub const READ: Self = Self((EPOLLIN | EPOLLRDHUP | EPOLLPRI) as u32);
    /// Room for output.
    pub const WRITE: Self = Self(EPOLLOUT as u32);
    /// Report each change once, instead of in every turn while it lasts. The handler must then
    /// read or write until the descriptor would block, or come back to it unprompted.
    pub const EDGE: Self = Self(EPOLLET as u32);
    /// Report the descriptor ahead of the others, in a loop that has
    /// [priorities](crate::Loop::enable_priorities). Any other loop ignores this.
    pub const HIGH_PRIORITY: Self = Self(1 << 24); // epoll has no use for this bit.

    pub(crate) fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(crate) fn epoll_events(self) -> u32 {
        self.0 & !Self::HIGH_PRIORITY.0
    }
}

impl BitOr for Interest {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a descriptor is ready for.
///
/// ```
/// # use coreloop_loop::*;
/// # struct Watcher;
/// # impl Handler for Watcher {
/// # type Event = ();
/// fn on_ready(&mut self, lp: &mut Loop<Self>, _token: u64, ready: Ready) {
///     assert!(ready.is_readable() && ready.is_read_closed());
///     lp.stop();
/// }
/// # }
///
/// let (socket, peer) = std::os::unix::net::UnixStream::pair()?;
/// let mut lp = Loop::new()?;
/// lp.watch(&socket, 0, Interest::READ)?;
/// drop(peer);
/// lp.run(&mut Watcher)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready(pub(crate) u32);

impl Ready {
    /// A read would not block: it gives data, the end of input or an error.
    #[inline]
    pub fn is_readable(self) -> bool {
        self.any(EPOLLIN | EPOLLRDHUP | EPOLLHUP | EPOLLERR)
    }

    /// A write would not block: there is room, or it fails.
    #[inline]
    pub fn is_writable(self) -> bool {
        self.any(EPOLLOUT | EPOLLHUP | EPOLLERR)
    }

    /// The peer will send no more. What it sent before may still be unread.
    #[inline]
    pub fn is_read_closed(self) -> bool {
        self.any(EPOLLRDHUP | EPOLLHUP)
    }

    /// Both directions have ended, as when the peer of a Unix socket has closed it.
    #[inline]
    pub fn is_hung_up(self) -> bool {
        self.any(EPOLLHUP)
    }

    /// An error is pending, such as a reset.
    #[inline]
    pub fn is_error(self) -> bool {
        self.any(EPOLLERR)
    }

    /// There is an exceptional condition, such as TCP urgent data.
    #[inline]
    pub fn is_priority(self) -> bool {
        self.any(EPOLLPRI)
    }

    #[inline]
    fn any(self, bits: libc::c_int) -> bool {
        self.0 & bits as u32 != 0
    }
}
