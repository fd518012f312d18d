//! A connection's output: queueing it, flushing it, and backpressure.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Pause, Side};
use super::deadlines::Stall;
use super::output::Output;
use coreloop_loop::Time;

impl Connection {
    /// Bytes that the kernel has not taken.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.buffers
            .as_ref()
            .map_or(0, |buffers| buffers.output.len())
    }

    /// Whether the output refers to the read buffer.
    #[inline]
    pub(crate) fn has_loan(&self) -> bool {
        self.buffers
            .as_ref()
            .is_some_and(|buffers| buffers.output.has_loan())
    }

    /// Lets `write` add to the output, if that still takes any.
    #[inline]
    pub(super) fn write(&mut self, common: &mut Common, write: impl FnOnce(&mut Output)) {
        if !self.is_open() || self.output != Side::Open {
            return;
        }
        let buffers = self.buffers(common);
        if buffers.overloaded {
            return self.kill(CloseReason::SlowConsumer, common);
        }
        write(&mut buffers.output);
        if buffers.output.len() > self.high_water as usize {
            self.pause(Pause::Congested);
        }
    }

    /// Takes back what was written since the backlog was `len`.
    pub(crate) fn unwrite(&mut self, len: usize) {
        if let Some(buffers) = &mut self.buffers {
            buffers.output.truncate(len);
        }
    }

    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.backlog() > 0 && self.transport.is_writable()
    }

    /// Sends once. Afterwards the output no longer refers to `read_buffer`.
    #[inline(always)]
    pub(crate) fn flush(&mut self, read_buffer: &[u8], common: &mut Common, now: Time) {
        let Some(buffers) = self
            .buffers
            .as_mut()
            .filter(|buffers| buffers.output.len() > 0)
        else {
            return;
        };
        let sent = match self.transport.is_writable() {
            true => buffers
                .output
                .send(read_buffer, |slices| self.transport.send(slices)),
            false => Ok(0),
        };
        buffers.output.settle(read_buffer);
        match sent {
            Ok(0) => _ = buffers.stall.get_or_insert(Stall::new(now)),
            Ok(_) => {
                self.activity.touch(now);
                buffers.stall = (buffers.output.len() > 0).then(|| Stall::new(now));
            }
            Err(error) => self.kill(CloseReason::Io(error), common),
        }
    }

    /// Judges the backlog that the turn's last flush left. True if congestion has just ended,
    /// which it does at half of the mark, so that a producer is woken for a good amount.
    #[inline]
    pub(crate) fn review_backlog(&mut self, common: &Common) -> bool {
        if let Some(buffers) = &mut self.buffers {
            buffers.overloaded = buffers.output.len() > common.rules.max_write_buffer;
        }
        let relieved =
            self.is_paused(Pause::Congested) && self.backlog() <= self.high_water as usize / 2;
        if relieved {
            self.resume(Pause::Congested);
        }
        relieved
    }
}
