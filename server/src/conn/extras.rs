//! The parts that only some connections have. The others pay one empty pointer for them.

use super::filters::{Direction, Filters};
use super::handshake::Handshake;
use super::link::Link;
use crate::net::address::PackedAddress;
use crate::net::endpoint::Attempt;
use coreloop_loop::Time;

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
    }

    pub(super) fn deadline(&self) -> Time {
        let handshake = self.handshake.as_deref();
        (handshake.map_or(Time::NEVER, Handshake::deadline))
            .min(self.filters.deadline())
            .min(self.link.deadline())
    }
}
