//! Descriptors that cross an `exec`.
//!
//! Environment variables say which descriptors the parent has passed. They can be wrong, and by the
//! time the server starts, a number in them may belong to a file that the program has opened. So
//! the numbers are checked before `main`, when nothing in the program owns a descriptor yet. What an
//! upgrade has passed is also hidden then, so that no child of the program inherits any of it.

use super::mutex::Mutex;
use rustix::io::{FdFlags, fcntl_setfd};
use socket2::Socket;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::Command;
use std::sync::Arc;
use std::{env, io};

/// Describes what the old process of an upgrade passes: `PID,FD,FD=…,FD=…`. The name lacks the
/// prefix of the settings' variables, as an unknown one of those gets a warning.
pub(crate) const UPGRADE_VARIABLE: &str = "_CORELOOP_UPGRADE";
/// The descriptor that leads to the process which stays as the parent of all later ones.
pub(crate) const PARENT_VARIABLE: &str = "_CORELOOP_PARENT";
/// The first number after standard input, output and error, and the first that systemd passes.
const FIRST: RawFd = 3;

/// The descriptors that were passed to this process, and that have no owner yet.
static UNCLAIMED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());
/// The values of [`UPGRADE_VARIABLE`] and [`PARENT_VARIABLE`], if they are meant for this process.
static UPGRADE: Mutex<Option<(String, String)>> = Mutex::new(None);

// SAFETY: the C runtime calls each function in this section once, before `main`. This function
// needs only the environment and the allocator, which are ready by then.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = record_passed;

extern "C" fn record_passed() {
    // A descriptor with `FD_CLOEXEC` cannot have crossed the `exec`.
    // SAFETY: the call takes no pointer, and fails if `fd` is not open.
    let was_passed = |&fd: &RawFd| fd >= FIRST && unsafe { libc::fcntl(fd, libc::F_GETFD) } == 0;
    let variable = |name| env::var(name).unwrap_or_default();
    let from_systemd = (FIRST..).take(variable("LISTEN_FDS").parse().unwrap_or(0));
    let mut passed = Vec::from_iter(from_systemd.take_while(was_passed));
    let (upgrade, parent) = (variable(UPGRADE_VARIABLE), variable(PARENT_VARIABLE));
    if upgrade.split(',').next() == Some(&parent_id().to_string()) {
        let number = |part: &str| part.split('=').next()?.parse().ok();
        let parts = upgrade.split(',').skip(1).chain([&*parent]);
        for fd in parts.filter_map(number).filter(was_passed) {
            // SAFETY: the call takes no pointer.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
            passed.push(fd);
        }
        // SAFETY: before `main` the program has no other thread that could read the environment.
        unsafe {
            env::remove_var(UPGRADE_VARIABLE);
            env::remove_var(PARENT_VARIABLE);
        }
        *UPGRADE.lock() = Some((upgrade, parent));
    }
    *UNCLAIMED.lock() = passed;
}

/// The values of the two variables, if this is the new process of an upgrade. Only the first call
/// gets them.
pub(crate) fn take_upgrade_variables() -> Option<(String, String)> {
    let mut values = UPGRADE.lock();
    values.take()
}

/// Takes a descriptor that systemd or an upgrade has passed, and hides it from child processes.
/// Fails for any other number, and for one that has been taken.
pub(crate) fn inherit(fd: RawFd) -> io::Result<OwnedFd> {
    let mut unclaimed = UNCLAIMED.lock();
    if unclaimed.extract_if(.., |passed| *passed == fd).count() == 0 {
        let cause = format!("descriptor {fd} was not passed to this process, or is named twice");
        return Err(io::Error::other(cause));
    }
    // SAFETY: the descriptor was open before `main`, so safe code can neither own nor have closed
    // it. Its number has just left the list, so this is its only owner.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}

/// Keeps `sockets` open in the child of `command`, and in no other. The command holds them until it is
/// dropped.
pub(crate) fn pass_on(command: &mut Command, sockets: Vec<Arc<Socket>>) {
    let keep_open = |socket: &Arc<Socket>| Ok(fcntl_setfd(socket, FdFlags::empty())?);
    // SAFETY: between `fork` and `exec` the closure allocates nothing, and calls only `fcntl`.
    unsafe { command.pre_exec(move || sockets.iter().try_for_each(keep_open)) };
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsRawFd;

    #[test]
    fn a_descriptor_that_the_program_has_opened_cannot_be_inherited() {
        let file = tempfile::tempfile().unwrap();
        fcntl_setfd(&file, FdFlags::empty()).unwrap();
        for fd in [-1, 0, 2, file.as_raw_fd()] {
            assert!(inherit(fd).is_err(), "{fd}");
        }
    }
}
