//! The mailbox's protocol: who may post, and who must wake the loop.
//!
//! A sender adds its mail in `enter`, and rings if that says so. The loop takes mail in `leave`,
//! and sleeps only if `may_sleep`.

use super::sync::atomic::Ordering::{Relaxed, SeqCst};
use super::sync::atomic::{AtomicBool, AtomicU8, fence};
use super::sync::{Condvar, Mutex, MutexGuard};
use super::{Refusal, Refused};
use std::mem;
use std::sync::PoisonError;

const HAS_POSTS: u8 = 1;
const CLOSED: u8 = 2;

/// What a sender does when the mailbox is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    Wait,
    Exceed,
}

pub(crate) struct Gate<M> {
    /// Held for a few instructions, and never while a user's code runs.
    inside: Mutex<Inside<M>>,
    limit: usize,
    room: Condvar,
    signs: Signs,
}

struct Inside<M> {
    posts: usize,
    closed: bool,
    has_waiters: bool,
    mail: M,
}

/// What the loop uses in every turn, away from the cache lines that senders write.
#[repr(align(128))]
struct Signs {
    /// Follows `Inside`, and changes only under its lock.
    state: AtomicU8,
    asleep: AtomicBool,
}

impl<M> Gate<M> {
    pub(crate) fn new(limit: usize, mail: M) -> Self {
        Self {
            inside: Mutex::new(Inside {
                posts: 0,
                closed: false,
                has_waiters: false,
                mail,
            }),
            limit,
            room: Condvar::new(),
            signs: Signs {
                state: AtomicU8::new(0),
                asleep: AtomicBool::new(false),
            },
        }
    }

    /// Lets `add` make `posts` posts of `value`. True if the sender must wake the loop.
    #[inline]
    pub(crate) fn enter<T>(
        &self,
        posts: usize,
        when_full: WhenFull,
        value: T,
        add: impl FnOnce(&mut M, T),
    ) -> Result<bool, Refused<T>> {
        let mut inside = self.lock();
        if inside.closed || inside.posts >= self.limit {
            inside = match self.admit(inside, when_full) {
                Ok(inside) => inside,
                Err(why) => return Err(Refused { value, why }),
            };
        }
        add(&mut inside.mail, value);
        inside.posts += posts;
        Ok(inside.posts == posts && self.announce(inside))
    }

    #[cold]
    fn admit<'a>(
        &self,
        mut inside: MutexGuard<'a, Inside<M>>,
        when_full: WhenFull,
    ) -> Result<MutexGuard<'a, Inside<M>>, Refusal> {
        while !inside.closed {
            match when_full {
                WhenFull::Refuse if inside.posts >= self.limit => return Err(Refusal::Full),
                WhenFull::Wait if inside.posts >= self.limit => {
                    inside.has_waiters = true;
                    inside = self
                        .room
                        .wait(inside)
                        .unwrap_or_else(PoisonError::into_inner);
                }
                _ => return Ok(inside),
            }
        }
        Err(Refusal::Stopped)
    }

    /// Lets `take` remove mail. It returns the number of posts that this was, and its result.
    pub(crate) fn leave<R>(&self, take: impl FnOnce(&mut M) -> (usize, R)) -> R {
        let mut inside = self.lock();
        let (posts, result) = take(&mut inside.mail);
        inside.posts -= posts;
        self.publish(inside);
        result
    }

    /// Refuses all later posts. True if the caller must wake the loop.
    pub(crate) fn close(&self) -> bool {
        let mut inside = self.lock();
        inside.closed = true;
        self.announce(inside)
    }

    /// True for only one sender per sleep.
    fn announce(&self, inside: MutexGuard<Inside<M>>) -> bool {
        self.publish(inside);
        // With the fence in `may_sleep`: either the loop sees the state, or we see its flag.
        fence(SeqCst);
        self.signs.asleep.load(Relaxed) && self.signs.asleep.swap(false, Relaxed)
    }

    fn publish(&self, mut inside: MutexGuard<Inside<M>>) {
        let state = (u8::from(inside.posts > 0) * HAS_POSTS) | (u8::from(inside.closed) * CLOSED);
        self.signs.state.store(state, Relaxed);
        if mem::take(&mut inside.has_waiters) {
            drop(inside);
            self.room.notify_all();
        }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Inside<M>> {
        self.inside.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn posts(&self) -> usize {
        self.lock().posts
    }

    #[inline]
    pub(crate) fn has_posts(&self) -> bool {
        self.signs.state.load(Relaxed) & HAS_POSTS != 0
    }

    /// Closed, and all that entered has left.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.signs.state.load(Relaxed) == CLOSED
    }

    /// For the loop, before it waits. Whatever the answer, `woke` must follow.
    #[inline]
    pub(crate) fn may_sleep(&self) -> bool {
        self.signs.asleep.store(true, Relaxed);
        fence(SeqCst);
        self.signs.state.load(Relaxed) == 0
    }

    #[inline]
    pub(crate) fn woke(&self) {
        self.signs.asleep.store(false, Relaxed);
    }
}
