//! The parts that only some connections have. The others pay one empty pointer for them.

use super::deadlines::InputClock;
use super::filters::{Direction, Filters};
use super::handshake::Handshake;
use super::link::Link;
use crate::net::address::PackedAddress;
use crate::net::endpoint::Attempt;
use crate::net::tls::TlsSession;
use coreloop_loop::Time;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Extras {
    pub(super) handshake: Option<Box<Handshake>>,
    pub(super) filters: Filters,
    pub(super) link: Link,
    /// Present in an outbound connection.
    pub(super) attempt: Option<Attempt>,
    /// What the client connected to, as its PROXY header says.
    pub(super) destination: Option<Box<PackedAddress>>,
    /// The service's replacement for `limits.write_high_water`.
    pub(super) high_water: Option<usize>,
    /// The service's replacement for `limits.max_write_buffer`.
    pub(super) max_write_buffer: Option<usize>,
    pub(super) read_timeout: Option<Box<ReadTimeout>>,
    /// Present while a TLS record is unfinished, to which `timeouts.frame` applies as to a frame.
    pub(super) record_clock: Option<Box<InputClock>>,
    pub(super) elsewhere: Elsewhere,
    /// Grows by each byte of output that leaves, so that a shortage of memory can tell how fast the peer is.
    pub(super) sent: u64,
    /// Present if an earlier process has the true socket and the TLS session.
    #[cfg(feature = "upgrade")]
    pub(super) relayed: Option<Box<crate::saved::records::Details>>,
    /// The bytes in the TLS session that were last counted toward `max_buffered`.
    tls_counted: usize,
}

/// Memory that a connection keeps alive outside of its own buffers, and that is counted there.
#[derive(Clone, Copy, Default)]
pub(crate) struct Elsewhere {
    pub(crate) bytes: usize,
    /// The part of `bytes` that is input, and that is of no use until more has come.
    pub(crate) unfinished: usize,
    /// Grows as the peer adds to that memory or works it off.
    pub(crate) moved: u64,
}

pub(super) struct ReadTimeout {
    pub(super) timeout: Duration,
    /// The service has set the timeout, so that the settings no longer apply to it.
    pub(super) is_own: bool,
    pub(super) clock: InputClock,
}

impl Extras {
    /// Whether bytes pass between socket and service as they are, and as fast as they can.
    #[inline]
    pub(super) fn is_transparent(&self) -> bool {
        self.handshake.is_none() && self.filters.is_transparent()
    }

    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        !self.filters.has_records()
            && !self.filters.is_used_up(Direction::Write)
            && !self.link.has_waiting()
            && self.read_timeout.is_none()
            && self.tls_counted | self.tls_buffered() == 0
    }

    #[inline]
    fn tls_buffered(&self) -> usize {
        self.filters.session().map_or(0, TlsSession::buffered)
    }

    #[inline]
    pub(super) fn tls_counted(&self) -> usize {
        self.tls_counted
    }

    pub(super) fn count_tls(&mut self) {
        self.tls_counted = self.tls_buffered();
    }

    /// Runs the clock of an unfinished TLS record while the connection `is_reading`.
    pub(super) fn run_record_clock(&mut self, is_reading: bool, now: Time) {
        match self.filters.session().map_or(0, TlsSession::unfinished) {
            0 => self.record_clock = None,
            _ => self
                .record_clock
                .get_or_insert_default()
                .run(is_reading, now),
        }
    }

    /// Applies `timeouts.read`, unless the service has set its own. The time so far still counts.
    pub(super) fn apply_read_timeout(&mut self, timeout: Duration) {
        match &mut self.read_timeout {
            Some(present) if present.is_own => {}
            present if timeout == Duration::MAX => *present = None,
            Some(present) => present.timeout = timeout,
            None => self.set_read_timeout(timeout, false),
        }
    }

    pub(super) fn set_read_timeout(&mut self, timeout: Duration, is_own: bool) {
        let clock = InputClock::default();
        self.read_timeout = Some(Box::new(ReadTimeout {
            timeout,
            is_own,
            clock,
        }));
    }

    pub(super) fn read_deadline(&self) -> Time {
        let read = self.read_timeout.as_deref();
        read.map_or(Time::NEVER, |read| read.clock.deadline(read.timeout))
    }

    pub(super) fn deadline(&self) -> Time {
        let handshake = self.handshake.as_deref();
        (handshake.map_or(Time::NEVER, Handshake::deadline))
            .min(self.filters.deadline())
            .min(self.link.deadline())
            .min(self.read_deadline())
    }
}
