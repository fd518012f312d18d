//! The second phase: the mailbox, from the loop's side.

use super::chunks::{Chunk, ChunkWriter, MAX_SPARE_BYTES, TimerRegistrations};
use super::{Handle, Handler, Loop};
use crate::mailbox_state::MailboxState;
use crate::sys::{EventFd, Tasks};
use crate::time::{Clock, Time};
use crossbeam_channel::Receiver;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, hint, io, mem};

/// A chunk with this many single posts shows that a sender is posting without pause.
const BUSY_SENDER_POSTS: usize = 4;
/// How long an otherwise idle loop lets such a sender fill the next chunk. Each time the loop takes
/// a chunk, the sender has several cache misses.
const FILL_TIME: Duration = Duration::from_micros(5);

/// What a loop and its handles have in common.
pub(super) struct Shared<H: Handler> {
    pub(super) state: MailboxState<ChunkWriter<H>>,
    pub(super) waker: EventFd,
    pub(super) clock: Clock,
}

/// A loop's mailbox, made ahead of the loop.
///
/// A mailbox is `Send`, so that handles can be shared out before the loop's own thread calls
/// [`Loop::with_mailbox`]. Once the mailbox is dropped, all posts are refused.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let mailbox = Mailbox::<Count>::new(1024, Clock::system())?;
/// let handle = mailbox.handle();
/// let thread = std::thread::spawn(|| {
///     let mut count = Count(0);
///     Loop::with_mailbox(mailbox)?.run(&mut count).map(|()| count.0)
/// });
/// handle.post(|count, _| count.0 += 1)?;
/// handle.stop();
/// assert_eq!(thread.join().unwrap()?, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Mailbox<H: Handler> {
    pub(super) shared: Arc<Shared<H>>,
    channel: Receiver<Chunk<H>>,
    /// The posts that are being delivered. Between turns this is empty, unless a callback has
    /// panicked.
    pub(super) chunk: Chunk<H>,
    registrations: TimerRegistrations<H>,
    filling_until: Option<Time>,
}

impl<H: Handler> Mailbox<H> {
    /// A mailbox in which `limit` posts can wait (at least one), for a loop that runs on `clock`.
    pub fn new(limit: usize, clock: Clock) -> io::Result<Self> {
        let (sender, channel) = crossbeam_channel::unbounded();
        let state = MailboxState::new(limit.max(1), ChunkWriter::new(sender));
        Ok(Self {
            shared: Arc::new(Shared {
                state,
                waker: EventFd::new()?,
                clock,
            }),
            channel,
            chunk: Chunk::default(),
            registrations: TimerRegistrations::default(),
            filling_until: None,
        })
    }

    /// A handle that posts here.
    pub fn handle(&self) -> Handle<H> {
        Handle::new(self.shared.clone())
    }

    /// Whether a post waits, or the mailbox is closed. Asking doesn't make senders wake the loop.
    #[inline]
    pub(super) fn needs_turn(&self) -> bool {
        let state = &self.shared.state;
        state.has_posts() || state.is_finished() || !self.chunk.is_empty()
    }

    /// Exchanges the empty chunk for the next one.
    fn fetch(&mut self) {
        let mut singles = 0;
        self.chunk = self.shared.state.take_posts(|writer| {
            writer.recycle(mem::take(&mut self.chunk));
            self.registrations.append(&mut writer.registrations);
            if self.channel.is_empty() {
                singles = writer.singles();
                writer.send_open_chunk();
            }
            let mut chunk = self.channel.try_recv().unwrap_or_default();
            writer.put_ahead_of(&mut chunk);
            (chunk.len(), chunk)
        });
        self.filling_until =
            (singles >= BUSY_SENDER_POSTS).then(|| Clock::system().now() + FILL_TIME);
    }

    fn wait_for_fill(&self) {
        let is_filling = |until| self.channel.is_empty() && Clock::system().now() < until;
        while self.filling_until.is_some_and(is_filling) {
            hint::spin_loop();
        }
    }
}

impl<H: Handler> Drop for Mailbox<H> {
    fn drop(&mut self) {
        self.shared.state.close();
        // Handles may live on, and must not keep the mail alive.
        while self.shared.state.has_posts() {
            self.chunk = Chunk::default();
            self.fetch();
        }
    }
}

impl<H: Handler> fmt::Debug for Mailbox<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}

impl<H: Handler> Loop<H> {
    /// Runs the mailbox's phase alone, so that no descriptor or timer gets a callback. False if no
    /// post was waiting. Call this from a timer or between turns, but not from a post.
    pub fn deliver_posts(&mut self, handler: &mut H) -> bool {
        self.deliver_mail(handler, true)
    }

    #[inline]
    pub(super) fn deliver_mail(&mut self, handler: &mut H, busy: bool) -> bool {
        if self.mailbox.chunk.is_empty() {
            if !self.mailbox.shared.state.has_posts() {
                return false;
            }
            if !busy {
                self.mailbox.wait_for_fill();
            }
            self.mailbox.fetch();
            self.run_registrations();
        }
        while Tasks::run_first(handler, self, |lp| &mut lp.mailbox.chunk) {}
        if self.mailbox.chunk.capacity_in_bytes() > MAX_SPARE_BYTES {
            self.mailbox.chunk = Chunk::default();
        }
        true
    }

    /// Registers the timers that handles have set and whose posts are still in the mailbox. The
    /// posts stay in their order.
    pub(super) fn register_pending_timers(&mut self) {
        let Mailbox {
            shared,
            registrations,
            ..
        } = &mut self.mailbox;
        shared
            .state
            .take_posts(|writer| (0, registrations.append(&mut writer.registrations)));
        self.run_registrations();
    }

    /// Frees the queues of registrations, which a burst of timers from handles has made large.
    pub(super) fn free_registrations(&mut self) {
        let state = &self.mailbox.shared.state;
        let mut pending = state.take_posts(|writer| (0, mem::take(&mut writer.registrations)));
        self.mailbox.registrations.append(&mut pending);
        self.run_registrations();
        self.mailbox.registrations = TimerRegistrations::default();
    }

    fn run_registrations(&mut self) {
        while Tasks::run_first(&mut (), self, |lp| &mut lp.mailbox.registrations) {}
    }
}
