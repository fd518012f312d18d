//! What the tasks of one connection wait for, and what they have yet to learn about it.

use crate::conn::{Charge, CloseReason, ConnId};
use crate::net::address::Address;
use bitflags::bitflags;
use coreloop_loop::TimerId;
use std::sync::Arc;
use std::task::Waker;

bitflags! {
    #[derive(Clone, Copy, Default)]
    pub(crate) struct ConnFlags: u8 {
        /// The peer has ended its input.
        const EOF = 1;
        /// A task has written since input was last taken, so the peer's request is likely answered.
        const ANSWERED = 1 << 1;
        /// The shutdown waits for this connection.
        const DRAINING = 1 << 2;
        /// In the shutdown, the peer has paused between requests. Reads fail until it sends more.
        const QUIET = 1 << 3;
        /// A task has said that a request is under way, so the shutdown fails no read.
        const DELAYS_DRAIN = 1 << 4;
        /// The connection is gone, or no longer belongs to tasks.
        const ENDED = 1 << 5;
        /// The last frame that was read counts toward `max_buffered`.
        const HOLDS_FRAME = 1 << 6;
    }
}

/// What outlives a connection for as long as a task has a handle to it.
pub(crate) struct Ending {
    pub(crate) reason: Arc<CloseReason>,
    pub(crate) peer: Address,
}

pub(crate) struct ConnWaiters {
    pub(crate) id: ConnId,
    pub(crate) flags: ConnFlags,
    /// Present while a task waits for input.
    pub(crate) reader: Option<Waker>,
    /// The handles apart from the first.
    handles: u32,
    /// Whether the first handle still exists.
    has_owner: bool,
    rare: Option<Box<Rare>>,
}

/// What a connection that only reads and answers does not need.
#[derive(Default)]
struct Rare {
    /// The tasks that wait for room, a handshake or the end, each with the serial of its handle.
    writers: Vec<(u32, Waker)>,
    last_serial: u32,
    ending: Option<Ending>,
    quiet_timer: Option<TimerId>,
    frame: Option<Charge>,
    gathered: Option<Charge>,
}

impl ConnWaiters {
    /// The serial of the first handle, which closes the connection when it is dropped.
    pub(crate) const OWNER: u32 = 0;

    pub(crate) fn new(id: ConnId) -> Self {
        Self {
            id,
            flags: ConnFlags::empty(),
            reader: None,
            handles: 0,
            has_owner: true,
            rare: None,
        }
    }

    #[inline(always)]
    pub(crate) fn has(&self, flags: ConnFlags) -> bool {
        self.flags.intersects(flags)
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    /// Counts a further handle, and returns its serial.
    pub(crate) fn add_handle(&mut self) -> u32 {
        self.handles += 1;
        let serial = &mut self.rare().last_serial;
        *serial = serial.wrapping_add(1).max(Self::OWNER + 1);
        *serial
    }

    pub(crate) fn remove_handle(&mut self, serial: u32) {
        if let Some(rare) = &mut self.rare {
            rare.writers.retain(|&(other, _)| other != serial);
        }
        if serial != Self::OWNER {
            self.handles -= 1;
        } else {
            (self.has_owner, self.reader) = (false, None);
            self.release_frame();
            self.rare.iter_mut().for_each(|rare| rare.gathered = None);
        }
    }

    fn has_handles(&self) -> bool {
        self.has_owner || self.handles > 0
    }

    /// Whether neither the connection nor a handle is left.
    pub(crate) fn is_unused(&self) -> bool {
        !self.has_handles() && self.has(ConnFlags::ENDED)
    }

    pub(crate) fn add_writer(&mut self, serial: u32, waker: &Waker) {
        let writers = &mut self.rare().writers;
        match writers.iter_mut().find(|(other, _)| *other == serial) {
            Some((_, present)) => present.clone_from(waker),
            None => writers.push((serial, waker.clone())),
        }
    }

    pub(crate) fn wake_writers(&mut self) {
        if let Some(rare) = &mut self.rare {
            rare.writers.drain(..).for_each(|(_, waker)| waker.wake());
        }
    }

    pub(crate) fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    /// Tells the tasks that the connection is gone. `ending` is called only if one has a handle.
    pub(crate) fn end(&mut self, ending: impl FnOnce() -> Ending) {
        self.flags |= ConnFlags::ENDED;
        if self.has_handles() {
            self.rare().ending = Some(ending());
            self.wake_reader();
            self.wake_writers();
        }
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        self.rare.as_ref()?.ending.as_ref()
    }

    /// The timer that sets [`QUIET`](ConnFlags::QUIET).
    pub(crate) fn quiet_timer(&mut self) -> &mut Option<TimerId> {
        &mut self.rare().quiet_timer
    }

    /// Counts what the task says that it has gathered. That includes the last frame.
    pub(crate) fn set_gathered(&mut self, charge: Charge) {
        self.release_frame();
        self.rare().gathered = Some(charge);
    }

    pub(crate) fn hold_frame(&mut self, charge: Charge) {
        self.flags |= ConnFlags::HOLDS_FRAME;
        self.rare().frame = Some(charge);
    }

    #[inline(always)]
    pub(crate) fn release_frame(&mut self) {
        if self.has(ConnFlags::HOLDS_FRAME) {
            self.flags -= ConnFlags::HOLDS_FRAME;
            self.rare().frame = None;
        }
    }
}
