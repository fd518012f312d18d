//! How many workers there are, and the core of each.

use crate::error::Error;
use crate::sys;
use coreloop_config::{Pin, Threads};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::cell::Cell;
use std::collections::HashMap;
use std::{fs, io, thread};

/// The cores that this process may use.
pub(crate) struct Machine {
    /// Each with a name that its SMT siblings share.
    allowed: Vec<(usize, String)>,
    /// How many of them the cgroup's quota pays for.
    quota: usize,
    current: Option<usize>,
}

impl Machine {
    /// Reads the calling thread's mask, so this must come before any pinning.
    pub(crate) fn inspect() -> Self {
        let with_family = |core: core_affinity::CoreId| {
            let siblings = format!(
                "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list",
                core.id
            );
            (
                core.id,
                fs::read_to_string(siblings).unwrap_or_else(|_| core.id.to_string()),
            )
        };
        let allowed = core_affinity::get_core_ids()
            .unwrap_or_default()
            .into_iter()
            .map(with_family)
            .collect();
        Self {
            allowed,
            quota: thread::available_parallelism().map_or(1, usize::from),
            current: sys::current_core(),
        }
    }

    /// For each worker, the core to pin it to.
    pub(crate) fn plan(&self, threads: Threads, pin: &Pin) -> Result<Vec<Option<usize>>, Error> {
        let workers = match (threads, pin) {
            (Threads::Count(count), _) => count,
            (Threads::Auto, Pin::Cores(cores)) => cores.len(),
            (Threads::Auto, _) => self.quota,
        };
        let cores = match pin {
            Pin::Off => Vec::new(),
            // Others share these cores, and the scheduler knows better which of them are free.
            Pin::Auto if self.quota < self.allowed.len() => Vec::new(),
            Pin::Auto | Pin::On => self.best_first(workers),
            Pin::Cores(cores) => cores
                .iter()
                .map(|&core| self.permit(core))
                .collect::<Result<_, _>>()?,
        };
        let mut wrapping = cores.into_iter().cycle();
        Ok((0..workers.min(1024)).map(|_| wrapping.next()).collect())
    }

    /// Whole cores before their siblings. A server that leaves cores free begins where it was
    /// started, so that two of them don't both take the first.
    fn best_first(&self, workers: usize) -> Vec<usize> {
        let here = self
            .allowed
            .iter()
            .position(|&(core, _)| Some(core) == self.current);
        let (before, from_here) = self
            .allowed
            .split_at(here.filter(|_| workers < self.allowed.len()).unwrap_or(0));
        let mut siblings_seen = HashMap::new();
        let mut ranked = Vec::new();
        for (core, family) in from_here.iter().chain(before) {
            ranked.push((
                *siblings_seen
                    .entry(family)
                    .and_modify(|seen| *seen += 1)
                    .or_insert(0),
                *core,
            ));
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, core)| core).collect()
    }

    fn permit(&self, core: usize) -> Result<usize, Error> {
        let allowed: Vec<_> = self.allowed.iter().map(|&(core, _)| core).collect();
        if allowed.contains(&core) {
            return Ok(core);
        }
        let cause = io::Error::other(format!(
            "\"pin\" must choose among {allowed:?}, which this process may use"
        ));
        Err(Error::cannot(format_args!("pin a worker to core {core}"))(
            cause,
        ))
    }
}

thread_local! {
    /// The cores that this thread had before it was pinned.
    static ORIGINAL: Cell<Option<CpuSet>> = const { Cell::new(None) };
}

/// Runs `start` with the cores that the process was given. Threads and child processes inherit a
/// worker's pin, so start them in here.
///
/// ```no_run
/// let child = coreloop::unpinned(|| std::process::Command::new("gzip").arg("old.log").spawn())?;
/// # coreloop::Result::<()>::Ok(())
/// ```
pub fn unpinned<R>(start: impl FnOnce() -> R) -> R {
    struct Repin(CpuSet);

    impl Drop for Repin {
        fn drop(&mut self) {
            let _ = sched_setaffinity(None, &self.0); // It fails if the core was taken away.
        }
    }

    let _repin = ORIGINAL.get().and_then(|original| {
        let pinned = sched_getaffinity(None).ok()?;
        sched_setaffinity(None, &original)
            .ok()
            .map(|()| Repin(pinned))
    });
    start()
}

/// Pins the calling thread.
pub(crate) fn pin(core: usize) -> Result<(), String> {
    ORIGINAL.set(sched_getaffinity(None).ok());
    match core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
        true => Ok(()),
        false => Err(format!(
            "cannot pin to core {core}: {}; set pin = false",
            io::Error::last_os_error()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Neighbouring cores are siblings.
    fn plan(cores: usize, quota: usize, threads: Threads, pin: Pin) -> Vec<Option<usize>> {
        let allowed = (0..cores)
            .map(|core| (core, (core / 2).to_string()))
            .collect();
        Machine {
            allowed,
            quota,
            current: Some(5),
        }
        .plan(threads, &pin)
        .unwrap()
    }

    #[test]
    fn a_quota_of_two_on_a_large_host_gives_two_unpinned_workers() {
        assert_eq!(plan(64, 2, Threads::Auto, Pin::Auto), [None, None]);
        assert_eq!(plan(64, 2, Threads::Auto, Pin::On), [Some(5), Some(6)]);
    }

    #[test]
    fn whole_cores_come_before_siblings_and_more_workers_wrap_around() {
        assert_eq!(
            plan(4, 4, Threads::Count(5), Pin::Auto),
            [0, 2, 1, 3, 0].map(Some)
        );
    }

    #[test]
    fn a_small_server_begins_where_it_was_started() {
        assert_eq!(
            plan(8, 8, Threads::Count(3), Pin::Auto),
            [5, 6, 0].map(Some)
        );
    }

    #[test]
    fn a_list_of_cores_sets_the_count() {
        assert_eq!(
            plan(8, 8, Threads::Auto, Pin::Cores(vec![3, 2])),
            [Some(3), Some(2)]
        );
        assert_eq!(plan(8, 8, Threads::Count(1), Pin::Off), [None]);
    }
}
