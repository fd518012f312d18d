//! One worker's connections, and which of them need attention.

use super::backlog;
use super::connection::Connection;
use super::context::ConnContext;
use super::flags::{Flags, FollowUp};
use super::id::{ConnId, Missing};
use super::memory::Holding;
use super::pipe::Pipe;
use super::send;
use coreloop_loop::Time;
use std::ops::Range;
use std::{io, mem};

const OCCUPIED: &str = "a slot is freed only after its callbacks";

pub(crate) struct Table {
    worker: usize,
    slots: Vec<Option<Connection>>,
    /// The next id of each free slot.
    free: Vec<ConnId>,
    len: usize,
    outbound: usize,
    /// The slots that have changed, and that the end of the turn must process.
    dirty: Vec<usize>,
    /// The slot whose output may refer to the read buffer, and the addresses of that buffer.
    borrower: (usize, Range<usize>),
    pipe: Option<Pipe>,
    cx: ConnContext,
}

impl Table {
    pub(crate) fn new(worker: usize, cx: ConnContext) -> Self {
        Self {
            worker,
            slots: Vec::new(),
            free: Vec::new(),
            len: 0,
            outbound: 0,
            dirty: Vec::new(),
            borrower: (0, 0..0),
            pipe: None,
            cx,
        }
    }

    #[inline(always)]
    pub(crate) fn cx(&self) -> &ConnContext {
        &self.cx
    }

    #[inline(always)]
    pub(crate) fn cx_mut(&mut self) -> &mut ConnContext {
        &mut self.cx
    }

    pub(crate) fn inbound(&self) -> usize {
        self.len - self.outbound
    }

    pub(crate) fn outbound(&self) -> usize {
        self.outbound
    }

    /// Every index is below this.
    pub(crate) fn slots(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.slots.iter().flatten()
    }

    /// Gives a connection a slot and an id, and marks it as dirty. It may come from another worker.
    pub(crate) fn insert(&mut self, conn: Connection) -> ConnId {
        let id = self.next_id();
        self.insert_as(id, conn);
        id
    }

    #[inline]
    fn next_id(&mut self) -> ConnId {
        self.free.pop().unwrap_or_else(|| {
            assert!(
                self.slots.len() < ConnId::SLOTS,
                "a worker holds at most 2^24 connections"
            );
            self.slots.push(None);
            ConnId::first(self.worker, self.slots.len() - 1)
        })
    }

    /// Puts a connection in the slot that has been set aside for `id`.
    #[inline]
    pub(crate) fn insert_as(&mut self, id: ConnId, mut conn: Connection) {
        conn.set_id(id);
        conn.set(
            Flags::DIRTY | Flags::STEADY | Flags::WANTS_FLUSH | Flags::SAMPLED,
            false,
        );
        self.len += 1;
        self.outbound += usize::from(conn.is_outbound());
        self.cx.memory.replace(Holding::default(), conn.holding());
        self.slots[id.index()] = Some(conn);
        self.mark_dirty(id.index());
    }

