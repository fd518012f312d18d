//! A socket, and what its edge-triggered events have said about it.

use super::wire::{Wire, file_too_short};
use crate::net::socket::{Channel, Readiness};
use crate::sys;
use coreloop_loop::Interest;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use socket2::Socket;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice};

pub(crate) struct Transport {
    pub(crate) channel: Channel,
    is_unix: bool,
    readable: bool,
    writable: bool,
    /// Saves the `recv` that would only say "nothing more". It stops holding once something else
    /// than data waits in the socket: its end, an error, urgent data or descriptors.
    short_read_drains: bool,
    broken: bool,
    watches_output: bool,
}

impl Transport {
    pub(super) fn new(channel: Channel, is_unix: bool) -> Self {
        Self {
            channel,
            is_unix,
            readable: false,
            writable: true,
            short_read_drains: true,
            broken: false,
            watches_output: false,
        }
    }

    /// For a socket that becomes writable when it has connected.
    pub(super) fn connecting(channel: Channel, is_unix: bool) -> Self {
        Self {
            writable: false,
            watches_output: true,
            ..Self::new(channel, is_unix)
        }
    }

    pub(super) fn is_unix(&self) -> bool {
        self.is_unix
    }

    #[inline]
    pub(crate) fn note(&mut self, ready: Readiness) {
        self.readable |= ready.readable;
        self.writable |= ready.writable;
        self.broken |= ready.broken;
        self.short_read_drains &= !ready.unusual;
    }

    /// What to watch it for. Room to write is left out until it is lacking, since a socket would
    /// report it at once, and cost a turn.
    pub(crate) fn interest(&self) -> Interest {
        let input = Interest::READ | Interest::EDGE;
        if self.watches_output {
            input | Interest::WRITE
        } else {
            input
        }
    }

    /// True if the [interest](Self::interest) has changed. A Unix socket reports room whenever
    /// its peer reads, so it is watched for that no longer than it has output waiting.
    #[inline]
    pub(super) fn review_interest(&mut self, has_output: bool) -> bool {
        let before = self.watches_output;
        self.watches_output = !self.writable || before && (has_output || !self.is_unix);
        self.watches_output != before
    }

    /// Whether it waits for input, and nothing is wrong.
    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        !self.readable & self.writable & !self.broken
    }

    /// Has the next read and write ask the kernel, even though no event has come.
    pub(crate) fn assume_ready(&mut self) {
        (self.readable, self.writable) = (true, true);
    }

    #[inline]
    pub(super) fn is_readable(&self) -> bool {
        self.readable
    }

    #[inline]
    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The error that an event announced.
    #[inline]
    pub(super) fn failure(&self) -> Option<io::Error> {
        let pending = || self.channel.socket()?.take_error().ok()?;
        self.broken
            .then(|| pending().unwrap_or_else(|| ErrorKind::ConnectionReset.into()))
    }

    /// `None` if there is nothing to read, and zero at the end of input.
    #[inline(always)]
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let received = match self.is_unix {
            false => unless_blocked(self.channel.receive(buffer, RecvFlags::empty()))?,
            true => self.receive_from_unix(buffer)?,
        };
        self.readable = received.is_some_and(|n| n == buffer.len() || !self.short_read_drains);
        Ok(received)
    }

    /// A read also ends at descriptors that the peer has passed, and only `recvmsg` says so.
    #[inline(always)]
    fn receive_from_unix(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let received =
            sys::receive_past_descriptors(self.channel.socket().ok_or(Errno::NOTSOCK)?, buffer);
        Ok(unless_blocked(received)?.map(|(len, had_descriptors)| {
            self.short_read_drains &= !had_descriptors;
            len
        }))
    }

    /// Zero if there is nothing, or the end.
    pub(super) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(unless_blocked(self.channel.receive(buffer, RecvFlags::PEEK))?.unwrap_or(0))
    }

    /// Takes as many bytes as `buffer` has, which `peek` has shown to be there.
    pub(super) fn skip(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.readable = true;
        match self.channel.receive(buffer, RecvFlags::empty())? {
            n if n == buffer.len() => Ok(()),
            _ => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    /// Whether an event has announced something else than data.
    pub(super) fn may_have_ended(&self) -> bool {
        !self.short_read_drains
    }

    /// For calls whose short count doesn't show that the socket is full. `None` if it is.
    pub(super) fn send_in_bulk(
        &mut self,
        len: usize,
        send: impl FnOnce(&Socket) -> Result<usize, Errno>,
    ) -> io::Result<Option<usize>> {
        let socket = self.channel.socket().ok_or(Errno::NOTSOCK)?;
        let sent = unless_blocked(sys::without_sigpipe(len, || send(socket)))?;
        self.writable = sent.is_some();
        Ok(sent)
    }
}

impl Wire for Transport {
    #[inline(always)]
    fn send(&mut self, slices: &[IoSlice], more: bool) -> io::Result<usize> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::MORE, more);
        let sent = unless_blocked(self.channel.send(slices, flags))?.unwrap_or(0);
        self.writable = sent == slices.iter().map(|slice| slice.len()).sum();
        Ok(sent)
    }

    fn send_file(&mut self, file: &File, mut offset: u64, len: usize) -> io::Result<usize> {
        if self.channel.socket().is_none() {
            return self.send_copy(file, offset, len);
        }
        let send = |socket: &Socket| rustix::fs::sendfile(socket, file, Some(&mut offset), len);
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
