//! Closures that are stored by value, so that setting a timer or posting allocates nothing.

use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};

/// A pointer, so that what holds one is neither `Send` nor `Sync` unless it says so.
type Word = MaybeUninit<*mut ()>;

/// The room in a [`Task`]: enough for three ids, or a `String`.
const INLINE: usize = 3;

/// Moves a closure out of its words, then calls it or, without arguments, drops it.
type Consume<A, B, C> = unsafe fn(*const Word, Option<(&mut A, &mut B, &C)>);

/// # Safety
///
/// `words` hold an `F`, which the caller gives up. They are not read once `F` runs.
unsafe fn consume<A, B, C: Copy, F>(words: *const Word, arguments: Option<(&mut A, &mut B, &C)>)
where
    F: FnOnce(&mut A, &mut B, C),
{
    // SAFETY: the caller's promise.
    let f = unsafe { words.cast::<F>().read_unaligned() };
    if let Some((a, b, c)) = arguments {
        f(a, b, *c);
    }
}

const fn words_for<F>() -> usize {
    size_of::<F>().div_ceil(size_of::<Word>())
}

/// Like `Box<dyn FnOnce(&mut A, &mut B, C)>`, but only a large closure is boxed.
pub(crate) struct Task<A, B, C: Copy> {
    consume: Consume<A, B, C>,
    words: [Word; INLINE],
}

impl<A, B, C: Copy> Task<A, B, C> {
    #[inline]
    pub(crate) fn new<F: FnOnce(&mut A, &mut B, C) + 'static>(f: F) -> Self {
        if words_for::<F>() <= INLINE {
            Self::in_place(f)
        } else {
            Self::in_place(Box::new(f))
        }
    }

    #[inline]
    fn in_place<F: FnOnce(&mut A, &mut B, C) + 'static>(f: F) -> Self {
        assert!(words_for::<F>() <= INLINE);
        let mut words = [Word::uninit(); INLINE];
        // SAFETY: the words have room for an `F`, as just asserted.
        unsafe { words.as_mut_ptr().cast::<F>().write_unaligned(f) };
        Self {
            consume: consume::<A, B, C, F>,
            words,
        }
    }

    #[inline]
    pub(crate) fn run(self, a: &mut A, b: &mut B, c: C) {
        let this = ManuallyDrop::new(self);
        // SAFETY: the words hold the closure that `consume` was made for, and `drop` won't run.
        unsafe { (this.consume)(this.words.as_ptr(), Some((a, b, &c))) }
    }
}

impl<A, B, C: Copy> Drop for Task<A, B, C> {
    #[inline]
    fn drop(&mut self) {
        let words = self.words; // A pointer to a copy lets the task itself stay in registers.
        // SAFETY: the words hold the closure that `consume` was made for, and are not used again.
        unsafe { (self.consume)(words.as_ptr(), None) }
    }
}

/// What [`Tasks`] must know about a type of closure.
struct Kind<A, B> {
    consume: Consume<A, B, ()>,
    words: usize,
}

/// Like `VecDeque<Box<dyn FnOnce(&mut A, &mut B) + Send>>`, in one allocation.
pub(crate) struct Tasks<A: 'static, B: 'static> {
    /// From `front` on, `len` records: the address of a `Kind`, then a closure of that kind.
    words: Vec<Word>,
    front: usize,
    len: usize,
    kinds: PhantomData<&'static Kind<A, B>>,
}

// SAFETY: every closure in it is `Send`.
unsafe impl<A, B> Send for Tasks<A, B> {}

impl<A, B> Default for Tasks<A, B> {
    fn default() -> Self {
        Self {
            words: Vec::new(),
            front: 0,
            len: 0,
            kinds: PhantomData,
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

    /// The memory that it keeps, in bytes.
    pub(crate) fn footprint(&self) -> usize {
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
        self.words.reserve(1 + kind.words);
        let end = self.words.len();
        // SAFETY: there is room for the record, as just reserved, and a `Word` may hold anything.
        unsafe {
            let record = self.words.as_mut_ptr().add(end);
            record.cast::<&Kind<A, B>>().write(kind);
            record.add(1).cast::<F>().write_unaligned(f);
            self.words.set_len(end + 1 + kind.words);
        }
        self.len += 1;
    }

    /// Moves all of `other` to the end.
    pub(crate) fn append(&mut self, other: &mut Self) {
        self.words.extend_from_slice(&other.words[other.front..]);
        self.len += other.len;
        other.words.clear();
        (other.front, other.len) = (0, 0);
    }

    /// Runs the first closure of the queue that `find` finds in `b`, which it may change.
    /// False if there is none.
    #[inline]
    pub(crate) fn run_first(a: &mut A, b: &mut B, find: impl FnOnce(&mut B) -> &mut Self) -> bool {
        let Some((consume, words)) = find(b).pop() else {
            return false;
        };
        // SAFETY: nothing has touched the queue since `pop`.
        unsafe { consume(words, Some((a, b, &()))) };
        true
    }

    /// Gives up the first closure. Its words stay as they are until the queue next changes.
    #[inline]
    fn pop(&mut self) -> Option<(Consume<A, B, ()>, *const Word)> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: a record starts at `front`.
        let (kind, closure) = unsafe {
            let record = self.words.as_ptr().add(self.front);
            (record.cast::<&Kind<A, B>>().read(), record.add(1))
        };
        self.front += 1 + kind.words;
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
    use super::*;
    use std::sync::Arc;

    #[derive(Clone, Copy)]
    #[repr(align(64))]
    struct Aligned<const N: usize>([u8; N]);

    /// A closure that keeps `alive` so, and notes its size.
    fn note<B, const N: usize>(
        alive: &Arc<()>,
    ) -> impl FnOnce(&mut Vec<usize>, &mut B) + use<B, N> {
        let (held, bytes) = (alive.clone(), [1u8; N]);
        move |notes, _| {
            notes.push(bytes.iter().map(|&byte| usize::from(byte)).sum());
            drop(held);
        }
    }

    fn runs_once_or_drops<const N: usize>() {
        let (alive, mut notes) = (Arc::new(()), Vec::new());
        let [run, dropped] = [(); 2].map(|()| {
            let f = note::<(), N>(&alive);
            Task::new(|a, b, ()| f(a, b))
        });
        assert_eq!(Arc::strong_count(&alive), 3);
        run.run(&mut notes, &mut (), ());
        drop(dropped);
        assert_eq!((notes, Arc::strong_count(&alive)), (vec![N], 1));
    }

    #[test]
    fn small_and_large_closures_are_consumed_exactly_once() {
        runs_once_or_drops::<0>();
        runs_once_or_drops::<16>();
        runs_once_or_drops::<17>();
    }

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
}
