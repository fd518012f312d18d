//! The monotonic clock, as a plain number.

/// Reads `CLOCK_MONOTONIC`.
///
/// This calls libc, which always finds the vDSO. Before Linux 6.4 rustix needs `/proc/self/auxv`
/// for that, and makes a system call for each reading in a process that cannot open the file.
#[inline]
pub(crate) fn monotonic_nanos() -> u64 {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is writable. With this clock and a valid pointer the call cannot fail.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
