//! The memory of a burst goes back to the system. The one test is alone in its process, so that it
//! can watch the process's memory.

use coreloop_loop::{Batch, Clock, Handler, Idle, Loop, Mailbox, Time};
use std::fs;
use std::ops::ControlFlow;
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);
const BURST: usize = 1_000_000;

/// Counts the callbacks that have run.
struct Runs(usize);

impl Handler for Runs {
    type Event = ();
}

fn resident_pages() -> usize {
    let sizes = fs::read_to_string("/proc/self/statm").unwrap();
    sizes.split(' ').nth(1).unwrap().parse().unwrap()
}

/// Moves the clock from one deadline to the next, until `time` has passed.
fn run_for(lp: &mut Loop<Runs>, runs: &mut Runs, time: Duration) {
    let end = lp.clock().now() + time;
    while lp.next_due() <= end {
        lp.clock().advance(lp.next_due() - lp.clock().now());
        lp.turn(runs, Duration::ZERO).unwrap();
    }
}

/// `burst` adds work that is due at once, and `survivors` callbacks that are due in an hour.
/// Returns the percentage of the burst's memory that is still resident ten seconds later.
fn percent_kept(survivors: usize, burst: impl FnOnce(&mut Loop<Runs>)) -> usize {
    let mailbox = Mailbox::new(usize::MAX, Clock::manual()).unwrap();
    let (mut lp, mut runs) = (Loop::with_mailbox(mailbox).unwrap(), Runs(0));
    let before = resident_pages();
    burst(&mut lp);
    let mut peak = resident_pages();
    run_for(&mut lp, &mut runs, Duration::ZERO);
    peak = peak.max(resident_pages());
    run_for(&mut lp, &mut runs, Duration::from_secs(10));
    let kept = resident_pages().saturating_sub(before);

    assert_eq!(runs.0, BURST - survivors);
    assert!(lp.next_due() >= Time::default() + HOUR, "the loop wakes");
    run_for(&mut lp, &mut runs, 2 * HOUR);
    assert_eq!((runs.0, lp.next_due()), (BURST, Time::NEVER));
    100 * kept / (peak - before)
}

#[test]
fn three_quarters_of_a_burst_are_freed_in_ten_seconds_though_one_in_a_hundred_stays() {
    let delays = || (0..BURST).map(|n| HOUR * u32::from(n % 100 == 99));
    let count = |runs: &mut Runs, _: &mut Loop<Runs>| runs.0 += 1;
    let timers = |lp: &mut Loop<Runs>| delays().for_each(|delay| _ = lp.after(delay, count));
    let remote_timers = |lp: &mut Loop<Runs>| {
        let handle = lp.handle();
        delays().for_each(|delay| assert!(handle.after(delay, count).is_ok()));
    };
    let idle_entries = |lp: &mut Loop<Runs>| {
        for delay in delays() {
            lp.idle(Idle::forever().starting(delay), |runs, _| {
                runs.0 += 1;
                ControlFlow::Break(())
            });
        }
    };
    let batch = |lp: &mut Loop<Runs>| {
        let (mut batch, ones) = (Batch::default(), [1; 8]);
        (0..BURST).for_each(|n| batch.push(move |runs: &mut Runs, _| runs.0 += ones[n % 8]));
        lp.handle().post_batch(&mut batch).unwrap();
    };
    let kept = [
        percent_kept(0, batch),
        percent_kept(BURST / 100, timers),
        percent_kept(BURST / 100, idle_entries),
        percent_kept(BURST / 100, remote_timers),
    ];
    assert!(kept.iter().all(|&percent| percent < 25), "{kept:?}");
}
