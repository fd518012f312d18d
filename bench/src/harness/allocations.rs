//! Both ends of asking a contender how often it has allocated.

use std::{io, thread};

use anyhow::Result;

use super::Process;
use crate::sys::ALLOCATOR;

/// The option of `serve` that makes a contender call [`count_and_answer`].
pub const OPTION: &str = "--count-allocations";

/// In the parent: the count so far.
pub fn ask(process: &Process) -> Result<u64> {
    process.ask("", "allocations")
}

/// In the contender: starts to count, and answers on a thread that adds nothing to the count.
pub fn count_and_answer() {
    ALLOCATOR.start();
    thread::spawn(|| {
        let mut request = String::with_capacity(64);
        while io::stdin()
            .read_line(&mut request)
            .is_ok_and(|size| size > 0)
        {
            request.clear();
            eprintln!("allocations={}", ALLOCATOR.count());
        }
    });
}
