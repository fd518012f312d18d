//! How a connection ends: the steps from open to released.

use super::buffers::Buffers;
use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Phase, Side};
use coreloop_loop::Time;
use std::time::Duration;

/// How long a connection that has sent nothing yet is given to speak, when told to finish.
const FIRST_WORD: Duration = Duration::from_secs(1);
/// How long a closed connection goes on discarding what its peer sends.
const LINGER_AT_MOST: Duration = Duration::from_secs(30);

/// What the worker must do about a connection at the end of a turn.
pub(crate) struct Fate {
    /// Tell the service that it has closed.
    pub(crate) closed: Option<CloseReason>,
    /// Close the socket and free the slot.
    pub(crate) release: bool,
}

impl Connection {
    /// The reason for a close that the service asks for.
    pub(super) fn plain_reason(&self, common: &Common) -> CloseReason {
        match self.input {
            Side::Ended => CloseReason::PeerClosed,
            _ if common.draining => CloseReason::Shutdown,
            _ => CloseReason::Closed,
        }
    }

    pub(super) fn close_when_quiet(&mut self, common: &mut Common, now: Time) {
        if self.phase == Phase::Open {
            self.phase = Phase::Finishing;
            self.transport.assume_ready();
            self.buffers(common).phase_until = self.activity.last().min(now) + FIRST_WORD;
        }
    }

    /// Closes once the output has been sent.
    pub(crate) fn close(&mut self, reason: CloseReason, common: &mut Common) {
        if self.is_open() {
            self.phase = Phase::Closing;
            let buffers = self.buffers(common);
            (buffers.unread, buffers.frame_clock) = Default::default();
            (buffers.reason, buffers.phase_until) = (Some(reason), Time::NEVER);
        }
    }

    /// Closes because a callback went wrong, which outranks a close that it had asked for.
    #[cold]
    pub(crate) fn fail(&mut self, reason: CloseReason, common: &mut Common) {
        use CloseReason::{Closed, PeerClosed, Shutdown};
        match self
            .buffers
            .as_mut()
            .and_then(|buffers| buffers.reason.as_mut())
        {
            Some(plain @ (Closed | PeerClosed | Shutdown)) => *plain = reason,
            _ => self.close(reason, common),
        }
    }

    /// Notes that the service left input untaken when that ended.
    pub(crate) fn blame_truncation(&mut self) {
        if let Some(reason @ CloseReason::PeerClosed) = self
            .buffers
            .as_mut()
            .and_then(|buffers| buffers.reason.as_mut())
        {
            *reason = CloseReason::Truncated;
        }
    }

    /// Closes at the end of this turn, with a reset.
    #[cold]
    pub(crate) fn kill(&mut self, reason: CloseReason, common: &mut Common) {
        if self.phase == Phase::Dead {
            return;
        }
        let is_news = self.phase != Phase::Lingering;
        self.phase = Phase::Dead;
        self.transport.channel.reset_on_close();
        if let Some(extras) = &mut self.extras {
            extras.secure = None;
        }
        let buffers = self.buffers(common);
        let (reason, counted) = (is_news.then_some(reason), buffers.counted);
        *buffers = Buffers {
            reason,
            counted,
            ..Default::default()
        };
        self.account(common);
    }

    /// Ends the connection now, because the worker stops. It is reset only if output is lost, or
    /// if it is a relay, whose stream would otherwise look whole.
    pub(crate) fn abandon(&mut self, common: &mut Common) {
        match self.owes_output() || self.relays() {
            false => self.close(CloseReason::Shutdown, common),
            true => self.kill(CloseReason::Shutdown, common),
        }
        if self.phase == Phase::Closing && !self.is_opening() {
            self.end_tls();
        }
        self.phase = Phase::Dead;
    }

    /// Takes the steps that the turn's reading and writing have made possible.
    #[inline]
    pub(crate) fn advance(&mut self, common: &mut Common, now: Time) -> Fate {
        if !self.listens()
            && !self.is_opening()
            && let Some(error) = self.transport.failure()
        {
            self.kill(CloseReason::Io(error), common);
        }
        self.renew_allowances(now);
        let ending = self.phase != Phase::Open || self.output != Side::Open;
        let closed = if ending {
            self.advance_ending(common, now)
        } else {
            None
        };
        self.run_clocks(now);
        self.account(common);
        Fate {
            closed,
            release: self.phase == Phase::Dead,
        }
    }

    fn advance_ending(&mut self, common: &mut Common, now: Time) -> Option<CloseReason> {
        let both_ended = self.input == Side::Ended && self.output != Side::Open;
        if both_ended || self.phase == Phase::Finishing && self.is_quiet() {
            self.close(self.plain_reason(common), common);
        }
        if self.phase == Phase::Closing && self.is_opening() && self.backlog() == 0 {
            self.phase = Phase::Dead; // There is nothing to open it for.
        }
        let ends_output = self.phase == Phase::Closing || self.output == Side::Ending;
        let is_done = |conn: &mut Self| {
            !conn.owes_output() && !conn.is_opening() && (!ends_output || conn.end_tls())
        };
        if self.phase != Phase::Dead && !is_done(self) {
            return None;
        }
        if matches!(self.phase, Phase::Closing | Phase::Lingering) && self.input != Side::Open {
            self.phase = Phase::Dead; // Nothing more can arrive, so closing cannot cause a reset.
        }
        if self.phase == Phase::Closing {
            self.phase = Phase::Lingering;
            self.activity.start_lingering();
            self.buffers(common).phase_until = now + LINGER_AT_MOST;
            self.end_output();
        }
        if self.output == Side::Ending && self.phase != Phase::Dead {
            self.transport.channel.end_output();
            self.output = Side::Ended;
        }
        let buffers = self.buffers.as_mut()?;
        if self.phase == Phase::Dead {
            buffers.stall = None;
        }
        buffers.reason.take()
    }

    pub(super) fn end_output(&mut self) {
        if self.output == Side::Open {
            self.output = Side::Ending;
        }
    }

    fn is_quiet(&self) -> bool {
        self.has_spoken
            && self.reads_for_service()
            && !(self.has_input() || self.has_unread() || self.owes_output() || self.relays())
    }
}
