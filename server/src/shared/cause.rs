//! Tracing work on any thread back to the input that caused it, so that its sender can be paused.
//!
//! Posts, blocking jobs and published messages keep their [`Cause`] alive, and so do the posts that
//! they lead to. Until the last of them is done, the cause counts toward the load of its [`Origin`].

use crate::conn::{Account, ConnId};
use crate::sys::Mutex;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// An origin with this much load pauses. Each post, job or message is one unit of load.
pub(crate) const PAUSE_AT: usize = 8192;
/// Each this many bytes are one more unit.
pub(crate) const BYTES_PER_LOAD: usize = 1024;
/// The load of a [`Hold`], which no sum of causes reaches.
const HOLD: usize = 1 << (usize::BITS * 5 / 8);

/// What the origins on one worker share.
pub(crate) struct OriginGroup {
    load: AtomicUsize,
    account: Account,
    resume: Box<dyn Fn(ConnId) + Send + Sync>,
}

impl OriginGroup {
    /// Any thread may call `resume`, for a connection that has paused and may go on.
    pub(crate) fn new(account: Account, resume: impl Fn(ConnId) + Send + Sync + 'static) -> Self {
        Self {
            load: 0.into(),
            account,
            resume: Box::new(resume),
        }
    }

    /// The load of all its origins.
    pub(crate) fn load(&self) -> usize {
        self.load.load(Relaxed)
    }
}

/// A connection, or a handle that publishes.
pub(crate) struct Origin {
    /// The id changes when the connection moves.
    conn: Mutex<Option<ConnId>>,
    group: Arc<OriginGroup>,
    load: AtomicUsize,
    /// While the connection is paused, it is resumed when its load falls below this. Zero otherwise.
    resume_below: AtomicUsize,
}

impl Origin {
    pub(crate) fn new(conn: Option<ConnId>, group: Arc<OriginGroup>) -> Self {
        Self {
            conn: conn.into(),
            group,
            load: 0.into(),
            resume_below: 0.into(),
        }
    }

    pub(crate) fn conn(&self) -> Option<ConnId> {
        *self.conn.lock()
    }

    pub(crate) fn set_conn(&self, conn: ConnId) {
        *self.conn.lock() = Some(conn);
    }

    pub(crate) fn load(&self) -> usize {
        self.load.load(SeqCst)
    }

    /// Has the connection resumed once its load is below `load`, which may be at once.
    pub(crate) fn resume_below(&self, load: usize) {
        self.resume_below.store(load, SeqCst);
        self.subtract(0);
    }

    fn subtract(&self, load: usize) {
        let left = self.load.fetch_sub(load, SeqCst) - load;
        if left < self.resume_below.load(SeqCst)
            && self.resume_below.swap(0, SeqCst) > 0
            && let Some(conn) = self.conn()
        {
            (self.group.resume)(conn);
        }
    }
}

/// The frames of one read, or one call of a handle.
pub(crate) struct Cause {
    origin: Arc<Origin>,
    load: AtomicUsize,
    bytes: AtomicUsize,
}

impl Cause {
    pub(crate) fn new(origin: Arc<Origin>) -> Self {
        Self {
            origin,
            load: 0.into(),
            bytes: 0.into(),
        }
    }

    pub(crate) fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    /// Adds load for the origin, and bytes that count toward `max_buffered`.
    pub(crate) fn add(&self, load: usize, bytes: usize) {
        self.load.fetch_add(load, Relaxed);
        self.origin.load.fetch_add(load, SeqCst);
        self.origin.group.load.fetch_add(load, Relaxed);
        if bytes > 0 {
            self.bytes.fetch_add(bytes, Relaxed);
            self.origin.group.account.add(bytes);
        }
    }
}

impl Drop for Cause {
    fn drop(&mut self) {
        let (load, bytes) = (*self.load.get_mut(), *self.bytes.get_mut());
        if bytes > 0 {
            self.origin.group.account.subtract(bytes);
        }
        self.origin.group.load.fetch_sub(load, Relaxed);
        self.origin.subtract(load);
    }
}

/// While this lives, an origin that causes anything is paused.
pub(crate) struct Hold(Arc<Origin>);

impl Hold {
    pub(crate) fn new(origin: &Arc<Origin>) -> Self {
        origin.load.fetch_add(HOLD, SeqCst);
        Self(origin.clone())
    }

    pub(crate) fn is_of(&self, origin: &Arc<Origin>) -> bool {
        Arc::ptr_eq(&self.0, origin)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.subtract(HOLD);
    }
}