    pub(crate) fn remove(&mut self, index: usize) -> Connection {
        let conn = self.slots[index].take().expect(OCCUPIED);
        self.free.extend(conn.id().successor());
        self.len -= 1;
        self.outbound -= usize::from(conn.is_outbound());
        self.cx.memory.replace(conn.holding(), Holding::default());
        conn
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&Connection> {
        self.slots.get(index)?.as_ref()
    }

    /// For a change that needs no processing at the end of the turn.
    #[inline(always)]
    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut Connection> {
        self.slots.get_mut(index)?.as_mut()
    }

    /// The connection with this id, even if the service is done with it.
    #[inline(always)]
    pub(crate) fn find(&self, id: ConnId) -> Option<&Connection> {
        self.get(id.index()).filter(|conn| conn.id() == id)
    }

    /// The index of a connection that has not ended.
    #[inline(always)]
    pub(crate) fn locate(&self, id: ConnId) -> Result<usize, Missing> {
        match self.find(id) {
            Some(conn) if !conn.has_ended() => Ok(id.index()),
            _ if id.worker() != self.worker => Err(Missing::OtherWorker),
            _ => Err(Missing::Gone),
        }
    }

    /// Has the end of the turn process a connection, and returns it to be changed.
    #[inline(always)]
    pub(crate) fn mark_dirty(&mut self, index: usize) -> (&mut Connection, &mut ConnContext) {
        let conn = self.slots[index].as_mut().expect(OCCUPIED);
        if !conn.has(Flags::DIRTY) {
            conn.set(Flags::DIRTY, true);
            self.dirty.push(index);
        }
        (conn, &mut self.cx)
    }

    #[inline]
    pub(crate) fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Exchanges the list of dirty slots for an empty one. They stay dirty until they are processed.
    #[inline]
    pub(crate) fn swap_dirty(&mut self, empty: &mut Vec<usize>) {
        mem::swap(&mut self.dirty, empty);
    }

    /// Ends a connection's review. It stays dirty if its share of the turn has left work undone.
    #[inline]
    pub(crate) fn end_review(&mut self, index: usize) {
        let conn = self.slots[index].as_mut().expect(OCCUPIED);
        conn.set(Flags::STEADY, conn.is_at_rest());
        match conn.has_work() {
            true => self.dirty.push(index),
            false => _ = conn.set(Flags::DIRTY, false),
        }
    }

    /// Whether the running callback has panicked, has asked for a flush, or has made the worker's memory grow by much.
    #[inline(always)]
    pub(crate) fn has_follow_up(&self) -> bool {
        !self.cx.follow_up.is_empty() | self.cx.memory.needs_review()
    }

    /// Flushes the connections that have asked for it.
    pub(crate) fn flush_requested(&mut self, read_buffer: &[u8], now: Time) {
        self.cx.follow_up -= FollowUp::FLUSH;
        while let Some(index) = self.cx.to_flush.pop() {
            if self
                .get_mut(index)
                .is_some_and(|conn| conn.set(Flags::WANTS_FLUSH, false))
            {
                self.flush_early(index, read_buffer, now);
            }
        }
    }

    /// Offers the kernel all the output that the turn has queued so far.
    pub(crate) fn flush_dirty(&mut self, read_buffer: &[u8], now: Time) {
        for position in 0..self.dirty.len() {
            if self
                .get(self.dirty[position])
                .is_some_and(Connection::can_send)
            {
                self.flush_early(self.dirty[position], read_buffer, now);
            }
        }
    }

    fn flush_early(&mut self, index: usize, read_buffer: &[u8], now: Time) {
        let (conn, cx) = self.mark_dirty(index);
        send::flush(conn, read_buffer, cx, now);
        conn.writer.check_relief();
        backlog::recount_output(conn, cx);
    }

    /// Lets one connection's output refer to `read_buffer` instead of copying, until the next call.
    #[inline(always)]
    pub(crate) fn lend(&mut self, index: usize, read_buffer: &[u8]) {
        let addresses = read_buffer.as_ptr_range();
        self.borrower = (index, addresses.start.addr()..addresses.end.addr());
    }

    /// Where `bytes` lie in the read buffer, if that is lent to this connection.
    pub(super) fn borrowed_range(&self, index: usize, bytes: &[u8]) -> Option<Range<usize>> {
        let (borrower, lent) = &self.borrower;
        let start = bytes.as_ptr().addr().checked_sub(lent.start)?;
        let range = start..start + bytes.len();
        (*borrower == index && range.end <= lent.len()).then_some(range)
    }

    /// Runs `f` with the worker's pipe, which is replaced if `f` leaves bytes in it.
    pub(super) fn with_pipe<R>(
        &mut self,
        f: impl FnOnce(&mut Self, &mut Pipe) -> R,
    ) -> io::Result<R> {
        let mut pipe = self.pipe.take().map_or_else(Pipe::new, Ok)?;
        let result = f(self, &mut pipe);
        self.pipe = Some(pipe).filter(Pipe::is_empty);
        Ok(result)
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Table {
    /// For each slot, the generation of its next id, or zero if it has none left.
    pub(crate) fn generations(&self) -> Vec<u32> {
        let mut generations = vec![0; self.slots.len()];
        let of_occupied = self.iter().filter_map(|conn| conn.id().successor());
        for next in of_occupied.chain(self.free.iter().copied()) {
            generations[next.index()] = next.generation();
        }
        generations
    }

    /// Goes on from the `generations` of the old process's worker, so that no id is used twice. Then
    /// sets a slot aside for each of the `old` ids, and returns the new ones. An id stays the same
    /// unless it is another worker's, or a factory has taken its slot.
    pub(crate) fn reserve(&mut self, generations: &[u32], old: &[u64]) -> Vec<ConnId> {
        let inherited = self.slots.len()..generations.len().min(ConnId::SLOTS);
        let mut next = generations.to_vec();
        self.slots
            .resize_with(inherited.end.max(inherited.start), || None);
        let same = Vec::from_iter(old.iter().map(|&bits| {
            let id = ConnId::of_old_process(bits);
            let stays = id.worker() == self.worker && inherited.contains(&id.index());
            stays.then(|| next[id.index()] = 0).map(|()| id)
        }));
        let free = inherited.rev().filter(|&index| next[index] > 0);
        (self.free).extend(free.map(|index| ConnId::new(self.worker, index, next[index])));
        (same.into_iter())
            .map(|same| same.unwrap_or_else(|| self.next_id()))
            .collect()
    }

    /// For after connections have been removed while they were dirty.
    pub(crate) fn forget_vacant(&mut self) {
        self.dirty.retain(|&index| self.slots[index].is_some());
    }
}

impl std::ops::Index<usize> for Table {
    type Output = Connection;

    #[inline(always)]
    fn index(&self, index: usize) -> &Connection {
        self.get(index).expect(OCCUPIED)
    }
}
