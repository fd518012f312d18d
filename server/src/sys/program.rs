//! The start and the end of the program.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The path that was given to `execve`, with its links unresolved.
///
/// libc has kept this since the start. rustix would ask the kernel, and panics before Linux 6.4 if
/// `/proc/self/auxv` is unreadable, as it is for a program with file capabilities.
pub(crate) fn exec_path() -> Option<PathBuf> {
    // SAFETY: the call takes no pointer.
    let path = unsafe { libc::getauxval(libc::AT_EXECFN) } as *const c_char;
    // SAFETY: the value is null, or points to a C string on the initial stack, which is never freed.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
    Some(OsStr::from_bytes(path.to_bytes()).into())
}

/// Runs `f` when `main` returns or any thread calls `process::exit`.
pub(crate) fn at_exit(f: extern "C" fn()) {
    // SAFETY: `f` is a safe function, and cannot unwind out of its C ABI.
    unsafe { libc::atexit(f) };
}

/// A child that has ended, and that has yet to be reaped. rustix's `waitid` doesn't give the id.
pub(crate) fn ended_child() -> Option<rustix::process::Pid> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: all zeros is a valid `siginfo_t`. Its id stays zero unless the call finds a child.
    let pid = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, options);
        info.si_pid()
    };
    rustix::process::Pid::from_raw(pid)
}
