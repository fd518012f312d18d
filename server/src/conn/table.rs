//! One worker's connections.

use super::buffers::Pool;
use super::connection::{Common, Connection, Phase};
use super::id::{ConnId, Missing};
use super::pipe::Pipe;
use super::reply::ReplyPath;
use super::rules::ConnLimits;
use crate::listen::{Accepted, ListenerConfig};
use crate::net::endpoint::Endpoint;
use crate::shared::environment::Network;
use coreloop_loop::Time;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

pub(crate) struct Table {
    worker: usize,
    slots: Vec<Option<Connection>>,
    /// The next id of each free slot.
    free: Vec<ConnId>,
    len: usize,
    outbound: usize,
    /// Slots that have changed, to be attended to at the end of the turn.
    listed: Vec<usize>,
    /// The slot that may borrow from the read buffer, and that buffer's addresses.
    pub(super) lender: (usize, Range<usize>),
    pub(super) pipe: Option<Pipe>,
    pub(crate) common: Common,
}

impl Table {
    pub(crate) fn new(
        worker: usize,
        rules: ConnLimits,
        entrances: Arc<[ListenerConfig]>,
        reply_path: Arc<dyn ReplyPath>,
        network: Option<Network>,
    ) -> Self {
        let common = Common {
            rules,
            entrances,
            reply_path,
            network,
            draining: false,
            received: 0,
            sent: 0,
            held: 0,
            most_held: 0,
            pool: Pool::default(),
        };
        Self {
            worker,
            slots: Vec::new(),
            free: Vec::new(),
            len: 0,
            outbound: 0,
            pipe: None,
            listed: Vec::new(),
            lender: (0, 0..0),
            common,
        }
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

    pub(crate) fn insert_inbound(&mut self, accepted: Accepted, now: Time) -> ConnId {
        self.insert(|id, rules| Connection::inbound(id, accepted, rules, now))
    }

    pub(crate) fn insert_outbound(&mut self, to: Endpoint, at: Time) -> ConnId {
        self.insert(|id, rules| Connection::outbound(id, to, rules, at))
    }

    /// For one that another worker has removed.
    pub(crate) fn insert_moved(&mut self, conn: Connection) -> ConnId {
        self.common.held += conn.held();
        self.common.most_held = self.common.most_held.max(conn.held());
        self.insert(|id, _| Connection {
            id,
            listed: false,
            routine: false,
            ..conn
        })
    }

    fn insert(&mut self, make: impl FnOnce(ConnId, &ConnLimits) -> Connection) -> ConnId {
        let id = self.free.pop().unwrap_or_else(|| {
            assert!(
                self.slots.len() < ConnId::SLOTS,
                "a worker holds at most 2^24 connections"
            );
            self.slots.push(None);
            ConnId::first(self.worker, self.slots.len() - 1)
        });
        let conn = make(id, &self.common.rules);
        self.outbound += usize::from(conn.is_outbound());
        self.slots[id.index()] = Some(conn);
        self.len += 1;
        id
    }

    pub(crate) fn remove(&mut self, index: usize) -> Connection {
        let conn = self.slots[index].take().expect("a slot is freed once");
        self.free.extend(conn.id.successor());
        self.len -= 1;
        self.outbound -= usize::from(conn.is_outbound());
        self.common.held -= conn.held();
        conn
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&Connection> {
        self.slots.get(index)?.as_ref()
    }

    /// Unlike [`edit`](Self::edit), this doesn't list it.
    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut Connection> {
        self.slots.get_mut(index)?.as_mut()
    }

    /// The connection with this id, even if the service is done with it.
    #[inline]
    pub(crate) fn find(&mut self, id: ConnId) -> Option<&mut Connection> {
        self.slots
            .get_mut(id.index())?
            .as_mut()
            .filter(|conn| conn.id == id)
    }

    /// The index of a connection whose `on_close` has not run.
    #[inline]
    pub(crate) fn locate(&self, id: ConnId) -> Result<usize, Missing> {
        match self.get(id.index()) {
            Some(conn) if conn.id == id && conn.phase < Phase::Lingering => Ok(id.index()),
            _ if id.worker() != self.worker => Err(Missing::OtherWorker),
            _ => Err(Missing::Gone),
        }
    }

    /// An occupied slot, which will be attended to at the end of the turn.
    #[inline(always)]
    pub(crate) fn edit(&mut self, index: usize) -> (&mut Connection, &mut Common) {
        let conn = self.slots[index]
            .as_mut()
            .expect("a slot is freed only after its callbacks");
        if !mem::replace(&mut conn.listed, true) {
            self.listed.push(index);
        }
        (conn, &mut self.common)
    }

    /// Lets one connection's output refer to `bytes`, until the next call.
    #[inline]
    pub(crate) fn lend(&mut self, index: usize, bytes: &[u8]) {
        let addresses = bytes.as_ptr_range();
        self.lender = (index, addresses.start.addr()..addresses.end.addr());
    }

    #[inline]
    pub(crate) fn has_listed(&self) -> bool {
        !self.listed.is_empty()
    }

    /// Exchanges the list for an empty one. Its slots count as listed until they are `attended`.
    #[inline]
    pub(crate) fn swap_listed(&mut self, empty: &mut Vec<usize>) {
        mem::swap(&mut self.listed, empty);
    }

    /// Takes a slot off the list, or leaves it for the next turn if its budget left work undone.
    #[inline]
    pub(crate) fn attended(&mut self, index: usize) {
        let (conn, _) = self.edit(index);
        conn.routine = conn.is_at_rest();
        conn.listed = conn.has_input() || conn.can_send() || conn.can_proceed();
        if conn.listed {
            self.listed.push(index);
        }
    }
}

impl std::ops::Index<usize> for Table {
    type Output = Connection;

    #[inline]
    fn index(&self, index: usize) -> &Connection {
        self.get(index)
            .expect("a slot is freed only after its callbacks")
    }
}
