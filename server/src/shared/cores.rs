//! How many workers there are, and the core of each.

use crate::error::Error;
use coreloop_config::{Pin, Threads};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use std::cell::Cell;
use std::collections::HashMap;
use std::panic::resume_unwind;
use std::{fs, io, thread};

/// The cores that this process may use.
pub(crate) struct Machine {
    /// The cores of the inherited mask, each with a key that is the same for SMT siblings.
    allowed: Vec<(usize, String)>,
    /// How many cores' worth of time the cgroup's CPU quota allows.
    quota: usize,
    current: usize,
}

impl Machine {
    /// Reads the calling thread's mask, so this must come before any pinning.
    pub(crate) fn inspect() -> Self {
        let with_siblings = |core: usize| {
            let file = format!("/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list");
            (
                core,
                fs::read_to_string(file).unwrap_or_else(|_| core.to_string()),
            )
        };
        Self {
            allowed: own_cores().into_iter().map(with_siblings).collect(),
            quota: thread::available_parallelism().map_or(1, usize::from),
            current: sched_getcpu(),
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
            // Under a quota other processes share these cores, and the scheduler knows better which
            // are free.
            Pin::Auto if self.quota < self.allowed.len() => Vec::new(),
            Pin::Auto | Pin::On => self.best_first(workers),
            Pin::Cores(cores) => cores
                .iter()
                .map(|&core| self.check_listed(core))
                .collect::<Result<_, _>>()?,
        };
        let mut wrapping = cores.into_iter().cycle();
        Ok((0..workers.min(1024)).map(|_| wrapping.next()).collect())
    }

    /// Orders the allowed cores: one of each physical core first, and then the SMT siblings. A
    /// server with fewer workers than cores begins at the core that it was started on, so that two
    /// such servers don't both take the first core.
    fn best_first(&self, workers: usize) -> Vec<usize> {
        let here = self
            .allowed
            .iter()
            .position(|&(core, _)| core == self.current);
        let (before, from_here) = self
            .allowed
            .split_at(here.filter(|_| workers < self.allowed.len()).unwrap_or(0));
        let mut siblings_seen = HashMap::new();
        let mut ranked = Vec::new();
        for (core, siblings) in from_here.iter().chain(before) {
            ranked.push((
                *siblings_seen
                    .entry(siblings)
                    .and_modify(|seen| *seen += 1)
                    .or_insert(0),
                *core,
            ));
        }
        ranked.sort_by_key(|&(rank, _)| rank);
        ranked.into_iter().map(|(_, core)| core).collect()
    }

    /// A listed core need not be in the inherited mask, which never has those of `isolcpus=`.
    fn check_listed(&self, core: usize) -> Result<usize, Error> {
        if self.allowed.iter().any(|&(allowed, _)| allowed == core) {
            return Ok(core);
        }
        let cause = match reachable_cores() {
            Ok(reachable) if reachable.contains(&core) => return Ok(core),
            Ok(reachable) => io::Error::other(format!(
                "\"pin\" must choose among {reachable:?}, which are online and in this process's cpuset"
            )),
            Err(error) => error,
        };
        Err(Error::cannot(format_args!("pin a worker to core {core}"))(
            cause,
        ))
    }
}

/// The cores in the calling thread's mask.
fn own_cores() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|&core| mask.is_set(core))
        .collect()
}

/// The cores that the kernel grants to a thread which asks for all. A short-lived thread asks, so
/// that the caller's mask stays as it is.
fn reachable_cores() -> io::Result<Vec<usize>> {
    let ask = || {
        sched_setaffinity(None, &mask_of(0..CpuSet::MAX_CPU))?;
        Ok(own_cores())
    };
    let asker = thread::Builder::new().spawn(ask)?;
    asker.join().unwrap_or_else(|panic| resume_unwind(panic))
}

fn mask_of(cores: impl IntoIterator<Item = usize>) -> CpuSet {
    let mut mask = CpuSet::new();
    cores.into_iter().for_each(|core| mask.set(core));
    mask
}

thread_local! {
    /// The cores that this thread had before it was pinned.
    static ORIGINAL: Cell<Option<CpuSet>> = const { Cell::new(None) };
}

/// Runs `start` with the cores that the process was given. Threads and child processes inherit a
/// worker's pin, so start them in here.
///
/// ```
/// let mut child = coreloop::unpinned(|| std::process::Command::new("true").spawn())?;
/// assert!(child.wait()?.success());
/// # coreloop::Result::<()>::Ok(())
/// ```
pub fn unpinned<R>(start: impl FnOnce() -> R) -> R {
    struct Repin(CpuSet);

    impl Drop for Repin {
        fn drop(&mut self) {
            let _ = sched_setaffinity(None, &self.0); // Fails if the core was taken away.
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

/// A function that gives any thread the cores which the calling thread has now.
#[cfg(feature = "tokio")]
pub(crate) fn restorer() -> impl Fn() + Send + Sync + 'static {
    let mask = sched_getaffinity(None).unwrap_or_default();
    move || _ = sched_setaffinity(None, &mask) // Fails if all of them were taken away.
}

/// Pins the calling thread.
pub(crate) fn pin(core: usize) -> Result<(), String> {
    ORIGINAL.set(sched_getaffinity(None).ok());
    if core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    Err(format!(
        "cannot pin to core {core}: {error}; set pin = false"
    ))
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
            current: 5,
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
