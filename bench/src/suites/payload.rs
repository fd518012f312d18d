//! The data that a callback carries.

use std::hint::black_box;

#[derive(Clone, Copy)]
pub struct Payload<const WORDS: usize>([usize; WORDS]);

impl<const WORDS: usize> Payload<WORDS> {
    pub fn new(value: usize) -> Self {
        Self([value; WORDS])
    }

    /// Gives `None` for a payload of no words.
    pub fn value(self) -> Option<usize> {
        black_box(self.0).first().copied()
    }
}

/// Calls a function that is generic over the words of a payload.
macro_rules! with_words {
    ($words:expr, $function:ident($($argument:expr),*)) => {
        match $words {
            0 => $function::<0>($($argument),*),
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            8 => $function::<8>($($argument),*),
            words => unreachable!("no case has a payload of {words} words"),
        }
    };
}

pub(super) use with_words;
