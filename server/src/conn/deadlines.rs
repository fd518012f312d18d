//! A connection's timeouts. Traffic only stamps the time; the stamps are judged when one is due.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Phase, Side};
use super::rules::ConnLimits;
use coreloop_loop::Time;
use std::time::Duration;

/// What each byte of a frame adds to its time: a peer that keeps up 1,000 bytes a second is safe.
const CREDIT_PER_BYTE: Duration = Duration::from_millis(1);
/// How long a closed connection waits for a silent peer to close too.
const LINGER_SILENCE: Duration = Duration::from_secs(2);

/// The idle timeout's state.
pub(super) struct Activity {
    /// `Time::NEVER` while the timeout stands still.
    last: Time,
    /// In nanoseconds, which take half the room of a `Duration`.
    timeout: u64,
}

impl Activity {
    pub(super) fn new(now: Time, timeout: Duration) -> Self {
        Self {
            last: now,
            timeout: timeout.as_nanos().try_into().unwrap_or(u64::MAX),
        }
    }

    /// Starts again from the end of this turn.
    pub(super) fn restart(&mut self, timeout: Duration) {
        *self = Self::new(Time::NEVER, timeout);
    }

    pub(super) fn replace_timeout(&mut self, old: Duration, new: Duration) {
        if self.timeout == Self::new(self.last, old).timeout {
            *self = Self::new(self.last, new);
        }
    }

    pub(super) fn start_lingering(&mut self) {
        self.restart(LINGER_SILENCE);
    }

    #[inline]
    pub(super) fn touch(&mut self, now: Time) {
        self.last = now;
    }

    pub(super) fn last(&self) -> Time {
        self.last
    }

    #[inline]
    fn run(&mut self, running: bool, now: Time) {
        self.last = if running {
            self.last.min(now)
        } else {
            Time::NEVER
        };
    }

    #[inline]
    fn deadline(&self) -> Time {
        self.last + Duration::from_nanos(self.timeout)
    }
}

/// How long the peer has kept the service waiting for the rest of a frame.
#[derive(Clone, Copy, Default)]
pub(super) struct FrameClock {
    spent: Duration,
    running_since: Option<Time>,
}

impl FrameClock {
    /// Credit never exceeds the time spent, so a burst buys no silence after it.
    pub(super) fn credit(&mut self, bytes: usize, now: Time) {
        self.run(false, now);
        self.spent = self.spent.saturating_sub(CREDIT_PER_BYTE * bytes as u32);
    }

    #[inline]
    fn run(&mut self, running: bool, now: Time) {
        if let Some(since) = self.running_since {
            self.spent += now - since;
        }
        self.running_since = running.then_some(now);
    }

    fn deadline(&self, timeout: Duration) -> Time {
        self.running_since.map_or(Time::NEVER, |since| {
            since + timeout.saturating_sub(self.spent)
        })
    }
}

/// Output that waits for the peer. A slow reader can go long without making room for a send, so
/// the kernel's count of unacknowledged bytes is sampled as well.
#[derive(Clone, Copy)]
pub(super) struct Stall {
    since: Time,
    sampled_at: Time,
    unacknowledged: usize,
}

impl Stall {
    pub(super) fn new(now: Time) -> Self {
        Self {
            since: now,
            sampled_at: now,
            unacknowledged: usize::MAX,
        }
    }

    fn next_sample(&self, timeout: Duration) -> Time {
        self.sampled_at + (timeout / 4).min(Duration::from_secs(1))
    }

    fn sample(&mut self, unacknowledged: usize, now: Time) {
        let since = if unacknowledged < self.unacknowledged {
            now
        } else {
            self.since
        };
        *self = Self {
            since,
            sampled_at: now,
            unacknowledged,
        };
    }
}

impl Connection {
    /// Starts or holds each clock, as the connection's state now requires.
    #[inline]
    pub(super) fn run_clocks(&mut self, now: Time) {
        let awaits_frame = self.awaits_rest_of_frame() && self.input == Side::Open;
        let mut stalled = false;
        if let Some(buffers) = &mut self.buffers {
            buffers.frame_clock.run(awaits_frame, now);
            stalled = buffers.stall.is_some();
        }
        self.activity.run(
            !stalled
                && !self.owes_output()
                && (self.reads_for_service() || self.phase == Phase::Lingering),
            now,
        );
    }

    /// Moves a stamp from the start of a turn to its end.
    pub(crate) fn restamp(&mut self, start: Time, end: Time) {
        if self.activity.last == start {
            self.activity.touch(end);
        }
    }

    /// When [`expire`](Self::expire) next has something to judge.
    #[inline]
    pub(crate) fn deadline(&self, rules: &ConnLimits) -> Time {
        let extras = self
            .extras
            .as_ref()
            .map_or(Time::NEVER, |extras| extras.deadline());
        let idle = self.activity.deadline().min(extras);
        let Some(buffers) = &self.buffers else {
            return idle;
        };
        let write = buffers
            .stall
            .map_or(Time::NEVER, |stall| stall.next_sample(rules.write));
        let has_grace = self.phase == Phase::Finishing && !self.has_spoken;
        let grace = if has_grace {
            buffers.phase_until
        } else {
            Time::NEVER
        };
        idle.min(buffers.frame_clock.deadline(rules.frame))
            .min(write)
            .min(grace)
    }

    /// Acts on the deadlines that have passed. Try reading and writing once more before this.
    pub(crate) fn expire(&mut self, common: &mut Common, now: Time) {
        self.routine = false;
        self.run_clocks(now);
        let rules = common.rules;
        self.has_spoken |=
            self.phase == Phase::Finishing && self.buffers(common).phase_until <= now;
        let is_idle = self.activity.deadline() <= now;
        let (stall, frame_clock) = (self.buffers(common).stall, self.buffers(common).frame_clock);
        if frame_clock.deadline(rules.frame) <= now {
            return self.close(CloseReason::FrameTimeout, common);
        }
        if !is_idle && stall.is_none_or(|stall| stall.next_sample(rules.write) > now) {
            return;
        }
        // A peer that is still taking a reply from the kernel is not idle.
        let unacknowledged = self.transport.channel.unacknowledged();
        if unacknowledged > 0 || self.has_output_to_send() {
            let stall = self.buffers(common).stall.get_or_insert(Stall::new(now));
            stall.sample(unacknowledged, now);
            if stall.since + rules.write <= now {
                self.kill(CloseReason::WriteTimeout, common);
            }
        } else if !is_idle {
            self.buffers(common).stall = None;
        } else if self.phase == Phase::Lingering {
            self.phase = Phase::Dead;
        } else {
            self.close(CloseReason::IdleTimeout, common);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    #[test]
    fn a_frame_earns_time_by_its_bytes_but_cannot_save_any() {
        let mut clock = FrameClock::default();
        clock.run(true, at(0));
        clock.credit(2000, at(10));
        clock.run(true, at(10));
        assert_eq!(clock.deadline(MINUTE), at(62));
        clock.credit(60_000, at(20));
        clock.run(true, at(20));
        assert_eq!(clock.deadline(MINUTE), at(80));
    }

    #[test]
    fn the_frame_clock_stands_still_in_a_pause() {
        let mut clock = FrameClock::default();
        clock.run(true, at(0));
        clock.run(false, at(10));
        assert_eq!(clock.deadline(MINUTE), Time::NEVER);
        clock.run(true, at(500));
        assert_eq!(clock.deadline(MINUTE), at(550));
    }
}
