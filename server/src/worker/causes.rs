//! Which input has caused the running callback, and whether its connection must pause.

use crate::conn::ConnId;
use crate::shared::cause::{BYTES_PER_LOAD, Cause, Origin, OriginGroup, PAUSE_AT};
use crate::shared::messages::Trace;
use rustc_hash::FxHashMap;
use std::mem;
use std::sync::Arc;

/// When a worker's connections have this much load together, each waits for its own to end.
const CROWDED_AT: usize = 4 * PAUSE_AT;
/// A read's load is added to the shared counters in steps of this size.
const STEP: usize = 64;
/// A longer chain of posts is the service's own activity, which must not pause a client for ever.
const MAX_HOPS: u16 = 1024;
/// About the memory that a post or a job takes, apart from what it has of its frame.
const BYTES_PER_POST: usize = 96;

pub(crate) struct Causes {
    group: Arc<OriginGroup>,
    origins: FxHashMap<ConnId, Arc<Origin>>,
    /// The connection whose frames are being delivered. Its cause is made when it is first needed.
    reading: Option<ConnId>,
    /// The connection whose forwarded requests are being run. It may belong to another worker.
    requester: Option<ConnId>,
    current: Option<Trace>,
    /// Names the present read or run of posts, and is zero outside of them.
    scope: u64,
    scopes: u64,
    /// The posts and jobs, and the load of the messages, that the present frame has caused.
    frame: (usize, usize),
    /// The load and the bytes that have yet to be added to the cause.
    unsettled: (usize, usize),
    is_crowded: bool,
}

impl Causes {
    pub(super) fn new(group: OriginGroup) -> Self {
        Self {
            group: group.into(),
            origins: FxHashMap::default(),
            reading: None,
            requester: None,
            current: None,
            scope: 0,
            scopes: 0,
            frame: (0, 0),
            unsettled: (0, 0),
            is_crowded: false,
        }
    }

    #[inline(always)]
    pub(super) fn scope(&self) -> u64 {
        self.scope
    }

    #[inline(always)]
    fn begin_scope(&mut self) {
        self.scopes += 1;
        (self.scope, self.frame) = (self.scopes, (0, 0));
    }

    /// The cause of the running callback, if it has one.
    pub(super) fn trace(&mut self) -> Option<&Trace> {
        if let (None, Some(conn)) = (&self.current, self.reading.or(self.requester)) {
            let new = || Origin::new(Some(conn), self.group.clone()).into();
            let origin = self.origins.entry(conn).or_insert_with(new).clone();
            self.current = Some(Trace {
                cause: Cause::new(origin).into(),
                hops: 0,
            });
        }
        self.current.as_ref()
    }

    #[inline(always)]
    pub(super) fn count_post(&mut self) {
        self.frame.0 += 1;
    }

    /// Counts a blocking job, which must keep the result alive.
    pub(crate) fn count_job(&mut self) -> Option<Arc<Cause>> {
        self.count_post();
        Some(self.trace()?.cause.clone())
    }

    /// Counts a published message, which must keep the result alive.
    pub(super) fn count_message(&mut self, len: usize) -> Option<Arc<Cause>> {
        self.frame.1 += 1 + len / BYTES_PER_LOAD;
        Some(self.trace()?.cause.clone())
    }

    /// The connection whose frames are being delivered.
    pub(crate) fn reading(&self) -> Option<ConnId> {
        self.reading
    }

    /// For a connection that leaves the worker.
    #[inline]
    pub(super) fn remove(&mut self, conn: ConnId) -> Option<Arc<Origin>> {
        (!self.origins.is_empty()).then(|| self.origins.remove(&conn))?
    }

    /// For a connection that has moved here with work under way. True if it must pause.
    pub(super) fn adopt(&mut self, conn: ConnId, origin: Arc<Origin>) -> bool {
        origin.set_conn(conn);
        let must_pause = origin.load() >= PAUSE_AT;
        if must_pause {
            origin.resume_below(PAUSE_AT / 2);
        }
        self.origins.insert(conn, origin);
        must_pause
    }

