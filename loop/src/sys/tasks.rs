//! A queue of closures in one allocation.
//!
//! Most of a post's cost is moving its bytes between cores. So consecutive closures of one type
//! form a group, which has one header.

use super::task::{Consume, Word, consume, words_for};
use std::ptr;

/// What [`Tasks`] must know about a type of closure.
struct Kind<A, B> {
    consume: Consume<A, B, ()>,
    words: usize,
}

/// The header of `count` closures of one kind, which follow it in the words.
struct Group<A: 'static, B: 'static> {
    kind: &'static Kind<A, B>,
    count: usize,
}

/// Like `VecDeque<Box<dyn FnOnce(&mut A, &mut B) + Send>>`, in one allocation.
pub(crate) struct Tasks<A: 'static, B: 'static> {
    /// From `front` on: the remaining closures of the group in `reading`, and then whole groups.
    words: Vec<Word>,
    front: usize,
    len: usize,
    reading: Option<Group<A, B>>,
    /// The kind and index of the last group, if that can still grow: it is at the end, and not
    /// being read.
    writing: Option<(&'static Kind<A, B>, usize)>,
}

// SAFETY: every closure in the queue is `Send`.
unsafe impl<A, B> Send for Tasks<A, B> {}

impl<A, B> Default for Tasks<A, B> {
    fn default() -> Self {
        Self {
            words: Vec::new(),
            front: 0,
            len: 0,
            reading: None,
            writing: None,
        }
    }
}

impl<A, B> Tasks<A, B> {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of the allocation.
    pub(crate) fn capacity_in_bytes(&self) -> usize {
        self.words.capacity() * size_of::<Word>()
    }

    #[inline]
    pub(crate) fn push(&mut self, f: impl FnOnce(&mut A, &mut B) + Send + 'static) {
        self.push_record(|a, b, ()| f(a, b));
    }

    #[inline]
    fn push_record<F: FnOnce(&mut A, &mut B, ()) + Send + 'static>(&mut self, f: F) {
        let kind: &'static Kind<A, B> = const {
            &Kind {
                consume: consume::<A, B, (), F>,
                words: words_for::<F>(),
            }
        };
        let start = match self.writing {
            Some((last, start)) if ptr::eq(last, kind) => start,
            _ => self.begin(Group { kind, count: 0 }, kind.words),
        };
        self.words.reserve(kind.words);
        let end = self.words.len();
        // SAFETY: a group of this kind lasts from `start` to `end`. Room behind it has just been
        // reserved, and a `Word` may hold anything.
        unsafe {
            let words = self.words.as_mut_ptr();
            (*words.add(start).cast::<Group<A, B>>()).count += 1;
            words.add(end).cast::<F>().write_unaligned(f);
            self.words.set_len(end + kind.words);
        }
        self.len += 1;
    }

    /// Adds a header, and returns its index. Room for the `following` words is reserved first, so
    /// that a failure to grow cannot leave a header without its closures.
    #[inline]
    fn begin(&mut self, group: Group<A, B>, following: usize) -> usize {
        self.words.reserve(words_for::<Group<A, B>>() + following);
        let start = self.words.len();
        self.words
            .resize(start + words_for::<Group<A, B>>(), Word::uninit());
        self.writing = Some((group.kind, start));
        // SAFETY: those words were just added for the header, and have its alignment.
        unsafe {
            self.words
                .as_mut_ptr()
                .add(start)
                .cast::<Group<A, B>>()
                .write(group)
        };
        start
    }

    /// Moves all of `other` to the end.
    pub(crate) fn append(&mut self, other: &mut Self) {
        if let Some(Group { kind, count }) = other.reading {
            self.begin(Group { kind, count }, other.words.len() - other.front);
            other.reading = None;
        }
        self.words.extend_from_slice(&other.words[other.front..]);
        (self.len, self.writing) = (self.len + other.len, None);
        other.words.clear();
        (other.front, other.len, other.writing) = (0, 0, None);
    }

    /// Runs the first closure of a queue that lies inside `b`, where `find` finds it. The closure
    /// may change that queue. False if the queue is empty.
    #[inline]
    pub(crate) fn run_first(a: &mut A, b: &mut B, find: impl FnOnce(&mut B) -> &mut Self) -> bool {
        let Some((consume, words)) = find(b).pop() else {
            return false;
        };
        // SAFETY: nothing has touched the queue since `pop`.
        unsafe { consume(words, Some((a, b, &()))) };
        true
    }

    /// Removes the first closure, which the caller must consume. The closure's words stay as they
    /// are until the queue next changes.
    #[inline]
    fn pop(&mut self) -> Option<(Consume<A, B, ()>, *const Word)> {
        self.len = self.len.checked_sub(1)?;
        let Group { kind, count } = self.reading.take().unwrap_or_else(|| {
            self.writing.take_if(|&mut (_, start)| start == self.front);
            // SAFETY: the queue is not empty and no group is being read, so a header is at `front`.
            let group = unsafe {
                self.words
                    .as_ptr()
                    .add(self.front)
                    .cast::<Group<A, B>>()
                    .read()
            };
            self.front += words_for::<Group<A, B>>();
            group
        });
        self.reading = (count > 1).then(|| Group {
            kind,
            count: count - 1,
        });
        let closure = self.words.as_ptr().wrapping_add(self.front);
        self.front += kind.words;
        if self.len == 0 {
            self.front = 0;
            // SAFETY: a length of zero is always valid. Unlike `clear`, this borrows no word.
            unsafe { self.words.set_len(0) };
        }
        Some((kind.consume, closure))
    }
}

