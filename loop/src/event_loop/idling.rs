//! The fourth phase: idle work.

use super::{Handler, Loop};
use crate::idle::{Entry, Idle, IdleId};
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

    /// Removes an idle entry, also from its own callback. False if the entry is gone already.
    pub fn cancel_idle(&mut self, id: IdleId) -> bool {
        self.idle.remove(id)
    }

    pub(super) fn run_idle(&mut self, handler: &mut H, loop_is_idle: bool) {
        if self.idle.earliest() > self.now {
            return;
        }
        self.idle.collect(self.now, loop_is_idle, ENTRIES_PER_TURN);
        while let Some((id, entry)) = self.idle.take() {
            let mut run = RequeueOnDrop {
                lp: self,
                id,
                entry: None,
            };
            if (run.entry.insert(entry).work)(handler, run.lp).is_break() {
                run.lp.idle.remove(id);
            }
        }
    }
}

/// Gives an entry back to the idle list when its callback ends, whether that returns or panics.
struct RequeueOnDrop<'a, H: Handler> {
    lp: &'a mut Loop<H>,
    id: IdleId,
    entry: Option<Entry<Work<H>>>,
}

impl<H: Handler> Drop for RequeueOnDrop<'_, H> {
    fn drop(&mut self) {
        if let Some(entry) = self.entry.take() {
            self.lp.idle.finish(self.id, entry, self.lp.clock.now());
        }
    }
}