    pub(super) fn origins(&self) -> usize {
        self.origins.len()
    }

    /// Forgets the connections that have nothing under way.
    pub(super) fn trim(&mut self) {
        self.origins
            .retain(|_, origin| Arc::strong_count(origin) > 1);
        self.origins.shrink_to_fit();
    }
}

/// # Posts from other workers
impl Causes {
    /// The posts that follow have this cause.
    #[inline]
    pub(super) fn enter(&mut self, trace: Option<Trace>) {
        if let Some(last) = self.current.take().filter(|_| self.frame != (0, 0)) {
            last.cause.add(self.frame.0 + self.frame.1, 0);
        }
        self.scope = 0;
        if let Some(Trace { cause, hops }) = trace.filter(|trace| trace.hops < MAX_HOPS) {
            self.begin_scope();
            self.current = Some(Trace {
                cause,
                hops: hops + 1,
            });
        }
    }
}

/// # Forwarded requests
impl Causes {
    /// What happens next is caused by a request of this connection.
    #[inline(always)]
    pub(crate) fn begin_request(&mut self, conn: ConnId) {
        if self.requester != Some(conn) {
            self.end_requests();
            self.requester = Some(conn);
            self.begin_scope();
        }
    }

    /// Ends a request that [has had effects](Self::has_effects). Returns its connection's origin on
    /// this worker, if that must pause.
    pub(crate) fn end_request(&mut self, bytes: usize, is_tight: bool) -> Option<Arc<Origin>> {
        let must_pause = self.end_frame(bytes, is_tight) | self.settle(is_tight);
        let trace = self.current.as_ref().filter(|_| must_pause)?;
        Some(trace.cause.origin().clone())
    }

    #[inline(always)]
    pub(crate) fn end_requests(&mut self) {
        (self.requester, self.current, self.scope) = (None, None, 0);
    }
}

/// # Frames
impl Causes {
    #[inline(always)]
    pub(super) fn begin_read(&mut self, conn: ConnId) {
        self.reading = Some(conn);
        self.begin_scope();
    }

    /// Whether the present frame has caused anything.
    #[inline(always)]
    pub(crate) fn has_effects(&self) -> bool {
        self.frame.0 | self.frame.1 != 0
    }

    /// Ends a frame, whose bytes its posts may hold. True if the connection must pause.
    pub(super) fn end_frame(&mut self, bytes: usize, is_tight: bool) -> bool {
        let (posts, messages) = mem::take(&mut self.frame);
        let held = if posts > 0 { bytes } else { 0 };
        self.unsettled.0 += posts + messages + held / BYTES_PER_LOAD;
        self.unsettled.1 += held + posts * BYTES_PER_POST;
        (self.unsettled.0 >= STEP || self.is_crowded || is_tight) && self.settle(is_tight)
    }

    /// True if the connection must pause.
    #[inline(always)]
    pub(super) fn end_read(&mut self, is_tight: bool) -> bool {
        (self.reading, self.scope) = (None, 0);
        self.current.is_some() && self.end_cause(is_tight)
    }

    #[inline(never)]
    fn end_cause(&mut self, is_tight: bool) -> bool {
        let must_pause = self.end_frame(0, is_tight) | self.settle(is_tight);
        self.current = None;
        must_pause
    }

    /// An origin that must pause is told when to resume: at half of the limit, or when it has
    /// nothing under way if the worker is crowded or memory is tight.
    fn settle(&mut self, is_tight: bool) -> bool {
        let Some(Trace { cause, .. }) = &self.current else {
            return false;
        };
        let (load, bytes) = mem::take(&mut self.unsettled);
        if load > 0 {
            cause.add(load, bytes);
        }
        self.is_crowded = self.group.load() >= CROWDED_AT;
        let limit = if self.is_crowded || is_tight {
            1
        } else {
            PAUSE_AT
        };
        let must_pause = cause.origin().load() >= limit;
        if must_pause {
            cause.origin().resume_below(limit.div_ceil(2));
        }
        must_pause
    }
}