impl<A, B> Drop for Tasks<A, B> {
    fn drop(&mut self) {
        while let Some((consume, words)) = self.pop() {
            // SAFETY: nothing has touched the queue since `pop`.
            unsafe { consume(words, None) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::task::tests::note;
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::VecDeque;
    use std::sync::Arc;

    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Aligned<const N: usize>([u8; N]);

    #[derive(Default)]
    struct Owner(Tasks<Vec<usize>, Owner>);

    #[test]
    fn a_queue_keeps_its_order_while_its_closures_change_it() {
        let (alive, mut notes) = (Arc::new(()), Vec::new());
        let (mut owner, mut other) = (Owner::default(), Tasks::default());
        let (late, aligned) = (note::<_, 1000>(&alive), Aligned([1; 2]));
        owner.0.push(note::<_, 3>(&alive));
        other.push(|notes: &mut Vec<usize>, _| notes.push(0));
        other.push(move |notes, owner: &mut Owner| {
            owner.0.push(late);
            notes.push({ aligned }.0.len());
        });
        owner.0.append(&mut other);
        while Tasks::run_first(&mut notes, &mut owner, |owner| &mut owner.0) {}
        owner.0.push(note::<_, 9>(&alive));
        assert_eq!((owner.0.len(), other.len()), (1, 0));
        drop(owner);
        assert_eq!((notes, Arc::strong_count(&alive)), (vec![3, 0, 2, 1000], 1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

        #[test]
        fn groups_may_be_extended_and_moved_while_they_are_read(steps in prop::collection::vec((0..2usize, 0..6), 0..100)) {
            let mut queues: [Owner; 2] = Default::default();
            let mut models: [VecDeque<usize>; 2] = Default::default();
            for (n, (which, step)) in steps.into_iter().enumerate() {
                queues.swap(0, which);
                models.swap(0, which);
                let ([queue, other], [model, other_model]) = (&mut queues, &mut models);
                match step {
                    0 | 1 => queue.0.push(move |notes, _| notes.push(n)),
                    2 => queue.0.push(|notes, _| notes.push(usize::MAX)),
                    3 => queue.0.append(&mut other.0),
                    _ => {
                        let mut notes = Vec::new();
                        Tasks::run_first(&mut notes, queue, |owner| &mut owner.0);
                        prop_assert_eq!(notes.pop(), model.pop_front());
                    }
                }
                match step {
                    0 | 1 => model.push_back(n),
                    2 => model.push_back(usize::MAX),
                    3 => model.append(other_model),
                    _ => {}
                }
                prop_assert_eq!((queue.0.len(), other.0.len()), (model.len(), other_model.len()));
            }
        }
    }
}
