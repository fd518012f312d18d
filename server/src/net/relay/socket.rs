//! A stream of a relay's channel, as a connection's socket.

use super::channel::RelayChannel;
use super::frames::Frame;
use super::stream::Stream;
use crate::net::readiness::Waker;
use crate::saved::records::{self, Close, Tls};
use rustix::io::Errno;
use slab::Slab;
use std::io::IoSlice;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, PoisonError, RwLock};

/// Each socket's channel, and its stream's number there.
static SOCKETS: RwLock<Slab<(Arc<RelayChannel>, u32)>> = RwLock::new(Slab::new());

/// Like a descriptor, this is a position in a table of the process. A pointer would make every
/// connection larger.
pub(crate) struct RelayedSocket(u32);

impl RelayedSocket {
    pub(crate) fn new(channel: &Arc<RelayChannel>, number: u32, state: records::Stream) -> Self {
        channel.open(number, state);
        let mut sockets = SOCKETS.write().unwrap_or_else(PoisonError::into_inner);
        Self(sockets.insert((channel.clone(), number)) as u32)
    }

    fn place(&self) -> (Arc<RelayChannel>, u32) {
        SOCKETS.read().unwrap_or_else(PoisonError::into_inner)[self.0 as usize].clone()
    }

    fn with<R>(&self, f: impl FnOnce(&mut Stream, &mut Vec<u8>) -> R) -> R {
        let (channel, number) = self.place();
        channel.with(number, f)
    }

    #[cold]
    pub(crate) fn receive(&self, buffer: &mut [u8], peek: bool) -> Result<usize, Errno> {
        self.with(|stream, out| stream.receive(buffer, peek, out))
    }

    #[cold]
    pub(crate) fn send(&self, slices: &[IoSlice]) -> Result<usize, Errno> {
        self.with(|stream, out| stream.send(slices, out))
    }

    pub(crate) fn end_output(&self) {
        self.with(Stream::end_output);
    }

    /// Has the coming end of the output say that it had no `close_notify`.
    pub(crate) fn truncate(&self) {
        self.with(|stream, _| stream.truncate());
    }

    /// Whether the input has ended without `close_notify`.
    pub(crate) fn is_truncated(&self) -> bool {
        self.with(|stream, _| stream.state().is_truncated)
    }

    pub(crate) fn fail_on_close(&self, how: Close) {
        self.with(|stream, _| stream.fail_on_close(how));
    }

    /// How the other end has closed the stream, if it has.
    pub(crate) fn close_of_peer(&self) -> Option<Close> {
        self.with(|stream, _| stream.state().close.clone())
    }

    /// `waker` is called at once.
    pub(crate) fn set_waker(&self, waker: Waker) {
        self.with(|stream, _| stream.set_waker(waker));
    }

    /// Tells the other end that the handshake is done.
    pub(crate) fn announce(&self, tls: Tls) {
        let (channel, number) = self.place();
        channel.with(number, |_, out| Frame::Established(tls).write(number, out));
    }

    /// What the other end has [announced](Self::announce).
    pub(crate) fn take_established(&self) -> Option<Tls> {
        self.with(|stream, _| stream.take_established())
    }

    /// `pass` sends the channel's descriptor to the new process, and returns its number.
    pub(crate) fn save<E>(
        &self,
        pass: impl FnOnce(BorrowedFd) -> Result<u32, E>,
    ) -> Result<records::Relayed, E> {
        let (channel, number) = self.place();
        Ok(records::Relayed {
            channel: channel.save_stream(number, pass)?,
            number,
            stream: self.with(|stream, _| stream.state().clone()),
            ..Default::default()
        })
    }
}

impl Drop for RelayedSocket {
    fn drop(&mut self) {
        let mut sockets = SOCKETS.write().unwrap_or_else(PoisonError::into_inner);
        let (channel, number) = sockets.remove(self.0 as usize);
        if sockets.is_empty() {
            sockets.shrink_to_fit();
        }
        drop(sockets);
        channel.close(number);
    }
}
