//! What an event says about a socket of any kind.

use coreloop_loop::Ready;

#[derive(Clone, Copy, Default)]
pub(crate) struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    /// Something else than data waits: the end, an error or urgent data.
    pub(crate) unusual: bool,
    pub(crate) broken: bool,
    /// Both directions have ended.
    pub(crate) hung_up: bool,
}

impl From<Ready> for Readiness {
    #[inline]
    fn from(ready: Ready) -> Self {
        Self {
            readable: ready.is_readable(),
            writable: ready.is_writable(),
            unusual: ready.is_read_closed() || ready.is_error() || ready.is_priority(),
            broken: ready.is_error(),
            hung_up: ready.is_hung_up(),
        }
    }
}

pub(crate) type Waker = Box<dyn Fn(Readiness) + Send>;
