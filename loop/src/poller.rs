//! Waiting for descriptors, the mailbox's bell or a deadline, whichever comes first.

use crate::readiness::{Interest, Ready};
use crate::sys::{Epoll, Event, EventData, EventFd, TimerFd};
use crate::time::Time;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// Most descriptors reported in one turn. The kernel takes turns among the rest.
const EVENTS_PER_TURN: usize = 256;

/// The token of events that only end the wait.
const SILENT: u64 = u64::MAX;
const ALARM: u64 = u64::MAX - 1;

pub(crate) struct Poller {
    epoll: Epoll,
    /// A timerfd has no slack, and unlike a timeout costs nothing while the deadline stands.
    alarm: TimerFd,
    alarm_at: Time,
    events: Vec<Event>,
    reported: usize,
}

impl Poller {
    pub(crate) fn new(bell: &EventFd) -> io::Result<Self> {
        let (epoll, alarm) = (Epoll::new()?, TimerFd::new()?);
        let edge = Interest::READ | Interest::EDGE;
        epoll.set(bell.as_fd(), SILENT, edge.0)?;
        epoll.set(alarm.as_fd(), ALARM, edge.0)?;
        let events = Vec::with_capacity(EVENTS_PER_TURN);
        Ok(Self {
            epoll,
            alarm,
            alarm_at: Time::NEVER,
            events,
            reported: 0,
        })
    }

    pub(crate) fn watch(&self, fd: BorrowedFd, token: u64, interest: Interest) -> io::Result<()> {
        if token >= ALARM {
            let reserved = "the two highest tokens belong to the loop";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reserved));
        }
        self.epoll.set(fd, token, interest.0)
    }

    pub(crate) fn unwatch(&mut self, fd: BorrowedFd, token: u64) -> io::Result<()> {
        for event in self
            .events
            .iter_mut()
            .skip(self.reported)
            .filter(|event| { event.data }.u64() == token)
        {
            event.data = EventData::new_u64(SILENT);
        }
        self.epoll.delete(fd)
    }

    /// Sleeps until an event or until the system's clock reads `until`. `None` does not sleep.
    ///
    /// The alarm only ever moves earlier: one needless wake is cheaper than a syscall for each
    /// deadline that is cancelled or put off.
    #[inline(always)]
    pub(crate) fn wait(&mut self, until: Option<Time>) -> io::Result<()> {
        if self.reported < self.events.len() {
            return Ok(()); // A callback panicked, and edges are not reported twice.
        }
        if let Some(until) = until.filter(|&until| until < self.alarm_at) {
            self.alarm.set(until.0)?;
            self.alarm_at = until;
        }
        self.reported = 0;
        let mut block = until.is_some();
        loop {
            match self.epoll.wait(&mut self.events, block) {
                // After SIGSTOP and SIGCONT, input is waiting, and must come before timeouts.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => block = false,
                result => return result,
            }
        }
    }

    /// The next watched descriptor that the last wait found ready.
    #[inline]
    pub(crate) fn next_ready(&mut self) -> Option<(u64, Ready)> {
        loop {
            let Event { flags, data, .. } = *self.events.get(self.reported)?;
            self.reported += 1;
            match data.u64() {
                SILENT => {}
                ALARM => self.alarm_at = Time::NEVER,
                token => return Some((token, Ready(flags.bits()))),
            }
        }
    }
}
