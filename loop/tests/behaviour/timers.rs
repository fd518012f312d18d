use super::*;
use coreloop_loop::{Interest, Interval, Time};
use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::signal::Signal;
use std::cell::Cell;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

const NS: Duration = Duration::from_nanos(1);

#[test]
fn the_survivors_of_a_burst_can_be_reset_and_cancelled_after_the_loop_has_shrunk() {
    let mut it = Stepped::new();
    let burst = Vec::from_iter((0..10_000).map(|_| it.lp.after(HOUR, note(0))));
    let [reset, cancelled] = [1, 2].map(|n| it.lp.every(HOUR, note(n)));
    let handle = it.lp.handle();
    let remote = [3, 4].map(|n| handle.after(HOUR, note(n)).unwrap());
    it.step(MS);
    assert!(burst.iter().all(|&id| it.lp.cancel(id)));
    while it.lp.next_due() < it.lp.now() + HOUR / 2 {
        it.step(it.lp.next_due() - it.lp.now());
    }

    assert!(it.lp.is_set(reset) && it.lp.reset(reset, MS) && it.lp.reset(remote[0], MS));
    assert!(it.lp.cancel(cancelled) && !it.lp.cancel(cancelled) && it.lp.cancel(remote[1]));
    assert!(!burst.iter().any(|&id| it.lp.cancel(id)));
    assert_eq!(it.step(MS), [1, 3]);
    assert_eq!(it.step(HOUR), [1]);
    assert!(it.lp.cancel(reset));
    assert_eq!(it.lp.timers(), 0);
}

#[test]
fn timers_fire_by_deadline_then_in_the_order_set_and_never_early() {
    let mut stepped = Stepped::new();
    for (n, delay) in [(3, 2 * MS), (1, MS), (4, 2 * MS), (2, MS)] {
        stepped.lp.after(delay, note(n));
    }
    assert_eq!(stepped.step(MS - NS), []);
    assert_eq!(stepped.step(MS + NS), [1, 2, 3, 4]);
}

#[test]
fn a_timer_is_gone_once_it_has_fired_or_been_cancelled() {
    let mut stepped = Stepped::new();
    let (fired, cancelled) = (
        stepped.lp.after(HOUR, note(1)),
        stepped.lp.after(MS, note(2)),
    );
    assert!(stepped.lp.reset(fired, MS) && stepped.lp.cancel(cancelled));
    assert_eq!(stepped.step(MS), [1]);
    stepped.lp.after(MS, note(3));
    stepped.lp.after(MS, note(4));
    for id in [fired, cancelled] {
        assert!(!stepped.lp.is_set(id) && !stepped.lp.reset(id, HOUR) && !stepped.lp.cancel(id));
    }
    assert_eq!(stepped.step(MS), [3, 4]);
}

#[test]
fn a_due_timer_that_an_earlier_one_cancels_or_resets_does_not_run() {
    let mut stepped = Stepped::new();
    let (cancelled, reset) = (
        stepped.lp.after(2 * MS, note(1)),
        stepped.lp.after(2 * MS, note(2)),
    );
    stepped.lp.after(MS, move |_, lp| {
        assert!(lp.cancel(cancelled) && lp.reset(reset, MS))
    });
    assert_eq!(stepped.step(2 * MS), []);
    assert_eq!(stepped.step(HOUR), [2]);
}

#[test]
fn an_interval_runs_as_often_as_it_says() {
    let mut stepped = Stepped::new();
    let twice = stepped
        .lp
        .every(Interval::new(MS).times(2).starting(Duration::ZERO), note(1));
    let never = stepped.lp.every(Interval::new(MS).times(0), note(2));
    assert_eq!(
        [Duration::ZERO, MS, MS].map(|time| stepped.step(time).len()),
        [1, 1, 0]
    );
    assert!(!stepped.lp.cancel(twice) && !stepped.lp.cancel(never));
}

#[test]
fn a_repeating_timer_can_reset_and_cancel_itself() {
    let (mut stepped, own, mut runs) = (Stepped::new(), Rc::new(Cell::new(None)), 0);
    let id = own.clone();
    own.set(Some(stepped.lp.every(MS, move |recorder, lp| {
        runs += 1;
        recorder.notes.push(runs);
        assert!(if runs == 1 {
            lp.reset(id.get().unwrap(), HOUR)
        } else {
            lp.cancel(id.get().unwrap())
        });
    })));
    assert_eq!(
        [MS, MS, HOUR, HOUR].map(|time| stepped.step(time)),
        [vec![1], vec![], vec![2], vec![]]
    );
    assert_eq!(Rc::strong_count(&own), 1);
}

