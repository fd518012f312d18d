//! The mailbox's protocol: who may post, and who must wake the loop.
//!
//! A sender calls `add_posts`, and wakes the loop if that returns true. The loop calls
//! `take_posts`, and sleeps only if `may_sleep` returns true.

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

pub(crate) struct MailboxState<M> {
    /// Held for a few instructions, and never while a user's code runs.
    locked: Mutex<Locked<M>>,
    limit: usize,
    room: Condvar,
    flags: Flags,
}

struct Locked<M> {
    posts: usize,
    closed: bool,
    has_waiters: bool,
    mail: M,
}

/// What the loop uses in every turn, away from the cache lines that senders write.
#[repr(align(128))]
struct Flags {
    /// `HAS_POSTS` and `CLOSED`: a copy of what `Locked` says, written only under the lock.
    bits: AtomicU8,
    asleep: AtomicBool,
}

impl<M> MailboxState<M> {
    pub(crate) fn new(limit: usize, mail: M) -> Self {
        Self {
            locked: Mutex::new(Locked {
                posts: 0,
                closed: false,
                has_waiters: false,
                mail,
            }),
            limit,
            room: Condvar::new(),
            flags: Flags {
                bits: AtomicU8::new(0),
                asleep: AtomicBool::new(false),
            },
        }
    }

    /// Counts `posts` new posts, which `add` makes from `value` under the lock. True if the sender
    /// must wake the loop.
    #[inline]
    pub(crate) fn add_posts<T>(
        &self,
        posts: usize,
        when_full: WhenFull,
        value: T,
        add: impl FnOnce(&mut M, T),
    ) -> Result<bool, Refused<T>> {
        let mut locked = self.lock();
        if locked.closed || locked.posts >= self.limit {
            locked = match self.check_room(locked, when_full) {
                Ok(locked) => locked,
                Err(why) => return Err(Refused { value, why }),
            };
        }
        add(&mut locked.mail, value);
        locked.posts += posts;
        Ok(locked.posts == posts && self.publish_to_loop(locked))
    }

    #[cold]
    fn check_room<'a>(
        &self,
        mut locked: MutexGuard<'a, Locked<M>>,
        when_full: WhenFull,
    ) -> Result<MutexGuard<'a, Locked<M>>, Refusal> {
        while !locked.closed {
            match when_full {
                WhenFull::Refuse if locked.posts >= self.limit => return Err(Refusal::Full),
                WhenFull::Wait if locked.posts >= self.limit => {
                    locked.has_waiters = true;
                    locked = self
                        .room
                        .wait(locked)
                        .unwrap_or_else(PoisonError::into_inner);
                }
                _ => return Ok(locked),
            }
        }
        Err(Refusal::Stopped)
    }

    /// Runs `remove` under the lock. That returns the number of posts that it took, and a result
    /// for the caller.
    pub(crate) fn take_posts<R>(&self, remove: impl FnOnce(&mut M) -> (usize, R)) -> R {
        let mut locked = self.lock();
        let (posts, result) = remove(&mut locked.mail);
        locked.posts -= posts;
        self.publish(locked);
        result
    }

    /// Refuses all later posts. True if the caller must wake the loop.
    pub(crate) fn close(&self) -> bool {
        let mut locked = self.lock();
        locked.closed = true;
        self.publish_to_loop(locked)
    }

    /// Publishes the state, and returns whether the caller must wake the loop. Only one caller gets
    /// true for each time that the loop sleeps.
    fn publish_to_loop(&self, locked: MutexGuard<Locked<M>>) -> bool {
        self.publish(locked);
        // Pairs with the fence in `may_sleep`: either the loop sees the new state, or this thread
        // sees `asleep`.
        fence(SeqCst);
        self.flags.asleep.load(Relaxed) && self.flags.asleep.swap(false, Relaxed)
    }

    fn publish(&self, mut locked: MutexGuard<Locked<M>>) {
        let bits = (u8::from(locked.posts > 0) * HAS_POSTS) | (u8::from(locked.closed) * CLOSED);
        self.flags.bits.store(bits, Relaxed);
        if mem::take(&mut locked.has_waiters) {
            drop(locked);
            self.room.notify_all();
        }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Locked<M>> {
        self.locked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn posts(&self) -> usize {
        self.lock().posts
    }

    #[inline]
    pub(crate) fn has_posts(&self) -> bool {
        self.flags.bits.load(Relaxed) & HAS_POSTS != 0
    }

    /// Whether the mailbox is closed, and the loop has taken every post.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.flags.bits.load(Relaxed) == CLOSED
    }

    /// The loop asks this before it waits. Whatever the answer, a call of `woke` must follow.
    #[inline]
    pub(crate) fn may_sleep(&self) -> bool {
        self.flags.asleep.store(true, Relaxed);
        fence(SeqCst);
        self.flags.bits.load(Relaxed) == 0
    }

    #[inline]
    pub(crate) fn woke(&self) {
        self.flags.asleep.store(false, Relaxed);
    }
}
