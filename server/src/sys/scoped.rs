//! Lending a value that has a lifetime to whatever runs on this thread during one call.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::thread::LocalKey;

/// Names a type that has a lifetime, without that lifetime.
pub(crate) trait Lendable {
    type Of<'a>;
}

/// The place, in a thread-local, for a borrow of a `T::Of`.
///
/// The calls take the thread-local's key, so that their closures run outside of `LocalKey::with`. The
/// compiler does not inline that function around a large closure.
pub(crate) struct Scoped<T> {
    /// Null, or a value that `lend` has borrowed and that no call of `with` is using.
    value: Cell<*mut ()>,
    of: PhantomData<fn(T) -> T>,
}

/// Puts a pointer back when a call ends, whether it returns or panics.
struct Restore<T: 'static>(&'static LocalKey<Scoped<T>>, *mut ());

impl<T> Restore<T> {
    #[inline(always)]
    fn replace(key: &'static LocalKey<Scoped<T>>, value: *mut ()) -> Self {
        Self(key, key.with(|scoped| scoped.value.replace(value)))
    }
}

impl<T> Drop for Restore<T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.with(|scoped| scoped.value.set(self.1));
    }
}

impl<T: Lendable> Scoped<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: Cell::new(ptr::null_mut()),
            of: PhantomData,
        }
    }

    /// Lets [`with`](Self::with) reach `value` while `f` runs.
    #[inline(always)]
    pub(crate) fn lend<R>(
        key: &'static LocalKey<Self>,
        value: &mut T::Of<'_>,
        f: impl FnOnce() -> R,
    ) -> R {
        let _outer = Restore::replace(key, ptr::from_mut(value).cast());
        f()
    }

    #[cfg(feature = "tokio")]
    #[inline(always)]
    pub(crate) fn is_available(key: &'static LocalKey<Self>) -> bool {
        key.with(|scoped| !scoped.value.get().is_null())
    }

    /// Runs `f` on the value. `None` if nothing is lent, or if an outer call of this is using it.
    #[inline(always)]
    pub(crate) fn with<R>(
        key: &'static LocalKey<Self>,
        f: impl for<'a> FnOnce(&mut T::Of<'a>) -> R,
    ) -> Option<R> {
        let taken = Restore::replace(key, ptr::null_mut());
        // SAFETY: a pointer that is not null comes from a `lend` further up this stack, which holds
        // the only other borrow and does not use it. The cell is null meanwhile, so this borrow is
        // unique. `f` must accept any lifetime, so it can neither keep a reference from the value
        // nor put a shorter one into it.
        let value = unsafe { taken.1.cast::<T::Of<'_>>().as_mut() }?;
        Some(f(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::panic::{AssertUnwindSafe, catch_unwind};

    struct Text;

    impl Lendable for Text {
        type Of<'a> = &'a str;
    }

    #[test]
    fn a_value_is_reached_once_at_a_time_and_only_while_it_is_lent() {
        thread_local! {
            static TEXT: Scoped<Text> = const { Scoped::new() };
        }
        let len = || Scoped::with(&TEXT, |text| text.len());
        Scoped::lend(&TEXT, &mut &*String::from("outer"), || {
            assert_eq!(Scoped::with(&TEXT, |_| len()), Some(None));
            assert_eq!(Scoped::lend(&TEXT, &mut "in", len), Some(2));
            let fail = || {
                Scoped::lend(&TEXT, &mut "", || {
                    Scoped::with(&TEXT, |_| panic!("in both"))
                })
            };
            assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
            assert_eq!(len(), Some(5));
        });
        assert_eq!(len(), None);
    }
}
