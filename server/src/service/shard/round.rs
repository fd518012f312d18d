//! The requests that a worker has forwarded in one turn, and how their replies are put together.

use super::batch::{Batch, Countdown};
use super::callbacks::{Merge, Shard};
use crate::conn::{ConnId, ReplyBuffer, Ticket};
use std::ops::Range;
use std::sync::Arc;

pub(crate) type MergeFn<S> = fn(&[<S as Shard>::Outcome], &mut ReplyBuffer) -> Merge;

/// The requests that one connection has made in a row. Their replies share one place in its output.
#[derive(Clone)]
pub(super) struct Pipeline {
    pub(super) conn: ConnId,
    /// Absent if the connection was closing.
    pub(super) place: Option<Ticket>,
    /// Its part of the worker's budget.
    pub(super) reserved: usize,
    steps: Range<usize>,
    unanswered: usize,
}

#[derive(Clone, Copy)]
enum Step {
    /// The reply to an entry of a batch.
    Reply { batch: u32, entry: u32 },
    /// The replies that follow are merged, as the group with this index says.
    Group(u32),
}

pub(super) struct Round<S: Shard> {
    pipelines: Vec<Pipeline>,
    steps: Vec<Step>,
    /// For each `forward_all`, how many requests it has made. Absent if that call has panicked.
    groups: Vec<Option<(usize, MergeFn<S>)>>,
    /// A batch is absent while its owner has it.
    batches: Vec<Option<Box<Batch<S>>>>,
    away: usize,
}

impl<S: Shard> Default for Round<S> {
    fn default() -> Self {
        Self {
            pipelines: Vec::new(),
            steps: Vec::new(),
            groups: Vec::new(),
            batches: Vec::new(),
            away: 0,
        }
    }
}

/// # While requests are added
impl<S: Shard> Round<S> {
    #[inline]
    pub(super) fn last_pipeline(&self) -> Option<&Pipeline> {
        self.pipelines.last()
    }

    pub(super) fn begin_pipeline(&mut self, conn: ConnId, place: Option<Ticket>) {
        self.pipelines.push(Pipeline {
            conn,
            place,
            reserved: 0,
            steps: self.steps.len()..self.steps.len(),
            unanswered: 0,
        });
    }

    /// Returns the batch's index.
    pub(super) fn add_batch(&mut self, batch: Box<Batch<S>>) -> usize {
        self.batches.push(Some(batch));
        self.batches.len() - 1
    }

    /// Has `push` add a request of the last pipeline to a batch. That returns the bytes to reserve.
    #[inline]
    pub(super) fn add_request(
        &mut self,
        batch: usize,
        push: impl FnOnce(&mut Batch<S>, (ConnId, usize)) -> usize,
    ) -> usize {
        let index = self.pipelines.len() - 1;
        let pipeline = &mut self.pipelines[index];
        let open = self.batches[batch].as_mut().expect("the round is open");
        let (batch, entry) = (batch as u32, open.len() as u32);
        let reserved = push(open, (pipeline.conn, index));
        self.steps.push(Step::Reply { batch, entry });
        pipeline.steps.end = self.steps.len();
        pipeline.unanswered += 1;
        pipeline.reserved += reserved;
        reserved
    }

    pub(super) fn begin_group(&mut self) {
        self.steps.push(Step::Group(self.groups.len() as u32));
        self.groups.push(None);
        let index = self.pipelines.len() - 1;
        self.pipelines[index].steps.end = self.steps.len();
    }

    pub(super) fn end_group(&mut self, requests: usize, merge: MergeFn<S>) {
        self.groups.pop();
        self.groups.push(Some((requests, merge)));
    }

    /// The pipelines that have no request, and so wait for nothing.
    pub(super) fn answered(&self) -> impl Iterator<Item = usize> {
        (0..self.pipelines.len()).filter(|&index| self.pipelines[index].unanswered == 0)
    }

