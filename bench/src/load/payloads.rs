//! Requests that differ from one another, yet cost nothing to make.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use super::MIB;

/// So many requests pass before one repeats. A prime, so that no number of clients falls in step.
const DISTINCT: usize = 65_521;
const LARGEST: usize = MIB;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    (0..DISTINCT + LARGEST)
        .map(|index| hasher.hash_one(index) as u8)
        .collect()
});

/// Noise whose length is a prime.
pub fn period() -> &'static [u8] {
    &NOISE[..DISTINCT]
}

/// A window that slides over noise, so that a stale, shifted or misrouted reply does not match.
pub struct Payloads {
    size: usize,
    start: usize,
}

impl Payloads {
    pub fn new(size: usize) -> Self {
        Self { size, start: 0 }
    }

    /// Begins further on, so that two sources do not give the same payloads in step.
    pub fn shifted(self, start: usize) -> Self {
        Self { start, ..self }
    }

    pub fn fresh(&mut self) -> &'static [u8] {
        self.start = (self.start + 1) % DISTINCT;
        &NOISE[self.start..][..self.size]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn payloads_differ() {
        let mut payloads = Payloads::new(64);
        let seen: HashSet<_> = (0..DISTINCT).map(|_| payloads.fresh()).collect();
        assert_eq!(seen.len(), DISTINCT);
    }
}
