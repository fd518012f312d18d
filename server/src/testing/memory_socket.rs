//! A TCP connection in memory, between the server and a test's peer.

use crate::net::address::Address;
use crate::net::socket::{MemorySocket, Readiness, Socket, Waker};
use crate::sys::Mutex;
use rustix::io::Errno;
use std::collections::VecDeque;
use std::io::{IoSlice, Read};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::sync::mpsc::Sender;
use std::sync::{Arc, MutexGuard};

/// A peer with this many unread bytes stops receiving, so that an endless reply cannot keep the
/// server running for ever.
const MAX_UNREAD: usize = 16 << 20;

/// The bytes of one direction.
#[derive(Default)]
pub(super) struct Flow {
    pub(super) in_flight: VecDeque<u8>,
    pub(super) arrived: VecDeque<u8>,
    pub(super) end_is_sent: bool,
    pub(super) end_has_arrived: bool,
}

impl Flow {
    fn can_advance(&self, room: usize) -> bool {
        match self.in_flight.is_empty() {
            true => self.end_is_sent && !self.end_has_arrived,
            false => self.arrived.len() < room,
        }
    }

    fn advance(&mut self, most: usize, room: usize) {
        let len = self
            .in_flight
            .len()
            .min(most)
            .min(room.saturating_sub(self.arrived.len()));
        self.arrived.extend(self.in_flight.drain(..len));
        self.end_has_arrived = self.end_is_sent && self.in_flight.is_empty() && len < most;
    }
}

#[derive(Default)]
pub(super) struct State {
    pub(super) to_server: Flow,
    pub(super) to_peer: Flow,
    pub(super) is_reset: bool,
    pub(super) peer_is_stalled: bool,
    pub(super) peer_has_closed: bool,
    server_has_closed: bool,
    resets_on_close: bool,
    /// The size of the server's send buffer, and of its receive buffer.
    window: usize,
    waker: Option<Waker>,
    /// By `Direction`, whether a [`Transfer`] for it exists.
    has_transfer: [bool; 2],
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    ToServer,
    ToPeer,
}

impl State {
    fn can_advance(&self, direction: Direction) -> bool {
        !self.is_reset
            && match direction {
                Direction::ToServer => self.to_server.can_advance(self.window),
                Direction::ToPeer => !self.peer_is_stalled && self.to_peer.can_advance(MAX_UNREAD),
            }
    }

    /// Lets up to `most` bytes arrive. Bytes that arrive at a closed socket reset the connection.
    fn advance(&mut self, direction: Direction, most: usize) {
        let (flow, room, is_closed) = match direction {
            Direction::ToServer => (&mut self.to_server, self.window, self.server_has_closed),
            Direction::ToPeer => (&mut self.to_peer, MAX_UNREAD, self.peer_has_closed),
        };
        if is_closed && !flow.in_flight.is_empty() {
            return self.reset();
        }
        flow.advance(most, room);
        self.wake(match direction {
            Direction::ToServer => Readiness {
                readable: true,
                unusual: self.to_server.end_has_arrived,
                ..Default::default()
            },
            Direction::ToPeer => Readiness {
                writable: true,
                ..Default::default()
            },
        });
    }

    pub(super) fn reset(&mut self) {
        self.is_reset = true;
        self.wake(Readiness {
            readable: true,
            writable: true,
            unusual: true,
            broken: true,
            hung_up: true,
        });
    }

    fn wake(&self, readiness: Readiness) {
        self.waker.iter().for_each(|wake| wake(readiness));
    }
}

#[derive(Clone)]
pub(super) struct MemoryConnection(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Counts the connections of a network in the order in which they were made.
    number: u32,
    transfers: Sender<Transfer>,
}

impl MemoryConnection {
    /// A connection, and the server's end of it, which has the address `local`. The connection sends
    /// to `transfers` when something can arrive, so that nobody has to look at idle connections.
    pub(super) fn new(
        number: u32,
        window: usize,
        local: SocketAddr,
        transfers: Sender<Transfer>,
    ) -> (Self, Socket) {
        let state = Mutex::new(State {
            window,
            ..State::default()
        });
        let shared = Self(Arc::new(Shared {
            state,
            number,
            transfers,
        }));
        (
            shared.clone(),
            Socket::Memory(Box::new(Arc::new(ServerEnd { shared, local }))),
        )
    }

