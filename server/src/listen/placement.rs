//! Which worker gets a new connection.

use coreloop_config::Dispatch;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::Ipv6Addr;

pub(crate) struct Placement {
    rule: Dispatch,
    workers: usize,
    next: usize,
}

impl Placement {
    pub(crate) fn new(rule: Dispatch, workers: usize) -> Self {
        Self {
            rule,
            workers,
            next: 0,
        }
    }

    /// The client of a Unix socket has no `ip`.
    pub(crate) fn choose(&mut self, ip: Option<Ipv6Addr>, load: impl Fn(usize) -> usize) -> usize {
        let worker = match self.rule {
            Dispatch::IpHash if ip.is_some() => {
                BuildHasherDefault::<DefaultHasher>::default().hash_one(ip) as usize % self.workers
            }
            // Ties are broken round-robin, so that short connections reach every worker.
            Dispatch::LeastConnections | Dispatch::IpHash => {
                let in_turn = (self.next..self.workers).chain(0..self.next);
                in_turn
                    .min_by_key(|&worker| load(worker))
                    .unwrap_or(self.next)
            }
            _ => self.next,
        };
        self.next = (worker + 1) % self.workers;
        worker
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn choices(rule: Dispatch, loads: [usize; 3]) -> [usize; 4] {
        let mut placement = Placement::new(rule, 3);
        [(); 4].map(|()| placement.choose(Some(Ipv6Addr::LOCALHOST), |worker| loads[worker]))
    }

    #[test]
    fn round_robin_ignores_load() {
        assert_eq!(choices(Dispatch::RoundRobin, [9, 0, 0]), [0, 1, 2, 0]);
    }

    #[test]
    fn least_connections_goes_round_among_the_lightest() {
        assert_eq!(choices(Dispatch::LeastConnections, [2, 9, 2]), [0, 2, 0, 2]);
    }

    #[test]
    fn ip_hash_keeps_an_address_and_spreads_neighbours() {
        assert_eq!(HashSet::from(choices(Dispatch::IpHash, [0; 3])).len(), 1);
        let mut placement = Placement::new(Dispatch::IpHash, 3);
        let used: HashSet<_> = (0..32u128)
            .map(|n| placement.choose(Some(n.into()), |_| 0))
            .collect();
        assert_eq!(used.len(), 3);
    }
}
