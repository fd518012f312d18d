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

/// The descriptors and the memory that the process has, as found at start-up.
#[derive(Clone, Copy)]
pub(crate) struct Resources {
    file_limit: usize,
    pub(crate) connections: usize,
    memory: usize,
}

impl Resources {
    /// `more_files` is the number of descriptors that the server has yet to open for itself.
    pub(crate) fn inspect(more_files: usize) -> Self {
        let file_limit = getrlimit(Resource::Nofile).current;
        let file_limit = file_limit
            .and_then(|limit| limit.try_into().ok())
            .unwrap_or(usize::MAX);
        let open = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
        let reserve = (file_limit / 8).clamp(RESERVE.0, RESERVE.1);
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self {
            file_limit,
            connections: file_limit
                .saturating_sub(open + more_files + reserve)
                .clamp(1, ConnId::SLOTS / 2),
            memory: cgroup_memory(&groups, Path::new("/sys/fs/cgroup")).min(physical_memory()),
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

fn physical_memory() -> usize {
    let system = rustix::system::sysinfo();
    (system.totalram as usize).saturating_mul(system.mem_unit as usize)
}

/// The lowest memory limit of the process's groups and their parents, in either cgroup version.
fn cgroup_memory(groups: &str, mount: &Path) -> usize {
    let mut lowest = usize::MAX;
    for line in groups.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), "memory.max", group),
            [_, "memory", group] => (mount.join("memory"), "memory.limit_in_bytes", group),
            _ => continue,
        };
        let limit = |group| {
            fs::read_to_string(root.join(group).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        lowest = Path::new(group.trim_start_matches('/'))
            .ancestors()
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
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            fs::write(mount.path().join(file), limit).unwrap();
        }
        assert_eq!(cgroup_memory("0::/a/b\n", mount.path()), 900);
        assert_eq!(
            cgroup_memory("4:memory:/not/mounted/here\n1:cpu:/\n", mount.path()),
            700
        );
        assert_eq!(cgroup_memory("0::/\n", mount.path()), usize::MAX);
    }
}
