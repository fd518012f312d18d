//! The fourth phase: idle work.

use super::{Handler, Loop};
use crate::idle::{Idle, IdleId};
use std::ops::ControlFlow;

const ENTRIES_PER_TURN: usize = 64;

pub(super) type Work<H> = Box<dyn FnMut(&mut H, &mut Loop<H>) -> ControlFlow<()>>;

impl<H: Handler> Loop<H> {
    /// Runs `work` in turns that found nothing else to do, until it breaks or `how` ends it.
    pub fn idle(
        &mut self,
        how: Idle,
        work: impl FnMut(&mut H, &mut Self) -> ControlFlow<()> + 'static,
    ) -> IdleId {
        self.idle
            .add(self.clock.deadline(how.first), how, Box::new(work))
    }

    /// Removes an idle entry, also from its own callback. False if it is gone.
    pub fn cancel_idle(&mut self, id: IdleId) -> bool {
        self.idle.remove(id)
    }

    pub(super) fn run_idle(&mut self, handler: &mut H, loop_is_idle: bool) {
        if self.idle.earliest() > self.now {
            return;
        }
        self.idle.collect(self.now, loop_is_idle, ENTRIES_PER_TURN);
        while let Some((id, mut entry)) = self.idle.take() {
            if (entry.work)(handler, self).is_break() {
                self.idle.remove(id);
            }
            self.idle.finish(id, entry, self.clock.now());
        }
    }
}