#[test]
fn a_slow_callback_causes_no_drift() {
    let mut stepped = Stepped::new();
    let clock = stepped.clock.clone();
    stepped.lp.every(10 * MS, move |recorder, lp| {
        recorder
            .notes
            .push((lp.now() - Time::default()).as_millis() as u64);
        clock.advance(3 * MS);
    });
    let ticks: Vec<_> = (0..703).flat_map(|_| stepped.step(MS)).collect();
    assert_eq!(ticks, (1..=100).map(|n| 10 * n).collect::<Vec<_>>());
}

#[test]
fn after_a_long_stop_one_tick_catches_up_and_the_phase_holds() {
    let mut stepped = Stepped::new();
    stepped.lp.every(10 * MS, note(1));
    assert_eq!(
        [2004 * MS, Duration::ZERO, 6 * MS - NS, NS].map(|time| stepped.step(time).len()),
        [1, 0, 0, 1]
    );
}

#[test]
fn a_delay_counts_from_the_call_and_not_from_the_turn() {
    let recorder = run(|lp| {
        lp.after(Duration::ZERO, |_, lp| {
            thread::sleep(300 * MS);
            let set = Instant::now();
            lp.after(200 * MS, move |recorder, lp| {
                recorder.notes.push(set.elapsed().as_millis() as u64);
                lp.stop();
            });
        });
    });
    assert!(recorder.notes[0] >= 200, "{:?}", recorder.notes);
}

#[test]
fn a_timer_that_sets_itself_again_starves_nothing() {
    fn again(recorder: &mut Recorder, lp: &mut Loop<Recorder>) {
        recorder.notes.push(1);
        lp.after(Time::default(), again);
    }
    let (mut stepped, (socket, _peer)) = (Stepped::new(), UnixStream::pair().unwrap());
    stepped.lp.watch(&socket, 0, Interest::WRITE).unwrap();
    stepped.lp.after(Duration::ZERO, again);
    stepped.lp.every(Duration::ZERO, note(2));
    assert_eq!([(); 3].map(|()| stepped.step(Duration::ZERO).len()), [2; 3]);
    assert_eq!(stepped.recorder.ready.len(), 3);
    stepped.lp.handle().stop();
    stepped.lp.run(&mut stepped.recorder).unwrap();
}

#[test]
fn the_longest_duration_neither_fires_nor_spins() {
    let recorder = run(|lp| {
        let (handle, max) = (lp.handle(), Duration::MAX);
        lp.after(max, note(1));
        lp.after(lp.now() + max + max, note(2));
        lp.after(HOUR * 24 * 365 * 200, note(3));
        lp.every(max, note(4));
        lp.every(Interval::new(max).starting(Duration::ZERO), note(0));
        handle
            .reset(handle.after(max, note(5)).unwrap(), max)
            .unwrap();
        thread::spawn(move || {
            thread::sleep(100 * MS);
            handle.stop();
        });
    });
    assert_eq!(recorder.notes, [0]);
    assert!(recorder.turns <= 4, "{} turns", recorder.turns);
}

#[test]
fn a_deadline_under_a_millisecond_is_slept_for() {
    fn chain(left: u32, lp: &mut Loop<Recorder>) {
        let due = Instant::now() + MS / 5;
        lp.after(due, move |_, lp| {
            assert!(Instant::now() >= due);
            if left == 1 {
                lp.stop()
            } else {
                chain(left - 1, lp)
            }
        });
    }
    assert_eq!(run(|lp| chain(100, lp)).turns, 100);
}

#[test]
fn a_turn_waits_no_longer_than_it_is_told() {
    let (mut stepped, began) = (Stepped::new(), Instant::now());
    stepped.lp.after(NS, note(1));
    stepped.lp.turn(&mut stepped.recorder, 20 * MS).unwrap();
    assert!(began.elapsed() >= 20 * MS && stepped.recorder.notes.is_empty());
}

