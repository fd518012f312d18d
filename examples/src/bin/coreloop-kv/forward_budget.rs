//! Limits the memory of the pipelines that one worker has forwarded.
//!
//! The toolkit cannot count requests and replies while they travel between workers. So each
//! pipeline reserves the most that it can take. When the budget is used up, further clients are
//! paused in a queue, and their requests stay in their connections, where they are counted.

use crate::{Client, Kv};
use coreloop::{Conn, ConnId, Worker};
use std::collections::VecDeque;
use std::mem;
use std::time::Duration;

/// No pipeline starts while this many bytes are reserved.
const BUDGET: usize = 8 << 20;
/// The wait before more clients are resumed, in case those resumed last start no pipeline.
const RETRY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct ForwardBudget {
    reserved: usize,
    /// The paused clients, each with the bytes that it needs.
    waiting: VecDeque<(ConnId, usize)>,
    has_timer: bool,
}

impl ForwardBudget {
    /// Reserves `bytes`. Otherwise this returns false, and resumes the connection when its turn has come.
    pub(crate) fn reserve(&mut self, conn: &Conn<Kv>, client: &mut Client, bytes: usize) -> bool {
        let has_waited = mem::take(&mut client.has_waited);
        if self.reserved < BUDGET && (has_waited || self.waiting.is_empty()) {
            self.reserved += bytes;
            return true;
        }
        client.has_waited = true;
        match has_waited {
            true => self.waiting.push_front((conn.id(), bytes)),
            false => self.waiting.push_back((conn.id(), bytes)),
        }
        false
    }

    pub(crate) fn release(&mut self, worker: &mut Worker<Kv>, bytes: usize) {
        self.reserved -= bytes;
        self.resume_after(worker, Duration::ZERO);
    }

    /// With a timer, all the releases of one turn lead to one round of resuming.
    fn resume_after(&mut self, worker: &mut Worker<Kv>, wait: Duration) {
        if !self.waiting.is_empty() && !mem::replace(&mut self.has_timer, true) {
            worker.after(worker.now() + wait, |kv, worker| kv.budget.resume(worker));
        }
    }

    fn resume(&mut self, worker: &mut Worker<Kv>) {
        self.has_timer = false;
        let mut expected = self.reserved;
        while expected < BUDGET
            && let Some((id, bytes)) = self.waiting.pop_front()
        {
            if let Ok(mut stream) = worker.stream(id) {
                stream.resume();
                expected += bytes;
            }
        }
        if self.reserved == 0 {
            self.resume_after(worker, RETRY);
        }
    }
}
