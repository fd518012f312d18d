//! How many workers there are, and where they run.

use crate::harness::*;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::path::{Path, PathBuf};
use std::{fs, process, thread};

fn allowed_cores() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU)
        .filter(|&core| mask.is_set(core))
        .collect()
}

/// Each worker's name and mask.
fn workers(server: &Process) -> Vec<(String, String)> {
    let mut threads = server.threads("status", "Cpus_allowed_list");
    threads.retain(|(name, _)| name.starts_with("worker-"));
    threads
}

/// Runs `start` on a thread that may use only `core`. A child process inherits that mask.
fn on_core(core: usize, start: impl FnOnce() -> Process + Send) -> Process {
    let confined = || {
        let mut mask = CpuSet::new();
        mask.set(core);
        sched_setaffinity(None, &mask).unwrap();
        start()
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

#[test]
fn two_threads_are_two_named_workers_on_two_cores() {
    let server = Program::new(ECHO).serve("threads = 2");
    let [(first, a), (second, b)] = &workers(&server)[..] else {
        panic!("not two workers")
    };
    assert_eq!([first, second], ["worker-0", "worker-1"]);
    let cores = allowed_cores().len();
    if cores < 2 || thread::available_parallelism().unwrap().get() < cores {
        return skip("pinning to two cores", "there is one core, or a CPU quota");
    }
    assert_ne!(a.parse::<usize>().unwrap(), b.parse::<usize>().unwrap());
    assert_contains(&server.log(), &format!("workers=2 cores={a},{b} "));
}

#[test]
fn every_thread_stays_inside_the_inherited_mask() {
    let core = allowed_cores().pop().unwrap();
    for (toml, count) in [("", 1), ("threads = 3\npin = true", 3)] {
        let server = on_core(core, || Process::probe(toml));
        server.connect().ping();
        assert_eq!(workers(&server).len(), count);
        for (name, mask) in server.threads("status", "Cpus_allowed_list") {
            assert_eq!(mask, core.to_string(), "{name}");
        }
    }
}

#[test]
fn a_listed_core_may_lie_outside_the_inherited_mask() {
    let [inherited, listed, ..] = allowed_cores()[..] else {
        return skip("pinning outside the mask", "there is only one core");
    };
    let server = on_core(inherited, || Process::probe(&format!("pin = [{listed}]")));
    server.connect().ping();
    for (name, mask) in server.threads("status", "Cpus_allowed_list") {
        let core = if name == "worker-0" {
            listed
        } else {
            inherited
        };
        assert_eq!(mask, core.to_string(), "{name}");
    }
}

#[test]
fn a_core_that_the_kernel_refuses_stops_start_up() {
    if Path::new("/sys/devices/system/cpu/cpu1023").exists() {
        return skip("pinning to a missing core", "core 1023 exists");
    }
    let mut server = Program::new(PROBE).listening("pin = [1023]").spawn();
    assert_eq!(server.exit_code(), Some(1));
    assert_contains(&server.log(), "core 1023: \"pin\" must choose among [");
}

/// A child of this process's cgroup, with a CPU quota.
struct Group(PathBuf);

impl Group {
    fn with_quota(cpus: usize) -> Option<Self> {
        fs::read_to_string("/proc/self/cgroup")
            .ok()?
            .lines()
            .find_map(|line| {
                let (controllers, own) = line.split_once(':')?.1.split_once(":/")?;
                let (mount, file, period) = match controllers {
                    "" => ("/sys/fs/cgroup", "cpu.max", " 100000"),
                    _ if controllers.split(',').any(|name| name == "cpu") => {
                        ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "")
                    }
                    _ => return None,
                };
                let parent = Path::new(mount).join(own);
                fs::File::options()
                    .write(true)
                    .open(parent.join("cgroup.procs"))
                    .ok()?;
                let path = parent.join(format!("coreloop-test-{}", process::id()));
                fs::create_dir(&path).ok()?;
                let group = Self(path);
                fs::write(group.0.join(file), format!("{}{period}", cpus * 100_000)).ok()?;
                Some(group)
            })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cpu_quota_sets_the_number_of_workers() {
    let cpus = (thread::available_parallelism().unwrap().get() - 1).min(2);
    if cpus == 0 {
        return skip("the CPU quota", "there is only one core");
    }
    let Some(group) = Group::with_quota(cpus) else {
        return skip("the CPU quota", "no cgroup with one can be made");
    };
    let join = format!("echo $$ > '{}/cgroup.procs'", group.0.display());
    let server = Program::after_script(&join, ECHO).serve("");
    assert_eq!(workers(&server).len(), cpus);
    assert_contains(&server.log(), "cores=unpinned");
}