#[test]
fn a_panic_in_one_timer_leaves_the_others_for_the_next_turn() {
    let mut stepped = Stepped::new();
    stepped
        .lp
        .after(MS, |_, _| std::panic::resume_unwind(Box::new(())));
    stepped.lp.after(MS, note(1));
    stepped.step_into_panic(MS);
    assert_eq!(stepped.step(Duration::ZERO), [1]);
}

#[test]
fn a_repeating_timer_that_panics_loses_one_tick() {
    for through_handle in [false, true] {
        let (mut stepped, mut ticks) = (Stepped::new(), 0);
        let tick = move |recorder: &mut Recorder, _: &mut Loop<Recorder>| {
            ticks += 1;
            assert_ne!(ticks, 1, "on purpose");
            recorder.notes.push(ticks);
        };
        let thrice = Interval::new(MS).times(3);
        let id = match through_handle {
            true => stepped.lp.handle().every(thrice, tick).unwrap(),
            false => stepped.lp.every(thrice, tick),
        };
        stepped.step_into_panic(MS);
        assert_eq!(
            [MS; 3].map(|time| stepped.step(time)),
            [vec![2], vec![3], vec![]]
        );
        assert!(!stepped.lp.is_set(id));
    }
}

#[test]
fn a_turn_that_a_panic_cut_short_is_ended_without_a_wait() {
    let mut stepped = Stepped::new();
    stepped.lp.after(MS, |_, _| panic!("on purpose"));
    stepped.step_into_panic(MS);
    assert_eq!(
        (stepped.recorder.turns, stepped.lp.next_due()),
        (0, stepped.lp.now())
    );
    stepped.step(Duration::ZERO);
    assert_eq!(
        (stepped.recorder.turns, stepped.lp.next_due()),
        (1, Time::NEVER)
    );
}

/// Sends `signal` to this thread each millisecond while `test` runs. Nothing else wakes the loop.
/// Fails if `test` ends only after the signals have.
fn amid_signals(signal: Signal, test: impl FnOnce()) {
    let (target, began) = (pthread_self(), Instant::now());
    thread::scope(|scope| {
        let (running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(MS) == Err(RecvTimeoutError::Timeout) {
                assert!(began.elapsed() < TIMEOUT, "the signals hold up the loop");
                pthread_kill(target, signal).unwrap();
            }
        });
        test();
        drop(running);
    });
}

#[test]
fn a_signal_ends_the_wait_and_moves_no_deadline() {
    signal_hook::flag::register(Signal::SIGUSR1 as i32, Arc::default()).unwrap();
    let (mut lp, mut recorder) = (Loop::new().unwrap(), Recorder::default());
    amid_signals(Signal::SIGUSR1, || {
        // A wait that began anew after each signal would outlast them all.
        lp.turn(&mut recorder, TIMEOUT + 1000 * MS).unwrap();
        let due = Instant::now() + 100 * MS;
        lp.after(due, |_, lp| lp.stop());
        lp.run(&mut recorder).unwrap();
        assert!(Instant::now() >= due);
    });
}

#[test]
fn input_that_arrives_during_an_interruption_is_reported_in_the_same_turn() {
    let (mut input, output) = UnixStream::pair().unwrap();
    signal_hook::low_level::pipe::register(Signal::SIGUSR2 as i32, output).unwrap();
    let (mut lp, mut recorder) = (Loop::new().unwrap(), Recorder::default());
    lp.watch(&input, 0, Interest::READ).unwrap();
    amid_signals(Signal::SIGUSR2, || {
        for turns in 1..=20 {
            lp.turn(&mut recorder, TIMEOUT).unwrap();
            assert_eq!(recorder.ready.len(), turns);
            input.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn cancelling_drops_what_a_callback_owns_also_in_the_slot_of_one_that_owned_nothing() {
    let (mut stepped, owned) = (Stepped::new(), std::rc::Rc::new(()));
    let plain = stepped.lp.after(MS, note(1));
    assert!(stepped.lp.cancel(plain));
    let held = owned.clone();
    let owning = stepped.lp.after(MS, move |_, _| drop(held));
    assert!(!stepped.lp.cancel(plain));
    assert!(stepped.lp.cancel(owning));
    assert_eq!(std::rc::Rc::strong_count(&owned), 1);
    assert_eq!(stepped.step(MS), []);
}
