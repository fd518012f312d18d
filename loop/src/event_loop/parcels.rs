//! How posts travel: packed together, since a trip through the channel costs as much as ten posts.

use super::{Handler, Loop};
use crate::sys::Tasks;
use crossbeam_channel::Sender;
use std::{fmt, mem};

/// A parcel with this many posts is sent off. The loop delivers one in each turn.
const POSTS_PER_PARCEL: usize = 1024;
/// Empty parcels are kept for their memory: this many, of at most this size.
const SPARES: (usize, usize) = (4, 128 << 10);

pub(super) type Parcel<H> = Tasks<H, Loop<H>>;

/// Each makes a timer from a handle known to the loop.
pub(super) type Adoptions<H> = Tasks<(), Loop<H>>;

/// The senders' end of a mailbox.
pub(super) struct Packing<H: Handler> {
    /// Posts join this until it is full, or the loop comes for it.
    open: Parcel<H>,
    /// How many of its posts came in batches.
    batched: usize,
    /// Unbounded, since the gate is the bound.
    channel: Sender<Parcel<H>>,
    spares: Vec<Parcel<H>>,
    /// Apart from the posts, so that the loop can run them early: an id can outrun its timer.
    pub(super) adoptions: Adoptions<H>,
}

impl<H: Handler> Packing<H> {
    pub(super) fn new(channel: Sender<Parcel<H>>) -> Self {
        Self {
            open: Parcel::default(),
            batched: 0,
            channel,
            spares: Vec::new(),
            adoptions: Adoptions::default(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, post: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        self.open.push(post);
        if self.open.len() >= POSTS_PER_PARCEL {
            self.send_off();
        }
    }

    /// Leaves `batch` empty.
    pub(super) fn add_batch(&mut self, Batch(batch): &mut Batch<H>) {
        if self.open.len() + batch.len() > POSTS_PER_PARCEL {
            self.send_off();
        }
        self.batched += batch.len();
        if self.open.is_empty() {
            mem::swap(&mut self.open, batch);
        } else {
            self.open.append(batch);
        }
    }

    /// How many posts in the open parcel came one by one.
    pub(super) fn singles(&self) -> usize {
        self.open.len() - self.batched
    }

    pub(super) fn send_off(&mut self) {
        if !self.open.is_empty() {
            self.batched = 0;
            let parcel = mem::replace(&mut self.open, self.spares.pop().unwrap_or_default());
            self.channel
                .send(parcel)
                .expect("a mailbox is closed and emptied before it goes");
        }
    }

    pub(super) fn recycle(&mut self, empty: Parcel<H>) {
        if self.spares.len() < SPARES.0 && (1..=SPARES.1).contains(&empty.footprint()) {
            self.spares.push(empty);
        }
    }
}

/// Posts that a sender gathers, to hand them over at once with
/// [`Handle::post_batch`](super::Handle::post_batch). Adding one takes no lock.
pub struct Batch<H: Handler>(Parcel<H>);

impl<H: Handler> Batch<H> {
    /// Adds a closure, to run on the loop's thread.
    #[inline]
    pub fn push(&mut self, f: impl FnOnce(&mut H, &mut Loop<H>) + Send + 'static) {
        self.0.push(f);
    }

    /// How many posts it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it holds none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<H: Handler> Default for Batch<H> {
    fn default() -> Self {
        Self(Parcel::default())
    }
}

impl<H: Handler> fmt::Debug for Batch<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish()
    }
}
