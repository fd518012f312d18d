//! Posts travel in chunks, since one trip through the channel costs as much as ten posts.

use super::{Handler, Loop};
use crate::sys::Tasks;
use crossbeam_channel::Sender;
use std::{fmt, mem};

/// A chunk with this many posts goes into the channel. The loop delivers one chunk in each turn.
const POSTS_PER_CHUNK: usize = 1024;
/// This many empty chunks are kept for their memory.
const SPARE_CHUNKS: usize = 4;
/// An empty chunk with more bytes than this is freed.
pub(super) const MAX_SPARE_BYTES: usize = 128 << 10;

pub(super) type Chunk<H> = Tasks<H, Loop<H>>;

/// Closures that each register a timer which a handle has set.
pub(super) type TimerRegistrations<H> = Tasks<(), Loop<H>>;

/// The senders' end of a mailbox.
pub(super) struct ChunkWriter<H: Handler> {
    /// Posts are added to this chunk until it is full, or the loop takes it.
    open: Chunk<H>,
    /// How many posts in the open chunk came in batches.
    batched: usize,
    /// Unbounded, since `MailboxState` enforces the limit.
    channel: Sender<Chunk<H>>,
    spares: Vec<Chunk<H>>,
    /// These posts are delivered ahead of the next chunk.
    ahead: Chunk<H>,
    /// Kept apart from the posts, so that the loop can run these early: a timer's id can reach the
    /// loop before the post that starts the timer.
    pub(super) registrations: TimerRegistrations<H>,
}

impl<H: Handler> ChunkWriter<H> {
    pub(super) fn new(channel: Sender<Chunk<H>>) -> Self {
        Self {
            open: Chunk::default(),
            batched: 0,
            channel,
            spares: Vec::new(),
            ahead: Chunk::default(),
            registrations: TimerRegistrations::default(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, post: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        self.open.push(post);
        if self.open.len() >= POSTS_PER_CHUNK {
            self.send_open_chunk();
        }
    }

    pub(super) fn add_ahead(&mut self, post: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        self.ahead.push(post);
    }

    /// Moves the posts from [`add_ahead`](Self::add_ahead) to the front of `chunk`.
    #[inline]
    pub(super) fn put_ahead_of(&mut self, chunk: &mut Chunk<H>) {
        if !self.ahead.is_empty() {
            self.ahead.append(chunk);
            mem::swap(&mut self.ahead, chunk);
        }
    }

    /// Leaves `batch` empty.
    pub(super) fn add_batch(&mut self, Batch(batch): &mut Batch<H>) {
        if self.open.len() + batch.len() > POSTS_PER_CHUNK {
            self.send_open_chunk();
        }
        self.batched += batch.len();
        if self.open.is_empty() {
            mem::swap(&mut self.open, batch);
        } else {
            self.open.append(batch);
        }
    }

    /// How many posts in the open chunk came one by one.
    pub(super) fn singles(&self) -> usize {
        self.open.len() - self.batched
    }

    pub(super) fn send_open_chunk(&mut self) {
        if !self.open.is_empty() {
            self.batched = 0;
            let chunk = mem::replace(&mut self.open, self.spares.pop().unwrap_or_default());
            self.channel
                .send(chunk)
                .expect("a mailbox is closed and emptied before it is dropped");
        }
    }

    pub(super) fn recycle(&mut self, empty: Chunk<H>) {
        if self.spares.len() < SPARE_CHUNKS
            && (1..=MAX_SPARE_BYTES).contains(&empty.capacity_in_bytes())
        {
            self.spares.push(empty);
        }
    }
}

/// Posts that a sender gathers, to hand them over at once with
/// [`Handle::post_batch`](super::Handle::post_batch). Adding one takes no lock.
///
/// ```
/// # use coreloop_loop::*;
/// # use std::time::Duration;
/// # struct Count(u32);
/// # impl Handler for Count { type Event = u32; }
/// let (mut lp, mut count) = (Loop::<Count>::new()?, Count(0));
/// let mut batch = Batch::<Count>::default();
/// batch.push(|count, _| count.0 += 1);
/// batch.push(|count, _| count.0 += 1);
/// lp.handle().post_batch(&mut batch)?;
/// lp.turn(&mut count, Duration::ZERO)?;
/// assert_eq!(count.0, 2);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Batch<H: Handler>(Chunk<H>);

impl<H: Handler> Batch<H> {
    /// Adds a closure, to run on the loop's thread.
    #[inline]
    pub fn push(&mut self, f: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        self.0.push(f);
    }

    /// How many posts the batch holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the batch holds no post.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<H: Handler> Default for Batch<H> {
    fn default() -> Self {
        Self(Chunk::default())
    }
}

impl<H: Handler> fmt::Debug for Batch<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish()
    }
}
