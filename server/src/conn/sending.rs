//! A connection's output: queueing it, flushing it, and backpressure.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Pause, Side};
use super::deadlines::Stall;
use super::extras::Extras;
use super::output::Output;
use coreloop_loop::Time;

/// More queued files than this congest a connection, since each may hold a descriptor.
const FILES_HIGH_WATER: usize = 16;

impl Connection {
    /// Bytes that the service has written, and that have not left.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.buffers
            .as_ref()
            .map_or(0, |buffers| buffers.output.len())
    }

    /// Whether anything has yet to reach the kernel, replies that are out included.
    #[inline]
    pub(crate) fn owes_output(&self) -> bool {
        self.buffers
            .as_ref()
            .is_some_and(|buffers| !buffers.output.is_empty())
            || self.has_extra(Extras::holds_output)
    }

    /// Whether the output refers to the read buffer.
    #[inline]
    pub(crate) fn has_loan(&self) -> bool {
        self.buffers
            .as_ref()
            .is_some_and(|buffers| buffers.output.has_loan())
    }

    #[inline]
    pub(super) fn takes_output(&self) -> bool {
        self.is_open() && self.output == Side::Open
    }

    /// Lets `write` add to the output, if that still takes any.
    #[inline(always)]
    pub(super) fn write(&mut self, common: &mut Common, write: impl FnOnce(&mut Output)) {
        if !self.takes_output() {
            return;
        }
        let buffers = self.buffers(common);
        if buffers.overloaded {
            return self.kill(CloseReason::SlowConsumer, common);
        }
        write(&mut buffers.output);
        if buffers.output.len() > self.high_water as usize {
            self.note_congestion();
        }
    }

    /// Takes back what was written since the backlog was `len`.
    pub(crate) fn unwrite(&mut self, len: usize) {
        if let Some(buffers) = &mut self.buffers {
            buffers.output.truncate(len);
        }
    }

    /// Whether some of the service's output waits for nothing but the socket.
    #[inline]
    pub(super) fn has_output_to_pass(&self) -> bool {
        self.buffers
            .as_ref()
            .is_some_and(|buffers| buffers.output.can_leave())
            && self.filters_admit_output()
    }

    /// Whether anything waits for nothing but the socket.
    #[inline]
    pub(super) fn has_output_to_send(&self) -> bool {
        self.has_output_to_pass() || self.has_extra(Extras::holds_output)
    }

    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.has_output_to_send() && self.transport.is_writable()
    }

    /// Sends once. Afterwards the output no longer refers to `read_buffer`.
    #[inline(always)]
    pub(crate) fn flush(&mut self, read_buffer: &[u8], common: &mut Common, now: Time) {
        let sent = match (self.is_transparent(), &mut self.buffers) {
            (true, Some(buffers)) if buffers.output.can_leave() => {
                match self.transport.is_writable() {
                    true => buffers.output.send(read_buffer, &mut self.transport),
                    false => Ok(0),
                }
            }
            (true, _) => return,
            (false, _) => self.send_filtered(read_buffer, now),
        };
        common.sent += *sent.as_ref().unwrap_or(&0) as u64;
        match (sent, &mut self.buffers) {
            (Err(error), _) => {
                let reason = self.send_failure(error);
                self.kill(reason, common);
            }
            (Ok(1..), Some(buffers))
                if buffers.output.is_empty() && self.transport.is_writable() =>
            {
                buffers.stall = None;
                self.activity.touch(now);
            }
            (Ok(sent), _) => self.keep_unsent(sent, read_buffer, common, now),
        }
    }

    #[inline(never)]
    fn keep_unsent(&mut self, sent: usize, read_buffer: &[u8], common: &mut Common, now: Time) {
        if let Some(buffers) = &mut self.buffers {
            buffers.output.settle(read_buffer);
            buffers.stall = buffers.stall.filter(|_| sent == 0);
        }
        if sent > 0 {
            self.activity.touch(now);
        }
        if self.has_output_to_send() {
            self.buffers(common).stall.get_or_insert(Stall::new(now));
        }
    }

    /// Whether the backlog is above this share of its marks.
    fn is_above_mark(&self, divisor: usize) -> bool {
        self.buffers.as_ref().is_some_and(|buffers| {
            buffers.output.len() > self.high_water as usize / divisor
                || buffers.output.files() > FILES_HIGH_WATER / divisor
        })
    }

    #[inline(never)]
    pub(super) fn note_congestion(&mut self) {
        self.congested |= self.is_above_mark(1);
        if self.congested && self.self_throttled {
            self.pause(Pause::Congested);
        }
    }

    /// Says whether its own congestion stops its reading.
    pub(super) fn set_self_throttled(&mut self, self_throttled: bool) {
        self.self_throttled = self_throttled;
        self.resume(Pause::Congested);
        self.note_congestion();
    }

    /// Judges the backlog that the turn's last flush left. True if congestion has just ended,
    /// which it does at half of the mark, so that a producer is woken for a good amount.
    #[inline]
    pub(crate) fn review_backlog(&mut self, common: &Common) -> bool {
        if let Some(buffers) = &mut self.buffers {
            buffers.overloaded = buffers.output.in_memory() > common.rules.max_write_buffer;
        }
        let relieved = self.congested && !self.is_above_mark(2);
        if relieved {
            self.congested = false;
            self.resume(Pause::Congested);
        }
        relieved
    }

    /// True if the socket must be watched for something else.
    #[inline]
    pub(crate) fn review_interest(&mut self) -> bool {
        self.transport
            .review_interest(self.is_opening() || self.has_output_to_send())
    }
}
