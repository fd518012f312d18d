use std::mem::{ManuallyDrop, MaybeUninit};

/// A pointer, so that a task is neither `Send` nor `Sync`, whatever it holds.
type Word = MaybeUninit<*mut ()>;

/// Moves the closure out of the word, then calls it or, without arguments, drops it.
type Consume<A, B, C> = unsafe fn(Word, Option<(&mut A, &mut B)>, &C);

/// Like `Box<dyn FnOnce(&mut A, &mut B, C)>`, and as large, but a closure that captures one
/// word, such as an id, is stored in place of the pointer and allocates nothing.
pub(crate) struct Task<A, B, C: Copy + Default> {
    consume: Consume<A, B, C>,
    word: Word,
}

impl<A, B, C: Copy + Default> Task<A, B, C> {
    #[inline]
    pub(crate) fn new<F: FnOnce(&mut A, &mut B, C) + 'static>(f: F) -> Self {
        if fits::<F>() {
            Self::in_place(f)
        } else {
            Self::in_place(Box::new(f))
        }
    }

    #[inline]
    fn in_place<F: FnOnce(&mut A, &mut B, C) + 'static>(f: F) -> Self {
        assert!(fits::<F>());
        let mut word = Word::uninit();
        // SAFETY: the word is large enough and aligned for an `F`, as just asserted.
        unsafe { word.as_mut_ptr().cast::<F>().write(f) };
        Self {
            consume: consume::<A, B, C, F>,
            word,
        }
    }

    #[inline]
    pub(crate) fn run(self, a: &mut A, b: &mut B, c: C) {
        let this = ManuallyDrop::new(self);
        // SAFETY: the word holds the closure that `consume` was made for, and `drop` won't run.
        unsafe { (this.consume)(this.word, Some((a, b)), &c) }
    }
}

impl<A, B, C: Copy + Default> Drop for Task<A, B, C> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the word holds the closure that `consume` was made for, and is not used again.
        unsafe { (self.consume)(self.word, None, &C::default()) }
    }
}

const fn fits<F>() -> bool {
    size_of::<F>() <= size_of::<Word>() && align_of::<F>() <= align_of::<Word>()
}

/// # Safety
///
/// `word` holds an `F`, which the caller gives up.
unsafe fn consume<A, B, C: Copy, F>(word: Word, arguments: Option<(&mut A, &mut B)>, c: &C)
where
    F: FnOnce(&mut A, &mut B, C),
{
    // SAFETY: the caller's promise.
    let f = unsafe { word.as_ptr().cast::<F>().read() };
    if let Some((a, b)) = arguments {
        f(a, b, *c);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::rc::Rc;

    fn runs_once_or_drops<const PAD: usize>() {
        let alive = Rc::new(7);
        let make = || {
            let (held, pad) = (alive.clone(), [1u64; PAD]);
            Task::new(move |sum: &mut u64, _: &mut (), n: u64| {
                *sum += *held + n + pad.iter().sum::<u64>()
            })
        };
        let (run, dropped) = (make(), make());
        assert_eq!(Rc::strong_count(&alive), 3);
        let mut sum = 0;
        run.run(&mut sum, &mut (), 100);
        drop(dropped);
        assert_eq!((sum, Rc::strong_count(&alive)), (107 + PAD as u64, 1));
    }

    #[test]
    fn small_and_large_closures_are_consumed_exactly_once() {
        runs_once_or_drops::<0>();
        runs_once_or_drops::<8>();
    }
}
