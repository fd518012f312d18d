//! Bytes that nobody can predict, for a client's masking keys and its handshake.

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};
use std::cell::RefCell;

/// `getrandom` always fills a buffer of up to this size.
const BATCH: usize = 256;

thread_local! {
    /// Bytes from the kernel, and how many of them are unused. One system call serves 64 frames.
    static POOL: RefCell<([u8; BATCH], usize)> = const { RefCell::new(([0; BATCH], 0)) };
}

pub(super) fn bytes<const N: usize>() -> [u8; N] {
    POOL.with_borrow_mut(|(pool, unused)| {
        while *unused < N {
            let filled = retry_on_intr(|| getrandom(&mut pool[..], GetRandomFlags::empty()));
            *unused = filled.expect("the kernel gives random bytes");
        }
        *unused -= N;
        std::array::from_fn(|at| pool[*unused + at])
    })
}
