use super::*;
use coreloop_loop::Idle;
use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;

fn work(n: u64) -> impl FnMut(&mut Recorder, &mut Loop<Recorder>) -> ControlFlow<()> {
    move |recorder, _| {
        recorder.notes.push(n);
        ControlFlow::Continue(())
    }
}

#[test]
fn the_survivors_of_a_burst_keep_their_ids_and_max_delay_after_the_loop_has_shrunk() {
    let mut it = Stepped::new();
    let how = Idle::times(1).starting(HOUR).max_delay(MS);
    let mut add = |n| it.lp.idle(how, work(n));
    let (burst, _kept, cancelled) = (Vec::from_iter((0..10_000).map(|_| add(0))), add(1), add(2));
    assert!(burst.iter().all(|&id| it.lp.cancel_idle(id)));
    while it.lp.next_due() < it.lp.now() + HOUR / 2 {
        it.step(it.lp.next_due() - it.lp.now());
    }

    assert!(it.lp.cancel_idle(cancelled));
    // The first turn may use up its steps on the keys of the cancelled entries.
    let busy_turns = [HOUR, MS].map(|time| {
        it.lp.stay_awake();
        it.step(time)
    });
    assert_eq!(busy_turns.concat(), [1]);
}

#[test]
fn idle_work_yields_to_timers_events_and_unfinished_work() {
    let mut stepped = Stepped::new();
    stepped.lp.idle(Idle::times(1), work(0));
    stepped.lp.after(MS, note(1));
    assert_eq!(stepped.step(MS), [1]);
    stepped.lp.handle().send(2).unwrap();
    assert_eq!(stepped.step(MS), [2]);
    stepped.lp.stay_awake();
    assert_eq!(
        [MS, MS, HOUR].map(|time| stepped.step(time)),
        [vec![], vec![0], vec![]]
    );
}

#[test]
fn an_entry_pauses_between_runs() {
    let mut stepped = Stepped::new();
    stepped.lp.idle(Idle::times(2).starting(2 * MS), work(0));
    assert_eq!(
        [MS, MS, 9 * MS, MS, HOUR].map(|time| stepped.step(time).len()),
        [0, 1, 0, 1, 0]
    );
}

#[test]
fn max_delay_gets_an_entry_through_on_a_saturated_loop() {
    let mut stepped = Stepped::new();
    stepped.lp.every(Duration::ZERO, |_, _| ());
    stepped
        .lp
        .idle(Idle::forever().max_delay(Duration::MAX), work(1));
    stepped
        .lp
        .idle(Idle::forever().pause(MS).max_delay(3 * MS), work(2));
    let runs: Vec<_> = (1..=12).filter(|_| stepped.step(MS) == [2]).collect();
    assert_eq!(runs, [3, 7, 11]);
}

#[test]
fn an_entry_ends_by_breaking_or_by_id_even_from_inside() {
    let (mut stepped, own) = (Stepped::new(), Rc::new(Cell::new(None)));
    let (how, ids) = (Idle::forever().pause(Duration::ZERO), own.clone());
    let broken = stepped.lp.idle(how, |_, _| ControlFlow::Break(()));
    let first = stepped.lp.idle(how, move |recorder, lp| {
        let (first, second) = ids.get().unwrap();
        assert!(lp.cancel_idle(first) && lp.cancel_idle(second));
        work(1)(recorder, lp)
    });
    own.set(Some((first, stepped.lp.idle(how, work(2)))));
    assert_eq!([MS, MS].map(|time| stepped.step(time)), [vec![1], vec![]]);
    assert!(!stepped.lp.cancel_idle(broken) && !stepped.lp.cancel_idle(first));
}

#[test]
fn an_entry_that_panics_loses_one_run() {
    let (mut stepped, mut runs) = (Stepped::new(), 0);
    let how = Idle::times(2).pause(MS).max_delay(MS);
    let id = stepped.lp.idle(how, move |recorder, lp| {
        runs += 1;
        assert_ne!(runs, 1, "on purpose");
        work(runs)(recorder, lp)
    });
    stepped.step_into_panic(MS);
    assert_eq!([HOUR; 2].map(|time| stepped.step(time)), [vec![2], vec![]]);
    assert!(!stepped.lp.cancel_idle(id));
}

#[test]
fn more_entries_than_fit_in_a_turn_take_turns() {
    let mut stepped = Stepped::new();
    for n in 0..200 {
        stepped
            .lp
            .idle(Idle::forever().pause(Duration::ZERO), work(n));
    }
    let order: Vec<_> = (0..4)
        .flat_map(|_| stepped.step(Duration::ZERO))
        .take(200)
        .collect();
    assert_eq!(order, (0..200).collect::<Vec<_>>());
}

#[test]
fn endless_idle_work_leaves_a_silent_core_nearly_free() {
    let before = thread_cpu_time();
    let recorder = run(|lp| {
        lp.idle(Idle::forever(), work(0));
        lp.idle(Idle::forever().pause(Duration::MAX), work(1));
        lp.after(1000 * MS, |_, lp| lp.stop());
    });
    // A hundred short turns a second, where spinning would make a million.
    assert!(
        recorder.notes.len() > 2 && recorder.turns <= 103,
        "{} turns",
        recorder.turns
    );
    assert!(thread_cpu_time() - before < 100 * MS);
}
