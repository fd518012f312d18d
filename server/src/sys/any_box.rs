//! A box of any type, whose downcast is one comparison.

use std::any::{Any, TypeId};

/// Like `Box<dyn Any>`, which asks for the type through a dynamic call. That would double the cost
/// of a short callback, so this keeps the type's id beside the value.
pub(crate) struct AnyBox(Box<Tagged<dyn Any>>);

struct Tagged<T: ?Sized> {
    id: TypeId,
    value: T,
}

impl AnyBox {
    pub(crate) fn new<T: Any>(value: T) -> Self {
        let id = TypeId::of::<T>();
        Self(Box::new(Tagged { id, value }))
    }

    #[inline(always)]
    pub(crate) fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        let (is_t, tagged) = (self.0.id == TypeId::of::<T>(), &raw mut *self.0);
        // SAFETY: the id, which never changes, shows that `new` has made this as a `Tagged<T>`.
        is_t.then(|| unsafe { &mut (*tagged.cast::<Tagged<T>>()).value })
    }

    pub(crate) fn downcast<T: Any>(mut self) -> Option<T> {
        self.downcast_mut::<T>()?;
        // SAFETY: the box was allocated as a `Tagged<T>`, as the line above has shown.
        let tagged = unsafe { Box::from_raw(Box::into_raw(self.0).cast::<Tagged<T>>()) };
        Some(tagged.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_type_comes_out_whatever_its_alignment() {
        #[repr(align(256))]
        struct Aligned(String);

        let mut any = AnyBox::new(Aligned("a".into()));
        assert!(any.downcast_mut::<String>().is_none());
        any.downcast_mut::<Aligned>().unwrap().0.push('b');
        assert_eq!(any.downcast::<Aligned>().unwrap().0, "ab");
        assert!(AnyBox::new(()).downcast::<u8>().is_none());
    }
}
