use super::memory_socket::{MemoryConnection, State};
use super::simulation::Simulation;
use std::cell::RefCell;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::rc::Rc;
use std::{fmt, mem};

/// What a peer has seen of its connection.
///
/// This needs the cargo feature `testing`.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let client = server.connect();
/// assert_eq!(client.status(), Status::Open);
/// server.stop()?;
/// assert_eq!(client.status(), Status::Closed);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// More may arrive.
    Open,
    /// The server has ended its output cleanly.
    Closed,
    /// The connection was reset or refused.
    Reset,
}

/// The test's end of a connection: a client, or what the service has connected to.
///
/// Each call that reads bytes or the status first runs the server until it has no work at the
/// present time. Dropping a peer closes it, with a reset if it leaves bytes unread, as a socket
/// does. A peer implements `Read` and `Write`, so TLS or a client library can run over it; a read
/// that finds nothing fails with `WouldBlock`.
///
/// This needs the cargo feature `testing`.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let client = server.connect(); // Of a server that echoes.
/// client.stop_reading();
/// client.send("hello");
/// assert_eq!(client.read_text(), "");
/// client.resume_reading();
/// assert_eq!(client.read_text(), "hello");
/// ```
pub struct Peer {
    connection: MemoryConnection,
    address: SocketAddr,
    simulation: Rc<RefCell<Simulation>>,
}

impl Peer {
    pub(super) fn new(
        connection: MemoryConnection,
        address: SocketAddr,
        simulation: &Rc<RefCell<Simulation>>,
    ) -> Self {
        Self {
            connection,
            address,
            simulation: simulation.clone(),
        }
    }

    /// The address that the service knows this peer by.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Sends bytes. The bytes wait in the peer for as long as the server doesn't read.
    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        self.update(|state| {
            assert!(
                !state.to_server.end_is_sent,
                "the peer has shut its writing down"
            );
            state.to_server.in_flight.extend(bytes.as_ref());
        });
    }

    /// Takes all bytes that have arrived. At most 16 MiB arrive between two calls.
    pub fn read_bytes(&self) -> Vec<u8> {
        self.inspect(|state| mem::take(&mut state.to_peer.arrived).into())
    }

    /// Like [`read_bytes`](Self::read_bytes). Panics unless the bytes are UTF-8.
    #[track_caller]
    pub fn read_text(&self) -> String {
        String::from_utf8(self.read_bytes()).expect("the server sent text")
    }

    /// The state of the connection as the peer sees it, even if earlier bytes are still unread.
    pub fn status(&self) -> Status {
        self.inspect(|state| match state.to_peer.end_has_arrived {
            true => Status::Closed,
            false if state.is_reset => Status::Reset,
            false => Status::Open,
        })
    }

    /// Half-closes the connection: the server sees the end of input, and the peer goes on
    /// receiving.
    pub fn shutdown_write(&self) {
        self.update(|state| state.to_server.end_is_sent = true);
    }

    /// Resets the connection. What has not arrived is lost.
    pub fn reset(&self) {
        self.update(State::reset);
    }

    /// Stops receiving, like a client that hangs, until [`resume_reading`](Self::resume_reading).
    pub fn stop_reading(&self) {
        self.update(|state| state.peer_is_stalled = true);
    }

    /// Receives again.
    pub fn resume_reading(&self) {
        self.update(|state| state.peer_is_stalled = false);
    }

    fn update(&self, f: impl FnOnce(&mut State)) {
        f(&mut self.connection.lock());
        self.simulation.borrow_mut().settle_unless_seeded();
    }

    fn inspect<R>(&self, f: impl FnOnce(&mut State) -> R) -> R {
        self.simulation.borrow_mut().settle();
        f(&mut self.connection.lock())
    }
}

impl Read for Peer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inspect(|state| match state.to_peer.arrived.read(buffer)? {
            0 if state.to_peer.end_has_arrived || buffer.is_empty() => Ok(0),
            0 if state.is_reset => Err(ErrorKind::ConnectionReset.into()),
            0 => Err(ErrorKind::WouldBlock.into()),
            len => Ok(len),
        })
    }
}

impl Write for Peer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let state = &mut *self.connection.lock();
        (
            state.to_server.end_is_sent,
            state.peer_has_closed,
            state.peer_is_stalled,
        ) = (true, true, false);
        if !state.to_peer.arrived.is_empty() {
            state.reset();
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.address).finish()
    }
}
