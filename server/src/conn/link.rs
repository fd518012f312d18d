//! Linked connections: one reads only as fast as another sends, and may pass its input straight on.

use super::close_reason::CloseReason;
use super::connection::{Connection, Pause};
use super::id::{ConnId, Missing};
use super::pipe::Pipe;
use super::stream::Stream;
use super::table::Table;
use coreloop_loop::Time;
use std::mem;

/// After a read of this size, more is likely to follow, and `splice` beats copying.
const BULK: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Link {
    sink: Option<ConnId>,
    mode: Mode,
    /// Connections that are paused until this one has room.
    waiting: Vec<ConnId>,
    /// Some connection has named it as its sink.
    is_sink: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Throttle,
    Copy,
    Splice,
}

impl Link {
    #[inline]
    pub(super) fn holds_others_back(&self) -> bool {
        !self.waiting.is_empty()
    }
}

/// # Linked connections
///
/// Both must be on this worker, as an outbound one is that the callback has just made.
impl Stream<'_> {
    /// Reads from this connection only while `sink` is not congested, whatever its own output
    /// does. `None`, or the end of `sink`, undoes this and [`relay_to`](Self::relay_to).
    pub fn throttle_by(&mut self, sink: Option<ConnId>) -> Result<(), Missing> {
        self.link(sink, Mode::Throttle)
    }

    /// Writes all further input to `sink`, as fast as that takes it, in place of calling
    /// `on_data`. Bulk goes through `splice` unless either side has TLS or a rate.
    ///
    /// [`on_eof`](crate::Service::on_eof) still runs, and decides how to pass the end on. Input
    /// that `sink` no longer takes closes this connection. A shutdown counts a relay as busy.
    pub fn relay_to(&mut self, sink: ConnId) -> Result<(), Missing> {
        self.link(Some(sink), Mode::Copy)
    }

    fn link(&mut self, sink: Option<ConnId>, mode: Mode) -> Result<(), Missing> {
        if let Some(sink) = sink {
            let sink = self.table.locate(sink)?;
            self.table.edit(sink).0.extras().link.is_sink = true;
        }
        self.table.edit(self.index).0.set_link(sink, mode);
        Ok(())
    }
}

impl Connection {
    fn set_link(&mut self, sink: Option<ConnId>, mode: Mode) {
        let link = &mut self.extras().link;
        (link.sink, link.mode) = (sink, mode);
        self.resume(Pause::Sink);
        self.set_self_throttled(sink.is_none() && !self.is_outbound());
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.has_extra(|extras| extras.link.sink.is_some() || extras.link.is_sink)
    }

    #[inline]
    pub(crate) fn sink(&self) -> Option<ConnId> {
        self.extras.as_ref()?.link.sink
    }

    #[inline(always)]
    pub(crate) fn relays(&self) -> bool {
        self.has_extra(|extras| extras.link.mode != Mode::Throttle)
    }

    #[inline(always)]
    pub(crate) fn wants_to_splice(&self) -> bool {
        self.has_extra(|extras| extras.link.mode == Mode::Splice)
    }

    fn note_read(&mut self, len: usize) {
        if let Some(extras) = &mut self.extras {
            extras.link.mode = if len >= BULK {
                Mode::Splice
            } else {
                Mode::Copy
            };
        }
    }
}

impl Table {
    /// Pauses a connection if its sink has no room.
    pub(crate) fn heed_sink(&mut self, index: usize) {
        let (source, relays) = (self[index].id, self[index].relays());
        let Some(sink) = self[index].sink() else {
            return;
        };
        let Ok(sink) = self.locate(sink) else {
            if !relays {
                self.edit(index).0.set_link(None, Mode::Throttle);
            }
            return;
        };
        // A relay has no use for a queue: the kernel's buffers are enough.
        if self[sink].congested || relays && self[sink].backlog() > 0 && !self[sink].can_send() {
            self.edit(sink).0.extras().link.waiting.push(source);
            self.edit(index).0.pause(Pause::Sink);
        }
    }

    /// Resumes the connections that wait for this one.
    pub(crate) fn release_sources(&mut self, index: usize) {
        let Some(extras) = self.get_mut(index).and_then(|sink| sink.extras.as_mut()) else {
            return;
        };
        for source in mem::take(&mut extras.link.waiting) {
            if let Ok(source) = self.locate(source) {
                self.edit(source).0.resume(Pause::Sink);
            }
        }
    }

    /// The sink of a relay. If that takes no more, this closes the relay.
    fn relay_sink(&mut self, index: usize) -> Option<usize> {
        let sink = self
            .locate(self[index].sink()?)
            .ok()
            .filter(|&sink| self[sink].takes_output());
        if sink.is_none() {
            let (source, common) = self.edit(index);
            source.close(source.plain_reason(common), common);
        }
        sink
    }

    /// Passes a relay's input on.
    pub(crate) fn relay(&mut self, index: usize, bytes: &[u8], now: Time) {
        let Some(sink) = self.relay_sink(index) else {
            return;
        };
        self.lend(sink, bytes);
        Stream {
            table: self,
            index: sink,
            now,
        }
        .write(bytes);
        self.lend(sink, &[]);
        if bytes.len() >= Stream::LARGE {
            let (sink, common) = self.edit(sink);
            sink.flush(bytes, common, now);
        }
        self.edit(index).0.note_read(bytes.len());
        self.heed_sink(index);
    }

    /// Moves a relay's input from socket to socket. False if it has to be read instead, which is
    /// also how its end, errors and urgent data are found.
    pub(crate) fn splice(&mut self, index: usize, now: Time) -> bool {
        let source = &self[index];
        let is_free = |sink: &Connection| {
            sink.takes_output()
                && sink.is_transparent()
                && !sink.owes_output()
                && sink.transport.is_writable()
        };
        let sink = source.sink().and_then(|sink| self.locate(sink).ok());
        let Some(sink) = sink.filter(|&sink| {
            is_free(&self[sink])
                && source.can_receive()
                && source.delivers()
                && source.is_transparent()
                && !source.has_unread()
        }) else {
            return false;
        };
        let Ok(mut pipe) = self.pipe.take().map_or_else(Pipe::new, Ok) else {
            return false;
        };
        let (source, _) = self.edit(index);
        let moved = pipe.fill(&source.transport);
        source.note_read(moved);
        if moved > 0 {
            source.activity.touch(now);
            let (sink, common) = self.edit(sink);
            sink.activity.touch(now);
            common.received += moved as u64;
            match pipe
                .empty_into(&mut sink.transport)
                .inspect(|rest| common.sent += (moved - rest.len()) as u64)
            {
                Ok(rest) if rest.is_empty() => {}
                Ok(rest) => sink.write(common, |output| output.push_shared(&rest)),
                Err(error) => sink.kill(CloseReason::Io(error), common),
            }
            self.heed_sink(index);
        }
        self.pipe = Some(pipe).filter(Pipe::is_empty);
        moved > 0
    }
}
