//! What only some connections have. The others pay one empty pointer for it.

use super::connection::Connection;
use super::link::Link;
use super::opening::Opening;
use super::rate::Rate;
use super::secure::Secure;
use crate::net::address::PackedAddress;
use crate::net::endpoint::Endpoint;
use coreloop_loop::Time;

#[derive(Default)]
pub(super) struct Extras {
    pub(super) opening: Option<Opening>,
    pub(super) secure: Option<Box<Secure>>,
    pub(super) read_rate: Option<Rate>,
    pub(super) write_rate: Option<Rate>,
    pub(super) link: Link,
    /// Where an outbound connection goes.
    pub(super) endpoint: Option<Endpoint>,
    /// What the client connected to, as its PROXY header says.
    pub(super) destination: Option<PackedAddress>,
}

impl Extras {
    /// Whether bytes pass between socket and service as they are, and as fast as they can.
    #[inline]
    pub(super) fn is_transparent(&self) -> bool {
        self.secure.is_none()
            && self.opening.is_none()
            && self.read_rate.is_none()
            && self.write_rate.is_none()
    }

    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        !self.holds_output() && !self.is_out_of_allowance() && !self.link.holds_others_back()
    }

    /// Whether TLS has records that the kernel has not taken.
    #[inline]
    pub(super) fn holds_output(&self) -> bool {
        self.secure
            .as_ref()
            .is_some_and(|secure| secure.holds_output())
    }

    #[inline]
    pub(super) fn is_out_of_allowance(&self) -> bool {
        self.write_rate.as_ref().is_some_and(Rate::is_used_up)
    }

    pub(super) fn deadline(&self) -> Time {
        let rates = self
            .read_rate
            .iter()
            .chain(&self.write_rate)
            .map(Rate::renewal);
        let opening = self.opening.as_ref().map(Opening::deadline);
        rates.chain(opening).min().unwrap_or(Time::NEVER)
    }
}

impl Connection {
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.routine = false;
        self.extras.get_or_insert_default()
    }

    #[inline(always)]
    pub(super) fn has_extra(&self, test: impl FnOnce(&Extras) -> bool) -> bool {
        self.extras.as_deref().is_some_and(test)
    }

    #[inline(always)]
    pub(super) fn is_transparent(&self) -> bool {
        self.extras.as_deref().is_none_or(Extras::is_transparent)
    }

    pub(crate) fn is_outbound(&self) -> bool {
        self.has_extra(|extras| extras.endpoint.is_some())
    }
}
