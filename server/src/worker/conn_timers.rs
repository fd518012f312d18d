//! The timers that belong to each connection, so that they can end with it.

use coreloop_loop::{Handler, Loop, TimerId};

/// By slot. This is empty until a connection sets a timer.
#[derive(Default)]
pub(crate) struct ConnTimers(Vec<Vec<TimerId>>);

impl ConnTimers {
    #[inline]
    pub(crate) fn add<H: Handler>(&mut self, lp: &mut Loop<H>, index: usize, timer: TimerId) {
        if self.0.len() <= index {
            self.0.resize_with(index + 1, Vec::new);
        }
        let timers = &mut self.0[index];
        if timers.len() == timers.capacity() {
            // Timers that are gone are removed only now. Doubling the room keeps that rare.
            timers.retain(|&timer| lp.is_set(timer));
            timers.reserve(timers.len());
        }
        timers.push(timer);
    }

    pub(super) fn any<H: Handler>(&self, lp: &mut Loop<H>, index: usize) -> bool {
        let timers = self.0.get(index);
        timers.is_some_and(|timers| timers.iter().any(|&timer| lp.is_set(timer)))
    }

    pub(super) fn cancel_all<H: Handler>(&mut self, lp: &mut Loop<H>, index: usize) {
        let timers = self.0.get_mut(index).map(std::mem::take);
        for timer in timers.unwrap_or_default() {
            lp.cancel(timer);
        }
    }
}
