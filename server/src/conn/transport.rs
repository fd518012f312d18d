//! A socket, what its edge-triggered events have said about it, and the state of each direction.

use super::priority::ConnPriority;
use super::transmit::{Transmit, file_too_short};
use crate::net::socket::{Readiness, Socket};
use crate::sys;
use bitflags::bitflags;
use coreloop_loop::Interest;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};

/// The state of one direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Open,
    /// The end is known, but has yet to be passed on: to the service for input, or to the peer for output.
    Ending,
    Ended,
}

bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    struct State: u8 {
        const READABLE = 1;
        const WRITABLE = 1 << 1;
        /// An event has announced an error.
        const FAILED = 1 << 2;
        /// Something else than data may wait in the socket: its end, an error, urgent data or
        /// descriptors. Until then a short read has emptied it, which saves a `recv`.
        const NEEDS_EXTRA_READ = 1 << 3;
        const WATCHES_OUTPUT = 1 << 4;
        const UNIX = 1 << 5;
        /// An event has said that both directions have ended.
        const HUNG_UP = 1 << 6;
    }
}

pub(crate) struct Transport {
    socket: Socket,
    state: State,
    input: Side,
    output: Side,
    priority: ConnPriority,
}

impl Transport {
    pub(super) fn new(socket: Socket, is_unix: bool) -> Self {
        let mut state = State::WRITABLE;
        state.set(State::UNIX, is_unix);
        Self {
            socket,
            state,
            input: Side::Open,
            output: Side::Open,
            priority: ConnPriority::default(),
        }
    }

    /// Replaces the socket by one that becomes writable when it has connected.
    pub(super) fn begin_connecting(&mut self, socket: Socket, is_unix: bool) {
        (self.socket, self.state) = (socket, State::WATCHES_OUTPUT);
        self.state.set(State::UNIX, is_unix);
    }

    #[inline]
    pub(crate) fn socket(&self) -> &Socket {
        &self.socket
    }

    #[inline]
    pub(crate) fn priority(&self) -> ConnPriority {
        self.priority
    }

    #[inline]
    pub(super) fn priority_mut(&mut self) -> &mut ConnPriority {
        &mut self.priority
    }

    pub(super) fn is_unix(&self) -> bool {
        self.state.contains(State::UNIX)
    }

    #[inline(always)]
    pub(super) fn input(&self) -> Side {
        self.input
    }

    #[inline]
    pub(super) fn set_input(&mut self, side: Side) {
        self.input = side;
    }

    #[inline(always)]
    pub(super) fn output(&self) -> Side {
        self.output
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn set_sides(&mut self, input: Side, output: Side) {
        (self.input, self.output) = (input, output);
    }

    /// Takes no more output. What is queued is sent before [`send_end`](Self::send_end).
    pub(super) fn end_output(&mut self) {
        if self.output == Side::Open {
            self.output = Side::Ending;
        }
    }

    /// Sends FIN, if the output is ending.
    pub(super) fn send_end(&mut self) {
        if self.output == Side::Ending {
            self.socket.end_output();
            self.output = Side::Ended;
        }
    }

    /// After a failure: nothing more is sent, and the socket is read until it is empty.
    pub(super) fn break_off(&mut self) {
        self.output = Side::Ended;
        self.state |= State::READABLE | State::WRITABLE | State::NEEDS_EXTRA_READ;
        self.socket.reset_on_close();
    }

    #[inline]
    pub(super) fn note(&mut self, ready: Readiness) {
        let bit = |holds: bool, bit: State| bit.bits() * u8::from(holds);
        self.state |= State::from_bits_retain(
            bit(ready.readable, State::READABLE)
                | bit(ready.writable, State::WRITABLE)
                | bit(ready.broken, State::FAILED)
                | bit(ready.hung_up, State::HUNG_UP)
                | bit(ready.unusual, State::NEEDS_EXTRA_READ),
        );
    }

    /// What to watch the socket for. Room to write is left out until it is lacking, since a new
    /// socket would report it at once, and cost a turn.
    pub(crate) fn interest(&self) -> Interest {
        let input = match self.priority.is_high() {
            true => Interest::READ | Interest::EDGE | Interest::HIGH_PRIORITY,
            false => Interest::READ | Interest::EDGE,
        };
        match self.state.contains(State::WATCHES_OUTPUT) {
            true => input | Interest::WRITE,
            false => input,
        }
    }

    /// True if the [interest](Self::interest) has changed. A Unix socket reports room whenever
    /// its peer reads, so it is watched for room only while output is waiting.
    #[inline]
    pub(super) fn review_interest(&mut self, has_output: bool) -> bool {
        let before = self.state.contains(State::WATCHES_OUTPUT);
        let after = !self.is_writable() || before && (has_output || !self.is_unix());
        self.state.set(State::WATCHES_OUTPUT, after);
        self.priority.take_change() | (after != before)
    }

    /// Whether both directions are open, there is room to write, nothing to read and no error.
    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        let events = self.state & (State::READABLE | State::WRITABLE | State::FAILED);
        (events == State::WRITABLE) & (self.input == Side::Open) & (self.output == Side::Open)
    }

    /// Has the next read and write ask the kernel, even though no event has come.
    pub(super) fn assume_ready(&mut self) {
        self.state |= State::READABLE | State::WRITABLE;
    }

    #[inline(always)]
    pub(super) fn is_readable(&self) -> bool {
        self.state.contains(State::READABLE)
    }

