//! One connection's side of a link, in which a source reads only as fast as its sink sends.

use super::deadlines::StallClock;
use super::id::ConnId;
use coreloop_loop::Time;
use std::mem;
use std::time::Duration;

/// After a read of this size, more is likely to follow, and `splice` beats copying.
const BULK: usize = 32 << 10;
/// After this many smaller reads in a row, a relay copies again. One is too few, since a large
/// message often ends with a short segment.
const SMALL_READS: u8 = 4;
/// The shortest and the longest wait between two looks at what a sink has yet to deliver.
const POLL: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

#[derive(Default)]
pub(super) struct Link {
    sink: Option<ConnId>,
    mode: Mode,
    /// The sources that wait until this connection has room.
    waiting: Vec<ConnId>,
    /// Some connection has named this one as its sink.
    is_sink: bool,
    /// Present while a source that has failed waits for its sink, with the time of the next look.
    last_bytes: Option<Box<(StallClock, Time)>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    /// Input goes to the service.
    #[default]
    Throttle,
    /// Input is read, and written to the sink.
    Copy,
    /// Input goes to the sink through a pipe, for at least this many more reads.
    Splice(u8),
}

impl Link {
    pub(super) fn set_sink(&mut self, sink: Option<ConnId>, relays: bool) {
        self.sink = sink;
        self.mode = if relays { Mode::Copy } else { Mode::Throttle };
    }

    #[inline(always)]
    pub(super) fn sink(&self) -> Option<ConnId> {
        self.sink
    }

    pub(super) fn mark_as_sink(&mut self) {
        self.is_sink = true;
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn is_sink(&self) -> bool {
        self.is_sink
    }

    pub(super) fn is_linked(&self) -> bool {
        self.sink.is_some() || self.is_sink
    }

    #[inline(always)]
    pub(super) fn relays(&self) -> bool {
        self.mode != Mode::Throttle
    }

    #[inline(always)]
    pub(super) fn splices(&self) -> bool {
        matches!(self.mode, Mode::Splice(_))
    }

    /// Chooses how to relay the next input, from the sizes of the last reads.
    pub(super) fn note_read(&mut self, len: usize) {
        self.mode = match self.mode {
            _ if len >= BULK => Mode::Splice(SMALL_READS),
            Mode::Splice(left @ 2..) => Mode::Splice(left - 1),
            _ => Mode::Copy,
        };
    }

    pub(super) fn add_waiting(&mut self, source: ConnId) {
        if self.waiting.last() != Some(&source) {
            self.waiting.push(source);
        }
    }

    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn take_waiting(&mut self) -> Vec<ConnId> {
        mem::take(&mut self.waiting)
    }

    /// Whether to go on waiting for a sink that has yet to deliver this many bytes. No event
    /// announces that a peer has acknowledged them, so this also sets a time to look again.
    pub(super) fn awaits_sink(&mut self, undelivered: usize, timeout: Duration, now: Time) -> bool {
        let first = || Box::new((StallClock::new(now), now));
        let mut wait = self.last_bytes.take().unwrap_or_else(first);
        let stalled = wait.0.sample(undelivered, now);
        wait.1 = now + stalled.clamp(POLL.0, POLL.1);
        self.last_bytes = Some(wait).filter(|_| undelivered > 0 && stalled < timeout);
        self.last_bytes.is_some()
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn is_awaiting_sink(&self) -> bool {
        self.last_bytes.is_some()
    }

    pub(super) fn stop_awaiting_sink(&mut self) {
        self.last_bytes = None;
    }

    pub(super) fn deadline(&self) -> Time {
        self.last_bytes.as_ref().map_or(Time::NEVER, |wait| wait.1)
    }
}
