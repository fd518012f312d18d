//! A 4-ary min-heap in one array, sifted with a hole: keys move, and the new one is written once.

/// Fills the places past the end, so that every node has four children to compare.
const VACANT: u128 = u128::MAX;

/// The root's place: the last of the first family, which puts all others on a cache line each.
const ROOT: usize = 3;

/// The children of one node.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Family([u128; 4]);

impl Family {
    /// Which child is the least. No branches: they would be mispredicted half of the time.
    #[inline]
    fn least(&self) -> usize {
        let left = usize::from(self.0[1] < self.0[0]);
        let right = 2 + usize::from(self.0[3] < self.0[2]);
        std::hint::select_unpredictable(self.0[right] < self.0[left], right, left)
    }
}

/// The children of place `p` are the family `p - 2`.
#[derive(Default)]
pub(super) struct Heap {
    families: Vec<Family>,
    len: usize,
}

impl Heap {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn top(&self) -> Option<u128> {
        (self.len > 0).then(|| self.get(ROOT))
    }

    #[inline]
    pub(super) fn push(&mut self, key: u128) {
        let hole = self.grow();
        self.sift_up(hole, ROOT, key);
    }

    /// Removes the top, which must exist.
    #[inline]
    pub(super) fn pop(&mut self) {
        self.len -= 1;
        let place = ROOT + self.len;
        let last = self.get(place);
        self.set(place, VACANT);
        if self.len > 0 {
            self.replace_top(last);
        }
    }

    #[inline]
    pub(super) fn replace_top(&mut self, key: u128) {
        self.sift_down(ROOT, key);
    }

    /// Replaces all keys, in linear time.
    pub(super) fn rebuild(&mut self, keys: impl Iterator<Item = u128>) {
        self.families.clear();
        self.len = 0;
        for key in keys {
            let place = self.grow();
            self.set(place, key);
        }
        for parent in (ROOT..self.families.len() + 2).rev() {
            self.sift_down(parent, self.get(parent));
        }
    }

    /// Adds a place at the end.
    #[inline]
    fn grow(&mut self) -> usize {
        let place = ROOT + self.len;
        if place / 4 == self.families.len() {
            self.families.push(Family([VACANT; 4]));
        }
        self.len += 1;
        place
    }

    /// Takes the hole all the way down before looking at `key`, which mostly belongs there.
    #[inline]
    fn sift_down(&mut self, from: usize, key: u128) {
        let end = ROOT + self.len;
        let mut hole = from;
        while 4 * (hole - 2) < end {
            let child = 4 * (hole - 2) + self.families[hole - 2].least();
            self.set(hole, self.get(child));
            hole = child;
        }
        self.sift_up(hole, from, key);
    }

    #[inline]
    fn sift_up(&mut self, mut hole: usize, ceiling: usize, key: u128) {
        while hole > ceiling {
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
    fn get(&self, place: usize) -> u128 {
        self.families[place / 4].0[place % 4]
    }

    #[inline]
    fn set(&mut self, place: usize, key: u128) {
        self.families[place / 4].0[place % 4] = key;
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
        fn the_top_is_that_of_a_sorted_list(
            start in prop::collection::vec(0..200u128, 0..150),
            steps in prop::collection::vec((0..3, 0..200u128), 0..300),
        ) {
            let (mut heap, mut model) = (Heap::default(), start.clone());
            heap.rebuild(start.into_iter());
            for (step, key) in steps {
                model.sort_unstable_by(|a, b| b.cmp(a));
                prop_assert_eq!((heap.top(), heap.len()), (model.last().copied(), model.len()));
                match step {
                    0 if model.pop().is_some() => heap.pop(),
                    1 if model.pop().is_some() => { heap.replace_top(key); model.push(key) }
                    _ => { heap.push(key); model.push(key) }
                }
            }
        }
    }
}
