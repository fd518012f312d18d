//! Closures that are stored by value, so that setting a timer or posting allocates nothing.

use std::mem::{self, ManuallyDrop, MaybeUninit};

/// A word of a stored closure. The type is a pointer, so that a container of words is neither
/// `Send` nor `Sync` by default.
pub(super) type Word = MaybeUninit<*mut ()>;

/// The room in a [`Task`]: enough for three ids, or a `String`.
const INLINE: usize = 3;

/// Moves a closure out of its words. With arguments the closure is called, and without them it is
/// dropped.
pub(super) type Consume<A, B, C> = unsafe fn(*const Word, Option<(&mut A, &mut B, &C)>);

/// # Safety
///
/// `words` hold an `F`, which the caller gives up. They are not read once `F` runs.
pub(super) unsafe fn consume<A, B, C: Copy, F>(
    words: *const Word,
    arguments: Option<(&mut A, &mut B, &C)>,
) where
    F: FnOnce(&mut A, &mut B, C),
{
    // SAFETY: the caller's promise.
    let f = unsafe { words.cast::<F>().read_unaligned() };
    if let Some((a, b, c)) = arguments {
        f(a, b, *c);
    }
}

pub(super) const fn words_for<F>() -> usize {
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

    /// Whether dropping the task for this closure does anything.
    #[inline(always)]
    pub(crate) fn needs_drop<F: FnOnce(&mut A, &mut B, C)>(_: &F) -> bool {
        mem::needs_drop::<F>() || words_for::<F>() > INLINE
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

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use std::sync::Arc;

    /// A closure that holds a clone of `alive` and `N` bytes, and notes `N` when it runs.
    pub(crate) fn note<B, const N: usize>(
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
}