    pub(super) fn lock(&self) -> StateGuard<'_> {
        StateGuard {
            state: self.0.state.lock(),
            connection: self,
        }
    }
}

/// Access to a connection's state. Dropping the guard announces each transfer that has become possible.
pub(super) struct StateGuard<'a> {
    state: MutexGuard<'a, State>,
    connection: &'a MemoryConnection,
}

impl Deref for StateGuard<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for StateGuard<'_> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for StateGuard<'_> {
    fn drop(&mut self) {
        for direction in [Direction::ToServer, Direction::ToPeer] {
            if !self.has_transfer[direction as usize] && self.can_advance(direction) {
                self.has_transfer[direction as usize] = true;
                // This fails only once the network is gone.
                let _ = self.connection.0.transfers.send(Transfer {
                    order: (self.connection.0.number, direction),
                    connection: self.connection.clone(),
                });
            }
        }
    }
}

/// A direction of a connection in which something could arrive when the transfer was announced.
/// Each direction has at most one transfer at a time.
pub(super) struct Transfer {
    order: (u32, Direction),
    connection: MemoryConnection,
}

impl Transfer {
    /// Sorts older connections first, and within a connection the bytes for the server.
    pub(super) fn order(&self) -> (u32, Direction) {
        self.order
    }

    /// Lets up to `most` bytes arrive, if that is still possible. A new transfer is announced for the rest.
    pub(super) fn run(self, most: usize) {
        let (mut state, direction) = (self.connection.lock(), self.order.1);
        state.has_transfer[direction as usize] = false;
        if state.can_advance(direction) {
            state.advance(direction, most);
        }
    }
}

struct ServerEnd {
    shared: MemoryConnection,
    local: SocketAddr,
}

impl MemorySocket for Arc<ServerEnd> {
    #[cfg(feature = "upgrade")]
    fn duplicate(&self) -> Socket {
        Socket::Memory(Box::new(self.clone()))
    }

    fn receive(&self, buffer: &mut [u8], peek: bool) -> Result<usize, Errno> {
        let state = &mut *self.shared.lock();
        let flow = &mut state.to_server;
        match (&*flow.arrived.make_contiguous()).read(buffer).unwrap_or(0) {
            0 if state.is_reset => Err(Errno::CONNRESET),
            0 if !flow.end_has_arrived => Err(Errno::AGAIN),
            len => {
                flow.arrived.drain(..if peek { 0 } else { len });
                Ok(len)
            }
        }
    }

    fn send(&self, slices: &[IoSlice]) -> Result<usize, Errno> {
        let state = &mut *self.shared.lock();
        let queue = &mut state.to_peer.in_flight;
        let mut room = state.window - queue.len();
        if state.is_reset || state.to_peer.end_is_sent {
            return Err(Errno::PIPE);
        } else if room == 0 {
            return Err(Errno::AGAIN);
        }
        let queued = queue.len();
        for slice in slices {
            queue.extend(&slice[..slice.len().min(room)]);
            room = room.saturating_sub(slice.len());
        }
        Ok(queue.len() - queued)
    }

    fn unacknowledged(&self) -> usize {
        self.shared.lock().to_peer.in_flight.len()
    }

    fn end_output(&self) {
        self.shared.lock().to_peer.end_is_sent = true;
    }

    fn reset_on_close(&self) {
        self.shared.lock().resets_on_close = true;
    }

    fn local(&self) -> Address {
        Address::Tcp(self.local)
    }

    fn set_waker(&self, waker: Waker) {
        let mut state = self.shared.lock();
        let unusual = state.is_reset || state.to_server.end_has_arrived;
        waker(Readiness {
            readable: unusual || !state.to_server.arrived.is_empty(),
            writable: state.to_peer.in_flight.len() < state.window,
            unusual,
            broken: state.is_reset,
            hung_up: state.is_reset,
        });
        state.waker = Some(waker);
    }
}

impl Drop for ServerEnd {
    fn drop(&mut self) {
        let state = &mut *self.shared.lock();
        (
            state.waker,
            state.server_has_closed,
            state.to_peer.end_is_sent,
        ) = (None, true, true);
        state.is_reset |= state.resets_on_close || !state.to_server.arrived.is_empty();
    }
}