    /// Counts the requests of each pipeline, apart from those in the batch `own`.
    pub(super) fn countdown(&self, own: Option<usize>) -> Countdown {
        let all = self.pipelines.iter();
        let mut countdown: Countdown = all.map(|it| (it.unanswered as u32).into()).collect();
        let left = Arc::get_mut(&mut countdown).expect("it is new");
        let own = own.and_then(|own| self.batches[own].as_ref());
        for pipeline in own.into_iter().flat_map(|batch| batch.pipelines()) {
            *left[pipeline].get_mut() -= 1;
        }
        countdown
    }

    pub(super) fn take_batch(&mut self, index: usize) -> Box<Batch<S>> {
        self.away += 1;
        self.batches[index].take().expect("a batch is sent once")
    }
}

/// # While the batches return
impl<S: Shard> Round<S> {
    /// Adds the pipelines that have all their replies now to `answered`.
    pub(super) fn put_back(&mut self, batch: Box<Batch<S>>, answered: &mut Vec<usize>) {
        for index in batch.pipelines() {
            self.pipelines[index].unanswered -= 1;
            answered.extend((self.pipelines[index].unanswered == 0).then_some(index));
        }
        self.away -= 1;
        let (_, index) = batch.slot();
        self.batches[index] = Some(batch);
    }

    pub(super) fn pipeline(&self, index: usize) -> &Pipeline {
        &self.pipelines[index]
    }

    /// Writes the replies of a pipeline in their order. `None` if they end early, at one that has
    /// failed. `call` runs a merging function, and contains its panic.
    #[inline]
    pub(super) fn join(
        &mut self,
        pipeline: usize,
        (replies, outcomes): (&mut ReplyBuffer, &mut Vec<S::Outcome>),
        mut call: impl FnMut(&mut dyn FnMut() -> Merge) -> Option<Merge>,
    ) -> Option<()> {
        let mut steps = &self.steps[self.pipelines[pipeline].steps.clone()];
        while let Some(&step) = steps.split_off_first() {
            let Step::Group(group) = step else {
                let (batch, entry) = locate(&mut self.batches, step);
                batch.take_outcome(entry)?;
                batch.copy_reply(entry, replies);
                continue;
            };
            let (len, merge) = self.groups[group as usize]?;
            let members = steps.split_off(..len)?;
            outcomes.clear();
            for &member in members {
                let (batch, entry) = locate(&mut self.batches, member);
                outcomes.push(batch.take_outcome(entry)?);
            }
            let start = replies.end();
            match call(&mut || merge(outcomes, replies)) {
                Some(Merge::KeepReplies) => {
                    for &member in members {
                        let (batch, entry) = locate(&mut self.batches, member);
                        batch.copy_reply(entry, replies);
                    }
                }
                Some(Merge::DropReplies) => {}
                None => {
                    replies.truncate(start);
                    return None;
                }
            }
        }
        Some(())
    }

    pub(super) fn is_complete(&self) -> bool {
        self.away == 0
    }

    /// Empties the round, which keeps its memory, and returns its batches.
    pub(super) fn clear(&mut self) -> impl Iterator<Item = Box<Batch<S>>> {
        self.pipelines.clear();
        self.steps.clear();
        self.groups.clear();
        self.batches.drain(..).flatten()
    }

    /// About the memory that the round keeps when it is empty.
    pub(super) fn capacity(&self) -> usize {
        self.pipelines.capacity() * size_of::<Pipeline>()
            + self.steps.capacity() * size_of::<Step>()
    }
}

/// The batch and the entry of a reply that has come.
#[inline]
fn locate<S: Shard>(batches: &mut [Option<Box<Batch<S>>>], step: Step) -> (&mut Batch<S>, usize) {
    let Step::Reply { batch, entry } = step else {
        unreachable!("groups don't nest");
    };
    let batch = batches[batch as usize].as_mut();
    (batch.expect("the batch has returned"), entry as usize)
}
