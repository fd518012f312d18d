use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Step {
    Insert(u64),
    Remove(usize),
    Reset(usize, u64),
    Advance(u64),
    /// Drops this many groups of slots.
    Truncate(usize),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..30u64).prop_map(Step::Insert),
        2 => any::<usize>().prop_map(Step::Remove),
        4 => (any::<usize>(), 0..30u64).prop_map(|(which, delay)| Step::Reset(which, delay)),
        2 => (0..4u64).prop_map(Step::Advance),
        1 => (0..3usize).prop_map(Step::Truncate),
    ]
}

fn fire(queue: &mut Queue<usize>, now: u64) -> Vec<usize> {
    queue.collect_due(Time(now), usize::MAX);
    let fired: Vec<_> = std::iter::from_fn(|| queue.take_due()).collect();
    assert!(fired.iter().all(|(due, _)| queue.remove(due.id)));
    fired.into_iter().map(|(_, value)| value).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

    /// The model is a list in the order set, which a stable sort puts in firing order.
    #[test]
    fn timers_fire_as_from_a_sorted_list(
        steps in prop::collection::vec(step(), 0..800),
        orders_left in 0..400u32,
    ) {
        let mut queue = Queue::new();
        queue.next_order = u32::MAX - orders_left;
        let (mut model, mut ids, mut now) = (Vec::<(u64, usize)>::new(), Vec::new(), 0);
        for step in steps {
            let mut forget = |n| {
                let place = model.iter().position(|&(_, name)| name == n);
                place.map(|place| model.remove(place)).is_some()
            };
            match step {
                Step::Insert(delay) => {
                    let id = queue.insert(Time(now + delay), ids.len());
                    prop_assert!(!ids.contains(&id));
                    model.push((now + delay, ids.len()));
                    ids.push(id);
                }
                Step::Remove(_) | Step::Reset(..) if ids.is_empty() => {}
                Step::Remove(n) => {
                    let n = n % ids.len();
                    prop_assert_eq!(queue.remove(queue.resolve(ids[n])), forget(n));
                }
                Step::Truncate(groups) => {
                    if groups == 0 {
                        (queue.first_free, queue.unlisted_from) = (NO_SLOT, 0);
                    }
                    queue.truncate(queue.slots.len().saturating_sub(groups * GROUP));
                    prop_assert_eq!(queue.len(), model.len());
                }
                Step::Reset(n, delay) => {
                    let (n, deadline) = (n % ids.len(), now + delay);
                    let live = forget(n);
                    prop_assert_eq!(queue.reset(queue.resolve(ids[n]), Time(deadline)), live);
                    model.extend(live.then_some((deadline, n)));
                }
                Step::Advance(by) => {
                    now += by;
                    model.sort_by_key(|&(deadline, _)| deadline);
                    let due = model.extract_if(.., |&mut (deadline, _)| deadline <= now);
                    let due: Vec<_> = due.map(|(_, name)| name).collect();
                    prop_assert_eq!(fire(&mut queue, now), due);
                    prop_assert_eq!(queue.earliest(), model.first().map_or(Time::NEVER, |first| Time(first.0)));
                }
            }
            prop_assert!(model.iter().all(|&(deadline, _)| queue.earliest() <= Time(deadline)));
        }
    }
}

#[test]
fn a_slot_is_retired_before_its_ids_repeat() {
    let mut queue = Queue::new();
    let first = queue.insert(Time(1), ());
    queue.remove(first);
    queue.slots[0].generation = queue.last_generation.wrapping_sub(2);
    let last = queue.insert(Time(1), ());
    queue.remove(last);
    let next = queue.insert(Time(1), ());
    assert_eq!((last.slot(), next.slot()), (0, 1));
    assert!(!queue.contains(first) && !queue.contains(last));
}

#[test]
fn a_retired_slot_stays_retired_when_its_group_is_dropped_and_added_again() {
    let mut queue = Queue::new();
    let first = queue.insert(Time(1), ());
    queue.remove(first);
    queue.slots[0].generation = queue.last_generation.wrapping_sub(2);
    let last = queue.insert(Time(1), ());
    queue.truncate(0);
    assert_eq!(queue.resolve(last).slot(), GROUP);
}

/// Adds `count` timers, and removes all but each `nth`.
fn burst(queue: &mut Queue<usize>, count: usize, nth: usize) -> Vec<TimerId> {
    let ids = Vec::from_iter((0..count).map(|n| queue.insert(Time(1), n)));
    for n in (0..count).filter(|n| n % nth > 0) {
        queue.remove(ids[n]);
    }
    ids
}

fn shrink_fully(queue: &mut Queue<usize>) {
    let mut now = Time(0);
    while queue.may_shrink() {
        now = queue.shrink_due(now);
        queue.shrink(now);
    }
    assert_eq!(queue.shrink_due(now), Time::NEVER);
}

#[test]
fn ids_and_order_outlast_repeated_shrinking_and_stale_ids_stay_stale() {
    let mut queue = Queue::new();
    let ids = burst(&mut queue, 100_000, 10);
    shrink_fully(&mut queue);
    assert_eq!(queue.slots.len(), 20_000);
    for n in (0..ids.len()).filter(|n| n % 1000 != 990) {
        assert_eq!(queue.remove(queue.resolve(ids[n])), n % 10 == 0);
    }
    shrink_fully(&mut queue);
    assert_eq!(queue.slots.len(), 1024);

    for _ in &ids {
        queue.insert(Time(2), 0);
    }
    let survivors = Vec::from_iter((990..ids.len()).step_by(1000));
    let found = (0..ids.len()).filter(|&n| queue.contains(queue.resolve(ids[n])));
    assert_eq!(Vec::from_iter(found), survivors);
    assert_eq!(fire(&mut queue, 1), survivors);
}

#[test]
fn a_load_that_returns_within_the_delay_keeps_its_slots() {
    let mut queue = Queue::new();
    burst(&mut queue, 16_000, 100);
    queue.shrink(Time(0));
    let due = queue.shrink_due(Time(0));
    burst(&mut queue, 8000, 1);
    queue.shrink(due);
    assert_eq!(queue.slots.len(), 16_000);
    assert_eq!(queue.shrink_due(due), Time::NEVER);
}

#[test]
fn a_timer_that_is_due_or_running_is_not_lost_by_shrinking() {
    let mut queue = Queue::new();
    burst(&mut queue, 16_000, 15_999);
    queue.collect_due(Time(1), usize::MAX);
    queue.shrink(Time(0));
    queue.shrink(queue.shrink_due(Time(0)));
    let [_, (due, value)] = [(); 2].map(|()| queue.take_due().unwrap());
    shrink_fully(&mut queue);
    queue.restore(due.id, Time(2), value);
    assert_eq!(fire(&mut queue, 2), [15_999]);
}

#[test]
fn an_id_from_another_queue_names_nothing() {
    let (mut here, mut there) = (Queue::new(), Queue::new());
    here.insert(Time(1), ());
    assert!(!here.remove(there.insert(Time(1), ())));
}
