use super::*;
use coreloop_loop::Interest;
use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::os::unix::net::UnixStream;

const HIGH: Interest = Interest::HIGH_PRIORITY;

fn with_priorities() -> Stepped {
    let mut stepped = Stepped::new();
    stepped.lp.enable_priorities().unwrap();
    stepped
}

/// Watches a descriptor that stays readable under each of `tokens`.
fn watch(stepped: &mut Stepped, tokens: Range<u64>, interest: Interest) -> Vec<UnixStream> {
    let one = |token| {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(b"x").unwrap();
        stepped.lp.watch(&ours, token, interest).unwrap();
        ours
    };
    tokens.map(one).collect()
}

fn tokens_of_turn(stepped: &mut Stepped) -> Vec<u64> {
    stepped.step(MS);
    Vec::from_iter(stepped.recorder.ready.drain(..).map(|(token, _)| token))
}

#[test]
fn a_descriptor_of_high_priority_overtakes_those_that_were_ready_before() {
    let mut stepped = with_priorities();
    let _normal = watch(&mut stepped, 0..100, Interest::READ);
    assert_eq!(tokens_of_turn(&mut stepped), Vec::from_iter(0..32));
    let _high = watch(&mut stepped, 100..101, Interest::READ | HIGH);
    assert_eq!(tokens_of_turn(&mut stepped), [100]);
}

#[test]
fn neither_priority_starves_the_other() {
    let mut stepped = with_priorities();
    let _high = watch(&mut stepped, 0..100, Interest::READ | HIGH);
    let _normal = watch(&mut stepped, 100..200, Interest::READ);
    let served = BTreeSet::from_iter((0..8).flat_map(|_| tokens_of_turn(&mut stepped)));
    assert_eq!(served.len(), 200);
}

#[test]
fn a_descriptor_that_changes_its_priority_is_reported_once_until_it_is_unwatched() {
    let mut stepped = with_priorities();
    let socket = &watch(&mut stepped, 0..1, Interest::READ)[0];
    for (interest, token) in [Interest::READ | HIGH, Interest::READ, Interest::READ | HIGH]
        .into_iter()
        .zip(1..)
    {
        stepped.lp.watch(socket, token, interest).unwrap();
        assert_eq!(tokens_of_turn(&mut stepped), [token]);
    }
    stepped.lp.unwatch(socket, 3).unwrap();
    assert_eq!(tokens_of_turn(&mut stepped), []);
}

#[test]
fn a_loop_without_priorities_reports_in_the_order_of_readiness() {
    let mut stepped = Stepped::new();
    let _normal = watch(&mut stepped, 0..1, Interest::READ);
    let _high = watch(&mut stepped, 1..2, Interest::READ | HIGH);
    assert_eq!(tokens_of_turn(&mut stepped), [0, 1]);
}

#[test]
fn an_event_that_is_sent_ahead_overtakes_a_backlog_which_keeps_its_order() {
    let mut stepped = Stepped::new();
    let handle = stepped.lp.handle().unlimited();
    (2..3000).for_each(|event| handle.send(event).unwrap());
    (0..2).for_each(|event| handle.send_ahead(event).unwrap());
    let events = Vec::from_iter((0..3).flat_map(|_| stepped.step(MS)));
    assert_eq!(events, Vec::from_iter(0..3000));
    handle.send_ahead(7).unwrap();
    assert_eq!((stepped.step(MS), handle.queued()), (vec![7], 0));
}