    #[inline(always)]
    pub(super) fn is_writable(&self) -> bool {
        self.state.contains(State::WRITABLE)
    }

    /// Whether the peer has closed its socket without an error, and so reads no more either. Only a
    /// Unix socket shows this: to TCP it looks like a half-close.
    #[inline]
    pub(super) fn has_peer_closed(&self) -> bool {
        let events = self.state & (State::UNIX | State::HUNG_UP | State::FAILED);
        events == State::UNIX | State::HUNG_UP
    }

    /// Takes the error that an event has announced.
    #[inline]
    pub(super) fn take_error(&self) -> Option<io::Error> {
        let pending = || self.socket.kernel()?.take_error().ok()?;
        self.state
            .contains(State::FAILED)
            .then(|| pending().unwrap_or_else(|| ErrorKind::ConnectionReset.into()))
    }

    /// `None` if there is nothing to read, and zero at the end of input.
    #[inline(always)]
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let received = match self.is_unix() {
            false => unless_blocked(self.socket.receive(buffer, RecvFlags::empty()))?,
            true => self.receive_from_unix(buffer)?,
        };
        self.note_read(received, buffer.len());
        Ok(received)
    }

    #[inline(always)]
    fn note_read(&mut self, received: Option<usize>, room: usize) {
        let needs_extra_read = self.state.contains(State::NEEDS_EXTRA_READ);
        let may_have_more = received.is_some_and(|n| n == room || needs_extra_read);
        self.state.set(State::READABLE, may_have_more);
    }

    pub(super) fn can_append(&self) -> bool {
        !self.is_unix() && self.socket.kernel().is_some()
    }

    /// Like `receive`, for at most `most` bytes, which go into the spare capacity of `buffer`.
    pub(super) fn append(
        &mut self,
        buffer: &mut Vec<u8>,
        most: usize,
    ) -> io::Result<Option<usize>> {
        let socket = self.socket.kernel().ok_or(Errno::NOTSOCK)?;
        let room = most.min(buffer.capacity() - buffer.len());
        let received = unless_blocked(sys::receive_appending(socket, buffer, room))?;
        self.note_read(received, room);
        Ok(received)
    }

    /// Notes that `splice` has found no data. Only the end, an error or urgent data can be left then.
    pub(super) fn note_no_data(&mut self) {
        self.state.set(State::READABLE, self.may_have_ended());
    }

    /// A read also ends at descriptors that the peer has passed, and only `recvmsg` says so.
    #[inline(always)]
    fn receive_from_unix(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let socket = self.socket.kernel().ok_or(Errno::NOTSOCK)?;
        let received = unless_blocked(sys::receive_past_descriptors(socket, buffer))?;
        Ok(received.map(|(len, had_descriptors)| {
            if had_descriptors {
                self.state |= State::NEEDS_EXTRA_READ;
            }
            len
        }))
    }

    /// Copies input without taking it. Zero if there is none, or at the end of input.
    pub(crate) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(unless_blocked(self.socket.receive(buffer, RecvFlags::PEEK))?.unwrap_or(0))
    }

    /// Takes as many bytes as `buffer` has, which `peek` has shown to be there.
    pub(super) fn skip(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.state |= State::READABLE;
        match self.socket.receive(buffer, RecvFlags::empty())? {
            n if n == buffer.len() => Ok(()),
            _ => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Whether an event has announced something else than data.
    pub(super) fn may_have_ended(&self) -> bool {
        self.state.contains(State::NEEDS_EXTRA_READ)
    }

    /// Runs `sendfile` or `splice` for `len` bytes. `None` if the socket is full, which a short
    /// count of these calls does not show.
    pub(super) fn send_in_bulk(
        &mut self,
        len: usize,
        send: impl FnOnce(&socket2::Socket) -> Result<usize, Errno>,
    ) -> io::Result<Option<usize>> {
        let socket = self.socket.kernel().ok_or(Errno::NOTSOCK)?;
        let sent = unless_blocked(sys::without_sigpipe(len, || send(socket)))?;
        // If the socket fails half-way, these calls consume its error and return a count. The next
        // read would then take the reset for a clean end.
        if sent.is_some_and(|sent| sent < len) && socket.peer_addr().is_err() {
            return Err(Errno::CONNRESET.into());
        }
        self.state.set(State::WRITABLE, sent.is_some());
        Ok(sent)
    }
}

impl Transmit for Transport {
    #[inline(always)]
    fn send(&mut self, slices: &[IoSlice], more: bool) -> io::Result<usize> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::MORE, more);
        let sent = unless_blocked(self.socket.send(slices, flags))?.unwrap_or(0);
        let is_all = sent == slices.iter().map(|slice| slice.len()).sum();
        self.state.set(State::WRITABLE, is_all);
        Ok(sent)
    }

    fn send_file(&mut self, file: &File, mut offset: u64, len: usize) -> io::Result<usize> {
        if self.socket.kernel().is_none() {
            return self.send_copy(file, offset, len);
        }
        let send = |socket: &_| rustix::fs::sendfile(socket, file, Some(&mut offset), len);
        match self.send_in_bulk(len, send)? {
            Some(0) => Err(file_too_short()),
            sent => Ok(sent.unwrap_or(0)),
        }
    }
}

#[inline]
fn unless_blocked<T>(result: Result<T, Errno>) -> io::Result<Option<T>> {
    match result {
        Err(Errno::AGAIN) => Ok(None),
        other => Ok(Some(other?)),
    }
}
