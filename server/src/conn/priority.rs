//! A connection's priority, and who has chosen it.

use bitflags::bitflags;
use coreloop_config::Priority;
use std::mem;

bitflags! {
    #[derive(Clone, Copy, Default)]
    struct Bits: u8 {
        const HIGH = 1;
        /// The service has chosen the priority, so that the listener's no longer applies.
        const OWN = 1 << 1;
        /// The socket may still be watched with an earlier priority.
        const CHANGED = 1 << 2;
    }
}

/// One byte, which fits in the padding of a connection's transport.
#[derive(Clone, Copy, Default)]
pub(crate) struct ConnPriority(Bits);

impl ConnPriority {
    #[inline]
    pub(crate) fn is_high(self) -> bool {
        self.0.contains(Bits::HIGH)
    }

    pub(super) fn get(self) -> Priority {
        match self.is_high() {
            true => Priority::High,
            false => Priority::Normal,
        }
    }

    /// The priority that the service has chosen, if it has.
    pub(super) fn own(self) -> Option<Priority> {
        self.0.contains(Bits::OWN).then(|| self.get())
    }

    pub(super) fn set_own(&mut self, priority: Priority) {
        self.0 |= Bits::OWN;
        self.set(priority);
    }

    /// Applies the listener's priority, unless the service has chosen one.
    #[inline]
    pub(super) fn follow_listener(&mut self, priority: Priority) {
        self.set(self.own().unwrap_or(priority));
    }

    /// Whether the priority has changed since the last call.
    #[inline]
    pub(super) fn take_change(&mut self) -> bool {
        let unchanged = self.0 - Bits::CHANGED;
        mem::replace(&mut self.0, unchanged).contains(Bits::CHANGED)
    }

    #[inline]
    fn set(&mut self, priority: Priority) {
        if priority != self.get() {
            self.0 = (self.0 ^ Bits::HIGH) | Bits::CHANGED;
        }
    }
}
