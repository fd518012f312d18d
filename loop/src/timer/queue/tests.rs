use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Step {
    Insert(u64),
    Remove(usize),
    Reset(usize, u64),
    Advance(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..30u64).prop_map(Step::Insert),
        2 => any::<usize>().prop_map(Step::Remove),
        4 => (any::<usize>(), 0..30u64).prop_map(|(which, delay)| Step::Reset(which, delay)),
        2 => (0..4u64).prop_map(Step::Advance),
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
                Step::Remove(n) => prop_assert_eq!(queue.remove(ids[n % ids.len()]), forget(n % ids.len())),
                Step::Reset(n, delay) => {
                    let (n, deadline) = (n % ids.len(), now + delay);
                    let live = forget(n);
                    prop_assert_eq!(queue.reset(ids[n], Time(deadline)), live);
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
    queue.slots[0].generation = queue.first_generation.wrapping_sub(2);
    let last = queue.insert(Time(1), ());
    queue.remove(last);
    let next = queue.insert(Time(1), ());
    assert_eq!((last.slot(), next.slot()), (0, 1));
    assert!(!queue.contains(first) && !queue.contains(last));
}

#[test]
fn an_id_from_another_queue_names_nothing() {
    let (mut here, mut there) = (Queue::new(), Queue::new());
    here.insert(Time(1), ());
    assert!(!here.remove(there.insert(Time(1), ())));
}
