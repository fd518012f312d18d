//! The mailbox's protocol: who may post, and who must wake the loop.
//!
//! A sender calls `enter`, puts its mail in the channel, and rings if `must_wake`.
//! The loop calls `leave` for the mail that it has taken, and sleeps only if `may_sleep`.

use super::Refusal;
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use super::sync::atomic::{AtomicBool, AtomicUsize, fence};
use super::sync::{Condvar, Mutex};

const CLOSED: usize = 1;
const WAITERS: usize = 2;
const POST: usize = 4;

/// What a sender does when the mailbox is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    Wait,
    Exceed,
}

pub(crate) struct Gate {
    /// Posts that have entered and not left, in units of `POST`, over the two flags.
    /// Being one word, it puts each post either before the close or after it.
    state: AtomicUsize,
    limit: usize,
    asleep: AtomicBool,
    /// Held from setting `WAITERS` until the wait begins, so that no notice falls between.
    waiting: Mutex<()>,
    room: Condvar,
}

impl Gate {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            state: AtomicUsize::new(0),
            limit,
            asleep: AtomicBool::new(false),
            waiting: Mutex::new(()),
            room: Condvar::new(),
        }
    }

    /// Takes a place for one post.
    #[inline]
    pub(crate) fn enter(&self, when_full: WhenFull) -> Result<(), Refusal> {
        let has_room = |state| state / POST < self.limit || when_full == WhenFull::Exceed;
        let admit = |state| (state & CLOSED == 0 && has_room(state)).then_some(state + POST);
        match self.state.fetch_update(AcqRel, Acquire, admit) {
            Ok(_) => Ok(()),
            Err(state) if state & CLOSED != 0 => Err(Refusal::Stopped),
            Err(_) => Err(Refusal::Full),
        }
    }

    /// Blocks while the mailbox is full and open. May return early.
    #[cold]
    pub(crate) fn wait_for_room(&self) {
        let waiting = self.waiting.lock();
        let state = self.state.fetch_or(WAITERS, AcqRel);
        if state & CLOSED == 0 && state / POST >= self.limit {
            drop(waiting.map(|waiting| self.room.wait(waiting)));
        }
    }

    /// Gives places back.
    pub(crate) fn leave(&self, posts: usize) {
        self.notify_waiters(self.state.fetch_sub(posts * POST, AcqRel));
    }

    /// Refuses all later posts.
    pub(crate) fn close(&self) {
        self.notify_waiters(self.state.fetch_or(CLOSED, AcqRel));
    }

    fn notify_waiters(&self, state: usize) {
        if state & WAITERS != 0 {
            let _waiting = self.waiting.lock();
            self.state.fetch_and(!WAITERS, AcqRel);
            self.room.notify_all();
        }
    }

    /// Places taken. Some of their mail may not have reached the channel yet.
    #[inline]
    pub(crate) fn posts(&self) -> usize {
        self.state.load(Acquire) / POST
    }

    /// Closed, and all that entered has left.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.state.load(Acquire) & !WAITERS == CLOSED
    }

    /// For a sender that has posted or closed. True for only one sender per sleep.
    #[inline]
    pub(crate) fn must_wake(&self) -> bool {
        // With the fence in `may_sleep`: either the loop sees the mail, or we see its flag.
        fence(SeqCst);
        self.asleep.load(Relaxed) && self.asleep.swap(false, Relaxed)
    }

    /// For the loop, before it waits. Whatever the answer, `woke` must follow.
    #[inline]
    pub(crate) fn may_sleep(&self, has_mail: impl FnOnce() -> bool) -> bool {
        self.asleep.store(true, Relaxed);
        fence(SeqCst);
        !has_mail() && !self.is_finished()
    }

    #[inline]
    pub(crate) fn woke(&self) {
        self.asleep.store(false, Relaxed);
    }
}
