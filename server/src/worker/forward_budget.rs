//! How much a worker's forwarded requests may take while they are under way, and who waits for room.

use crate::conn::{ConnId, MemoryUse, ServiceId};
use std::collections::VecDeque;

/// More than this under way makes no batch cheaper, and only lengthens the queues.
const MAX_RESERVED: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct ForwardBudget {
    /// The bytes of the requests that have not been answered, and of room for their replies.
    reserved: usize,
    /// The services that forward. Only their connections wait.
    services: Vec<ServiceId>,
    waiting: VecDeque<ConnId>,
    /// No input is delivered to those services, since the budget is used up or others wait for it.
    is_closed: bool,
}

impl ForwardBudget {
    pub(crate) fn add_service(&mut self, service: ServiceId) {
        self.services.push(service);
    }

    /// False if that uses the budget up.
    #[inline]
    pub(crate) fn reserve(&mut self, bytes: usize, memory: &MemoryUse) -> bool {
        self.reserved += bytes;
        self.has_room(memory)
    }

    #[inline]
    pub(crate) fn release(&mut self, bytes: usize) {
        self.reserved -= bytes;
    }

    #[inline]
    pub(super) fn has_room(&self, memory: &MemoryUse) -> bool {
        self.reserved <= MAX_RESERVED.min(memory.allowance().replies / 2)
    }

    /// Whether every request has been answered.
    pub(super) fn is_unused(&self) -> bool {
        self.reserved == 0
    }

    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub(super) fn applies_to(&self, service: ServiceId) -> bool {
        self.services.contains(&service)
    }

    /// Puts a connection in the queue: at the front if it has high priority.
    pub(super) fn wait(&mut self, conn: ConnId, is_high: bool) {
        match is_high {
            true => self.waiting.push_front(conn),
            false => self.waiting.push_back(conn),
        }
        self.is_closed = true;
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// The connection that has waited longest, if there is room for it. Its input can be delivered
    /// until [`close_if_awaited`](Self::close_if_awaited).
    pub(super) fn admit_next(&mut self, memory: &MemoryUse) -> Option<ConnId> {
        self.is_closed = !self.has_room(memory);
        (!self.is_closed).then(|| self.waiting.pop_front())?
    }

    /// Keeps newcomers from overtaking the connections that still wait.
    pub(super) fn close_if_awaited(&mut self) {
        self.is_closed = !self.waiting.is_empty();
    }
}
