//! The system calls that std lacks, and the counting allocator. All `unsafe` code is here.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::{self, Command, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{io, mem};

fn check(result: libc::c_int) -> io::Result<()> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn no_cores() -> libc::cpu_set_t {
    // SAFETY: the set is an array of integers, and all zeroes is the empty set.
    unsafe { mem::zeroed() }
}

/// The cores on which the calling thread may run, in rising order.
pub fn allowed_cores() -> io::Result<Vec<usize>> {
    let mut set = no_cores();
    // SAFETY: the kernel writes at most the given size, which is that of `set`.
    check(unsafe { libc::sched_getaffinity(0, size_of_val(&set), &mut set) })?;
    // SAFETY: the closure gets only cores below CPU_SETSIZE.
    let allowed = |&core: &usize| unsafe { libc::CPU_ISSET(core, &set) };
    Ok((0..libc::CPU_SETSIZE as usize).filter(allowed).collect())
}

/// Confines the calling thread, and the threads that it starts from now on, to these cores.
pub fn pin_to(cores: &[usize]) -> io::Result<()> {
    let mut set = no_cores();
    for &core in cores {
        // SAFETY: CPU_SET indexes with a bounds check.
        unsafe { libc::CPU_SET(core, &mut set) };
    }
    // SAFETY: the kernel reads at most the given size, which is that of `set`.
    check(unsafe { libc::sched_setaffinity(0, size_of_val(&set), &set) })
}

/// Makes the command's process run on these cores, and die with the thread that spawns it.
pub fn confine(command: &mut Command, cores: &[usize]) {
    let (parent, cores) = (process::id(), cores.to_vec());
    let prepare = move || {
        // SAFETY: this option takes a signal number and no pointer.
        check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) })?;
        if parent_id() != parent {
            // The parent died before the signal was armed.
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        pin_to(&cores)
    };
    // SAFETY: `prepare` only makes system calls. It neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

pub fn signal(pid: u32, signal: libc::c_int) -> io::Result<()> {
    // SAFETY: kill takes no pointer.
    check(unsafe { libc::kill(pid.cast_signed(), signal) })
}

/// Makes this process the parent of each descendant whose own parent ends.
pub fn adopt_orphans() -> io::Result<()> {
    // SAFETY: this option takes a flag and no pointer.
    check(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1 as libc::c_ulong) })
}

/// `Child::try_wait` for a child that was adopted.
pub fn try_wait(pid: u32) -> io::Result<Option<ExitStatus>> {
    let mut status = 0;
    // SAFETY: `status` is valid for writing.
    let ended = unsafe { libc::waitpid(pid.cast_signed(), &mut status, libc::WNOHANG) };
    check(ended).map(|()| (ended > 0).then(|| ExitStatus::from_raw(status)))
}

/// Sets the soft and the hard limit of the command's process.
pub fn limit_open_files(command: &mut Command, most: usize) {
    let limit = libc::rlimit {
        rlim_cur: most as libc::rlim_t,
        rlim_max: most as libc::rlim_t,
    };
    // SAFETY: `limit` is valid for reading.
    let prepare = move || check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) });
    // SAFETY: `prepare` only makes a system call.
    unsafe { command.pre_exec(prepare) };
}

/// Raises the soft limit to the hard one, and returns it. Children inherit it.
pub fn raise_open_file_limit() -> io::Result<usize> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is valid for writing.
    check(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) })?;
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: `limit` is valid for reading.
    check(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) })?;
    Ok(limit.rlim_max.try_into().unwrap_or(usize::MAX))
}

/// The CPU time of all threads of a process, in user space and in the kernel.
pub fn cpu_time(pid: u32) -> io::Result<Duration> {
    let mut clock = 0;
    // SAFETY: `clock` is valid for writing.
    let error = unsafe { libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) };
    if error != 0 {
        return Err(io::Error::from_raw_os_error(error));
    }
    read_clock(clock)
}

/// The CPU time of the calling thread.
pub fn thread_cpu_time() -> Duration {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).expect("every thread has a CPU clock")
}

fn read_clock(clock: libc::clockid_t) -> io::Result<Duration> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `time` is valid for writing.
    check(unsafe { libc::clock_gettime(clock, &mut time) })?;
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Leaves the choice of a port to `connect`, which can share one among many destinations.
pub fn bind_without_port(socket: impl AsFd) -> io::Result<()> {
    set_option(socket, libc::IPPROTO_IP, libc::IP_BIND_ADDRESS_NO_PORT, 1)
}

/// Makes the kernel cut whatever is sent into datagrams of this size.
pub fn segment_datagrams(socket: impl AsFd, size: u16) -> io::Result<()> {
    set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, size.into())
}

fn set_option(
    socket: impl AsFd,
    level: libc::c_int,
    name: libc::c_int,
    value: libc::c_int,
) -> io::Result<()> {
    // SAFETY: the fd is open, and the pointer and the size are those of `value`.
    check(unsafe {
        libc::setsockopt(
            socket.as_fd().as_raw_fd(),
            level,
            name,
            (&raw const value).cast(),
            size_of_val(&value) as libc::socklen_t,
        )
    })
}

/// The system's allocator with a counter. Until the counter is started, it costs one predictable
/// branch.
pub struct CountingAllocator {
    started: AtomicBool,
    count: AtomicU64,
}

#[global_allocator]
pub static ALLOCATOR: CountingAllocator = CountingAllocator {
    started: AtomicBool::new(false),
    count: AtomicU64::new(0),
};

impl CountingAllocator {
    pub fn start(&self) {
        self.started.store(true, Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    fn record(&self) {
        if self.started.load(Relaxed) {
            self.count.fetch_add(1, Relaxed);
        }
    }
}

// SAFETY: every call goes unchanged to `System`, which keeps the contract.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.record();
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.record();
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.record();
        // SAFETY: the block came from `System`, and the caller vouches for the sizes.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `System`, and the caller vouches for the layout.
        unsafe { System.dealloc(block, layout) }
    }
}
