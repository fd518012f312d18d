//! Why a mailbox turned a post away.

use std::error::Error;
use std::fmt;

/// Why a mailbox took no post.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let mailbox = Mailbox::<Count>::new(1, Clock::system())?;
/// let handle = mailbox.handle();
/// handle.send(1)?;
/// assert_eq!(handle.send(2).unwrap_err().why, Refusal::Full);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// The receiver is behind. A later try may work.
    Full,
    /// The receiver has stopped for good.
    Stopped,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "the mailbox is full",
            Self::Stopped => "the loop has stopped",
        })
    }
}

impl Error for Refusal {}

/// A post that was turned away, handed back to its sender.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let handle = Loop::<Count>::new()?.handle(); // The loop is dropped at once.
/// let Refused { value, why } = handle.send(42).unwrap_err();
/// assert_eq!((value, why), (42, Refusal::Stopped));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Refused<T> {
    /// What was to be posted.
    pub value: T,
    /// Why it was not.
    pub why: Refusal,
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.why.fmt(f)
    }
}

// Prints the message, which suits `main` and `unwrap`. The value may be a closure, and has no
// `Debug` then.
impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<T> Error for Refused<T> {}
