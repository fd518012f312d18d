//! Code that the system calls: before `main`, on a signal, and on an abort.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, mem, ptr, thread};

/// Has the C runtime call a closure before `main`. Rust's own runtime is not set up by then, so the
/// closure should only store a value.
macro_rules! run_before_main {
    ($f:expr) => {
        const _: () = {
            extern "C" fn call() {
                let f: fn() = $f;
                f();
            }
            // SAFETY: this section holds pointers to C functions, which may ignore their arguments.
            #[allow(unsafe_code)]
            #[unsafe(link_section = ".init_array")]
            #[used]
            static CALL: extern "C" fn() = call;
        };
    };
}
pub(crate) use run_before_main;

/// Adds one to `count` whenever `signal` comes, beside the signal's other handlers.
pub(crate) fn count_signal(signal: c_int, count: &'static AtomicUsize) -> io::Result<()> {
    let add = move || _ = count.fetch_add(1, Ordering::Relaxed);
    // SAFETY: an atomic addition is async-signal-safe, and cannot panic.
    unsafe { signal_hook::low_level::register(signal, add) }.map(drop)
}

/// False if `signal` is ignored or has a handler.
pub(crate) fn has_default_action(signal: c_int) -> bool {
    current_action(signal).sa_sigaction == libc::SIG_DFL
}

fn current_action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and a null action changes nothing.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// The hook, and the action that SIGABRT had before.
static ON_ABORT: OnceLock<(fn(), libc::sigaction)> = OnceLock::new();

/// Has `hook` run on a thread that aborts the process while it panics. The abort then goes on as it
/// would have. Only the first hook is kept.
pub(crate) fn on_abort_in_panic(hook: fn()) {
    if ON_ABORT.set((hook, current_action(libc::SIGABRT))).is_err() {
        return;
    }
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the type that SA_SIGINFO needs.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle_abort as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGABRT, &action, ptr::null_mut());
    }
}

extern "C" fn handle_abort(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some((hook, previous)) = ON_ABORT.get() else {
        return;
    };
    // SAFETY: the kernel passes a valid `info`, which has a pid if its code is SI_TKILL.
    let is_own = unsafe { (*info).si_code == libc::SI_TKILL && (*info).si_pid() == libc::getpid() };
    // A signal from the thread's own call of `abort` interrupts nothing, so the hook need not be
    // async-signal-safe.
    if is_own && thread::panicking() {
        hook();
    }
    // SAFETY: `previous` came from the kernel. Both calls are async-signal-safe, and the signal
    // stays pending until this handler returns.
    unsafe {
        libc::sigaction(signal, previous, ptr::null_mut());
        libc::raise(signal);
    }
}
