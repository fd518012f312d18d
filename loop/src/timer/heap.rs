//! A 4-ary min-heap in one array. Sifting moves the other keys into a hole, and writes the new key
//! once.
//!
//! The heap holds one key for each group of slots, and tracks the place of each key.

use super::slots::{GROUP, Key, group_of};
use crate::sys::{prefetch, release_spare_capacity};
use std::hint::select_unpredictable;
use std::mem;

/// The root's place. With the root last in the first `Siblings`, the four children of each node
/// share one cache line.
const ROOT: usize = 3;

/// The children of one node. Places past the end hold `Key::MAX`, so there are always four.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Siblings([Key; 4]);

impl Siblings {
    /// Which child is the least. No branches: they would be mispredicted half of the time.
    #[inline]
    fn least(&self) -> usize {
        let left = usize::from(self.0[1] < self.0[0]);
        let right = 2 + usize::from(self.0[3] < self.0[2]);
        select_unpredictable(self.0[right] < self.0[left], right, left)
    }
}

/// The children of place `p` are `nodes[p - 2]`.
#[derive(Default)]
pub(super) struct Heap {
    nodes: Vec<Siblings>,
    /// For each group, the place of its key.
    places: Vec<u32>,
}

impl Heap {
    #[inline]
    pub(super) fn top(&self) -> Option<Key> {
        self.nodes.first().map(|first| first.0[ROOT])
    }

    /// The second least key.
    #[inline]
    pub(super) fn second(&self) -> Option<Key> {
        self.nodes
            .get(1)
            .map(|siblings| siblings.0[siblings.least()])
    }

    /// Adds the key of the next group.
    pub(super) fn push(&mut self, key: Key) {
        let place = ROOT + self.places.len();
        if place / 4 == self.nodes.len() {
            self.nodes.push(Siblings([Key::MAX; 4]));
        }
        self.places.push(0);
        self.sift_up(place, key);
    }

    /// Removes the key of the last group.
    pub(super) fn pop(&mut self) {
        let group = self.places.len() - 1;
        // A real key has a deadline or an order above zero, so this one goes to the top.
        self.lower((group * GROUP) as Key);
        let end = ROOT + group;
        let last = mem::replace(&mut self.nodes[end / 4].0[end % 4], Key::MAX);
        self.places.pop();
        if group == 0 {
            return self.nodes.clear();
        }
        self.nodes.truncate(end.div_ceil(4));
        self.replace_top(last);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        release_spare_capacity(&mut self.nodes);
        release_spare_capacity(&mut self.places);
    }

    /// Makes `key` that of its group, if it is lower than the present one.
    #[inline]
    pub(super) fn lower(&mut self, key: Key) {
        let place = self.places[group_of(key)] as usize;
        if key < self.get(place) {
            self.sift_up(place, key);
        }
    }

    /// Gives the group at the top a new key.
    #[inline]
    pub(super) fn replace_top(&mut self, key: Key) {
        let mut hole = ROOT;
        while let Some(children) = self.nodes.get(hole - 2) {
            prefetch(
                self.nodes
                    .get(4 * (hole - 2) - 2..4 * (hole - 2) + 2)
                    .unwrap_or_default(),
            );
            let least = children.least();
            if key <= children.0[least] {
                break;
            }
            self.set(hole, children.0[least]);
            hole = 4 * (hole - 2) + least;
        }
        self.set(hole, key);
    }

    fn sift_up(&mut self, mut hole: usize, key: Key) {
        while hole > ROOT {
            let parent = hole / 4 + 2;
            if self.get(parent) <= key {
                break;
            }
            self.set(hole, self.get(parent));
            hole = parent;
        }
        self.set(hole, key);
    }

    #[inline]
    fn get(&self, place: usize) -> Key {
        self.nodes[place / 4].0[place % 4]
    }

    #[inline]
    fn set(&mut self, place: usize, key: Key) {
        self.nodes[place / 4].0[place % 4] = key;
        self.places[group_of(key)] = place as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_top_is_the_least_of_a_list(
            steps in prop::collection::vec((0..5, 1..200u128, any::<usize>()), 0..400),
        ) {
            let (mut heap, mut model) = (Heap::default(), Vec::<Key>::new());
            for (step, rank, any) in steps {
                let key = |group: usize| rank << 64 | (group * GROUP) as Key;
                match (step, heap.top()) {
                    (0, Some(top)) => {
                        model[group_of(top)] = key(group_of(top));
                        heap.replace_top(key(group_of(top)));
                    }
                    (1, Some(_)) => {
                        let group = any % model.len();
                        model[group] = model[group].min(key(group));
                        heap.lower(key(group));
                    }
                    (2, Some(_)) => {
                        model.pop();
                        heap.pop();
                    }
                    _ => {
                        heap.push(key(model.len()));
                        model.push(key(model.len()));
                    }
                }
                prop_assert_eq!(heap.top(), model.iter().copied().min());
            }
        }
    }
}
