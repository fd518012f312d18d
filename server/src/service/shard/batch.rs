//! The requests of one round for one owner. The batch returns with their replies, and is used again.

use super::callbacks::Shard;
use crate::conn::{Account, Charge, ConnId, ReplyBuffer, ReplyMark, SharedInput};
use crate::service::context::Worker;
use crate::shared::cause::Origin;
use bytes::Bytes;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// An argument of this size travels in a buffer of its own, which its owner can keep.
const LARGE: usize = 4096;
/// Stands for the length of such an argument.
const IS_LARGE: u16 = u16::MAX;
/// A smaller batch is not worth an atomic operation for counting it.
const WORTH_COUNTING: usize = 16 << 10;
/// About as many cache misses as a CPU overlaps, and few enough that their lines stay in its cache.
pub(super) const PREFETCH: usize = 32;

/// For each pipeline of a round, how many of its requests have yet to return.
pub(super) type Countdown = Arc<[AtomicU32]>;

struct Entry<S: Shard> {
    conn: ConnId,
    /// The index of the request's pipeline in its round.
    pipeline: u32,
    arg_count: u32,
    /// Taken when the request runs.
    request: Option<S::Request>,
    /// Stays absent if the request has panicked, or the service has stopped.
    outcome: Option<S::Outcome>,
    reply_end: ReplyMark,
}

/// The next entry to run, and where its arguments begin.
#[derive(Default)]
struct Position {
    entry: usize,
    args: usize,
    large_args: usize,
}

pub(super) struct Batch<S: Shard> {
    /// The worker that has the connections.
    home: usize,
    /// The key of the round there, and the batch's index in that round.
    slot: (usize, usize),
    /// Present if the round has several batches for other workers.
    countdown: Option<Countdown>,
    entries: Vec<Entry<S>>,
    /// Each argument's length in two bytes, and then the argument unless it is large.
    args: Vec<u8>,
    large_args: Vec<Bytes>,
    next: Position,
    /// Its requests have been prefetched together with those of other small batches.
    is_prefetched: bool,
    replies: ReplyBuffer,
    /// Connections that must pause, because their requests have caused too much other work.
    overloaded: Vec<Arc<Origin>>,
    charge: Option<Charge>,
}

