//! The limits that are "auto": what the process's descriptors and memory allow.

use crate::conn::ConnId;
use coreloop_config::Limits;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::Path;
use std::{fs, io};
use tracing::warn;

/// An eighth of the descriptors is kept free for the log and the service's own files, but at least
/// and at most this many.
const RESERVE: (usize, usize) = (8, 256);
/// The address space that glibc reserves for a thread's allocations, on 64-bit machines.
const ARENA: usize = 64 << 20;
/// Threads beside the workers that may have yet to start: the log's and the admin endpoint's, and
/// two for blocking jobs or names. Any further threads count as the service's own memory.
const OTHER_THREADS: usize = 4;

/// The descriptors and the memory that the process has, as found at start-up.
#[derive(Clone, Copy)]
pub(crate) struct Resources {
    file_limit: usize,
    pub(crate) connections: usize,
    memory: usize,
}

impl Resources {
    /// `more_files` is the number of descriptors that the server has yet to open for itself. The
    /// `workers` have yet to start, each with a stack of `stack` bytes.
    pub(crate) fn inspect(more_files: usize, workers: usize, stack: usize) -> Self {
        let file_limit = soft_limit(Resource::Nofile);
        let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        let reserve = (file_limit / 8).clamp(RESERVE.0, RESERVE.1);
        Self {
            file_limit,
            connections: file_limit
                .saturating_sub(open + more_files + reserve)
                .clamp(1, ConnId::SLOTS / 2),
            memory: usable_memory(workers + OTHER_THREADS, stack),
        }
    }

    /// For a test server, whose sockets need no descriptors.
    pub(crate) fn without_file_limit(self) -> Self {
        Self {
            connections: ConnId::SLOTS / 2,
            ..self
        }
    }

    pub(crate) fn max_connections(self, limits: &Limits) -> usize {
        let Self {
            file_limit,
            connections: room,
            ..
        } = self;
        if let Some(wanted) = limits.max_connections.filter(|&wanted| wanted > room) {
            warn!(
                wanted,
                room, file_limit, "limits.max_connections is lowered to fit the open-file limit"
            );
        }
        limits
            .max_connections
            .map_or(room, |wanted| wanted.min(room))
    }

    pub(crate) fn max_buffered(self, limits: &Limits) -> usize {
        limits.max_buffered.unwrap_or(self.memory / 4)
    }
}

/// Raises the soft limit to the hard one.
pub(crate) fn raise_open_file_limit() -> io::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// The process's resident memory, apart from mapped files. `None` if no descriptor is free to ask with.
pub(crate) fn resident_memory() -> Option<usize> {
    let text = fs::read_to_string("/proc/self/statm").ok()?;
    let pages = |field| text.split(' ').nth(field)?.parse::<usize>().ok();
    Some(pages(1)?.saturating_sub(pages(2)?) * rustix::param::page_size())
}

/// `usize::MAX` if there is no limit.
fn soft_limit(resource: Resource) -> usize {
    let limit = getrlimit(resource).current;
    limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX))
}

/// The lowest of all limits on the process's memory, once `threads` more threads have started.
fn usable_memory(threads: usize, stack: usize) -> usize {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let resident = cgroup_memory(&read("/proc/self/cgroup"), Path::new("/sys/fs/cgroup"));
    let commit = commit_limit(
        &read("/proc/sys/vm/overcommit_memory"),
        &read("/proc/meminfo"),
    );
    let status = read("/proc/self/status");
    let unused = |limit: usize, field| limit.saturating_sub(size_in(&status, field).unwrap_or(0));
    // These limits count whole stacks, used or not. An arena's unused part counts only as address space.
    let data = unused(soft_limit(Resource::Data).min(commit), "VmData");
    let address_space = unused(soft_limit(Resource::As), "VmSize");
    (resident.min(physical_memory()))
        .min(room_for_allocations(data, threads.saturating_mul(stack)))
        .min(room_for_allocations(
            address_space,
            threads.saturating_mul(stack + ARENA),
        ))
}

/// What remains of a limit on mappings, of which threads will take `for_threads` of the `unused` bytes.
///
/// Buffers count by their capacity, but one that doubles may be mapped at both sizes for a moment.
/// So a third of the room is left out.
fn room_for_allocations(unused: usize, for_threads: usize) -> usize {
    // Under a tight limit glibc makes fewer arenas, and threads share them.
    let least = (unused / 4).min(ARENA);
    unused.saturating_sub(for_threads).max(least) / 3 * 2
}

/// Under strict overcommit, which is mode 2, allocations fail once the machine has granted this much.
fn commit_limit(mode: &str, meminfo: &str) -> usize {
    let limit = size_in(meminfo, "CommitLimit").filter(|_| mode.trim() == "2");
    limit.unwrap_or(usize::MAX)
}

/// The bytes in a line such as `VmSize:  1024 kB`.
fn size_in(text: &str, field: &str) -> Option<usize> {
    let value = (text.lines()).find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    let kib: usize = value.trim().strip_suffix(" kB")?.parse().ok()?;
    Some(kib.saturating_mul(1024))
}

fn physical_memory() -> usize {
    let system = rustix::system::sysinfo();
    (system.totalram as usize).saturating_mul(system.mem_unit as usize)
}

/// The lowest memory limit of the process's groups and their parents, in either cgroup version.
/// `memory.high` counts too, since the kernel stalls a process that stays above it.
fn cgroup_memory(groups: &str, mount: &Path) -> usize {
    let mut lowest = usize::MAX;
    for line in groups.lines() {
        let (root, files, group): (_, &[_], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), &["memory.max", "memory.high"], group),
            [_, "memory", group] => (mount.join("memory"), &["memory.limit_in_bytes"], group),
            _ => continue,
        };
        let limit = |(group, file)| {
            fs::read_to_string(root.join(group).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        lowest = Path::new(group.trim_start_matches('/'))
            .ancestors()
            .flat_map(|group| files.iter().map(move |file| (group, file)))
            .filter_map(limit)
            .fold(lowest, usize::min);
    }
    lowest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "900\n"),
            ("a/c/memory.high", "800\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            fs::write(mount.path().join(file), limit).unwrap();
        }
        assert_eq!(cgroup_memory("0::/a/b\n", mount.path()), 900);
        assert_eq!(cgroup_memory("0::/a/c\n", mount.path()), 800);
        assert_eq!(
            cgroup_memory("4:memory:/not/mounted/here\n1:cpu:/\n", mount.path()),
            700
        );
        assert_eq!(cgroup_memory("0::/\n", mount.path()), usize::MAX);
    }

    #[test]
    fn the_commit_limit_counts_only_under_strict_overcommit() {
        let meminfo = "MemTotal:       8000 kB\nCommitLimit:    4000 kB\n";
        assert_eq!(commit_limit("2\n", meminfo), 4000 * 1024);
        assert_eq!(commit_limit("0\n", meminfo), usize::MAX);
    }

    #[test]
    fn threads_take_room_from_buffers_but_never_all() {
        assert_eq!(room_for_allocations(15 * ARENA, 6 * ARENA), 6 * ARENA);
        assert_eq!(room_for_allocations(1200, 6 * ARENA), 200);
    }
}
