//! Alone in its process, so that it can watch the process's memory.

use coreloop_loop::{Handler, Loop};
use std::fs;
use std::time::Duration;

struct Nothing;

impl Handler for Nothing {
    type Event = ();
}

fn resident_pages() -> usize {
    fs::read_to_string("/proc/self/statm")
        .unwrap()
        .split(' ')
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn setting_and_cancelling_millions_of_long_timers_keeps_memory_flat() {
    let mut lp = Loop::<Nothing>::new().unwrap();
    let handle = lp.handle();
    // Each deadline is earlier than the last, so that none can inherit a place in the heap.
    let mut delays = (0..).map(|n| Duration::from_secs(10_000_000 - n));
    let mut churn = |timers| {
        for (delay, n) in delays.by_ref().zip(0..timers) {
            let capture = [n; 8];
            let timer = lp.after(delay, move |_, _| panic!("{capture:?}"));
            assert!(lp.cancel(timer));
            if n % 16 == 0 {
                handle.cancel(handle.after(delay, |_, _| panic!()).unwrap());
                lp.turn(&mut Nothing, Duration::ZERO).unwrap();
            }
        }
        resident_pages()
    };
    let (warm, after) = (churn(20_000), churn(2_000_000));
    assert!(after < warm + 128, "grew from {warm} to {after} pages");
}