/// # On the connections' worker
impl<S: Shard> Batch<S> {
    pub(super) fn new(home: usize) -> Self {
        Self {
            home,
            slot: (0, 0),
            countdown: None,
            entries: Vec::new(),
            args: Vec::new(),
            large_args: Vec::new(),
            next: Position::default(),
            is_prefetched: false,
            replies: ReplyBuffer::default(),
            overloaded: Vec::new(),
            charge: None,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn slot(&self) -> (usize, usize) {
        self.slot
    }

    pub(super) fn set_round(&mut self, slot: (usize, usize), countdown: Option<Countdown>) {
        (self.slot, self.countdown) = (slot, countdown);
    }

    /// Returns the memory that the request takes.
    #[inline]
    pub(super) fn push(
        &mut self,
        (conn, pipeline): (ConnId, usize),
        request: S::Request,
        args: &[impl AsRef<[u8]>],
        input: &SharedInput,
    ) -> usize {
        let mut size = size_of::<Entry<S>>();
        for arg in args.iter().map(AsRef::as_ref) {
            size += size_of::<u16>() + arg.len();
            if arg.len() < LARGE {
                self.args.extend((arg.len() as u16).to_ne_bytes());
                self.args.extend_from_slice(arg);
            } else {
                self.args.extend(IS_LARGE.to_ne_bytes());
                self.large_args.push(input.to_bytes(arg));
            }
        }
        self.entries.push(Entry {
            conn,
            pipeline: pipeline as u32,
            arg_count: args.len() as u32,
            request: Some(request),
            outcome: None,
            reply_end: ReplyMark::default(),
        });
        size
    }

    /// The pipeline of each request.
    pub(super) fn pipelines(&self) -> impl Iterator<Item = usize> {
        self.entries.iter().map(|entry| entry.pipeline as usize)
    }

    pub(super) fn take_overloaded(&mut self) -> impl Iterator<Item = Arc<Origin>> {
        self.overloaded.drain(..)
    }

    /// `None` if the request has failed.
    #[inline]
    pub(super) fn take_outcome(&mut self, entry: usize) -> Option<S::Outcome> {
        self.entries[entry].outcome.take()
    }

    #[inline]
    pub(super) fn copy_reply(&self, entry: usize, to: &mut ReplyBuffer) {
        to.append(&self.replies, self.reply_range(entry));
    }

    #[inline]
    fn reply_range(&self, entry: usize) -> Range<ReplyMark> {
        let before = entry.checked_sub(1).map(|before| &self.entries[before]);
        before.map_or_else(ReplyMark::default, |it| it.reply_end)..self.entries[entry].reply_end
    }

    /// Empties the batch, which keeps its memory.
    pub(super) fn clear(&mut self) {
        self.countdown = None;
        self.entries.clear();
        self.args.clear();
        self.replies.truncate(ReplyMark::default());
        (self.next, self.is_prefetched, self.charge) = (Position::default(), false, None);
    }

    /// The memory that the batch keeps when it is empty.
    pub(super) fn capacity(&self) -> usize {
        size_of::<Self>()
            + self.entries.capacity() * size_of::<Entry<S>>()
            + self.large_args.capacity() * size_of::<Bytes>()
            + self.args.capacity()
            + self.replies.capacity()
    }

    /// Frees the spare capacity of a batch that takes more than `limit`, since that would count toward `max_buffered`.
    pub(super) fn shrink(&mut self, limit: usize) {
        if self.capacity() > limit {
            self.entries.shrink_to_fit();
            self.args.shrink_to_fit();
        }
    }

    /// Has what the batch holds now count toward `max_buffered`.
    pub(super) fn count(&mut self, account: &Account) {
        let size = self.capacity() + self.large_args.iter().map(Bytes::len).sum::<usize>();
        self.charge = (size >= WORTH_COUNTING).then(|| account.charge(size));
    }
}

/// # On the owner's worker
impl<S: Shard> Batch<S> {
    pub(super) fn home(&self) -> usize {
        self.home
    }

    /// Counts the requests as returned, and says whether that completes a pipeline. Until one is
    /// complete, waking the connections' worker would be of no use.
    pub(super) fn count_down(&self) -> bool {
        let Some(countdown) = &self.countdown else {
            return true;
        };
        let mut completes = false;
        for requests in (self.entries).chunk_by(|one, next| one.pipeline == next.pipeline) {
            let (left, len) = (
                &countdown[requests[0].pipeline as usize],
                requests.len() as u32,
            );
            completes |= left.fetch_sub(len, Relaxed) == len;
        }
        completes
    }

    pub(super) fn has_run(&self) -> bool {
        self.next.entry == self.entries.len()
    }

    pub(super) fn is_prefetched(&self) -> bool {
        self.is_prefetched
    }

    /// The requests that have yet to run, for the caller to prefetch.
    pub(super) fn prefetch(&mut self) -> impl Iterator<Item = &S::Request> {
        self.is_prefetched = true;
        self.entries[self.next.entry..]
            .iter()
            .flat_map(|it| &it.request)
    }

    /// Runs the requests that are left. After a panic, the next call goes on behind that request.
    #[inline]
    pub(super) fn run(&mut self, service: &mut S, worker: &mut Worker<S>) {
        // Most requests have few arguments, which then need no allocation.
        let (mut few, mut many) = ([&[][..]; 8], Vec::new());
        while let ahead @ [_, ..] = &mut self.entries[self.next.entry..] {
            let (index, start) = (self.next.entry, self.next.args);
            let (conn, count) = (ahead[0].conn, ahead[0].arg_count as usize);
            let args = match few.get_mut(..count) {
                Some(args) => args,
                None => {
                    many.resize(count, &[][..]);
                    &mut many[..]
                }
            };
            let (mut rest, mut size) = (&self.args[start..], 0);
            for arg in &mut *args {
                let (len, behind) = rest
                    .split_first_chunk()
                    .expect("each argument has a length");
                (*arg, rest) = match u16::from_ne_bytes(*len) {
                    IS_LARGE => {
                        let large = &self.large_args[self.next.large_args];
                        let input = &mut worker.w.table.cx_mut().shared_input;
                        input.add(large.clone(), large.len());
                        self.next.large_args += 1;
                        (&large[..], behind)
                    }
                    len => behind.split_at(len.into()),
                };
                size += arg.len();
            }
            (self.next.entry, self.next.args) = (index + 1, self.args.len() - rest.len());
            ahead[0].reply_end = self.replies.end();
            if index.is_multiple_of(PREFETCH) && ahead.len() > 1 && !self.is_prefetched {
                service.prefetch(ahead.iter().take(PREFETCH).flat_map(|it| &it.request));
            }

            let request = ahead[0].request.take().expect("a request runs once");
            worker.w.state.outboxes.causes.begin_request(conn);
            let outcome = service.on_forwarded(worker, request, args, &mut self.replies);
            (ahead[0].outcome, ahead[0].reply_end) = (Some(outcome), self.replies.end());
            let (causes, cx) = (&mut worker.w.state.outboxes.causes, worker.w.table.cx_mut());
            cx.shared_input.clear();
            if causes.has_effects() {
                (self.overloaded).extend(causes.end_request(size, cx.memory.is_tight()));
            }
        }
    }

    /// Takes back what the request that has panicked wrote.
    pub(super) fn forget_last_reply(&mut self) {
        if let Some(last) = self.next.entry.checked_sub(1) {
            self.replies.truncate(self.entries[last].reply_end);
        }
    }

    /// Ends the owner's part. Requests that have not run count as failed.
    pub(super) fn finish(&mut self, account: &Account) {
        for entry in &mut self.entries[self.next.entry..] {
            entry.reply_end = self.replies.end();
        }
        self.next.entry = self.entries.len();
        self.large_args.clear();
        self.count(account);
    }
}
