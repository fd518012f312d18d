//! A signal as a source.

use super::source_table::{SourceId, Trigger};
use super::sources;
use super::state::{Source, WorkerContext};
use crate::error::Error;
use crate::shared::state::ServerShared;
use coreloop_loop::{Interest, Ready};
use signal_hook::consts::{FORBIDDEN, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::{SigId, low_level};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

struct Signal<F> {
    number: i32,
    /// The handler, and the socket that it writes a byte to. A test server has neither.
    handler: Option<(SigId, UnixStream)>,
    shared: Arc<ServerShared>,
    callback: F,
}

/// Has `callback` run after each `number` that the process gets.
pub(crate) fn watch(
    w: &mut WorkerContext,
    number: i32,
    callback: impl FnMut(&mut WorkerContext) + 'static,
) -> Result<SourceId, Error> {
    let shared = w.state.shared.clone();
    let name = low_level::signal_name(number).map_or(format!("signal {number}"), str::to_owned);
    let handler = check(number, shared.env.owns_signals)
        .and_then(|()| shared.env.is_real().then(|| install(number)).transpose())
        .map_err(Error::cannot(format_args!("wait for {name}")))?;
    if number == SIGUSR1 {
        shared.usr1_claims.fetch_add(1, SeqCst);
    }
    let source = Box::new(Signal {
        number,
        handler,
        shared,
        callback,
    });
    match source.handler {
        Some(_) => sources::watch(w, source, Interest::READ),
        None => Ok((w.state.sources).insert(Trigger::VirtualSignal(number), source)),
    }
}

fn check(number: i32, server_owns_signals: bool) -> io::Result<()> {
    Err(io::Error::other(match number {
        SIGTERM | SIGINT if server_owns_signals => {
            "the server shuts down on it; use on_drain_start"
        }
        SIGHUP if server_owns_signals => "the server reloads on it; use on_reload",
        SIGUSR2 if server_owns_signals => "the server upgrades on it; use on_drain_start",
        _ if FORBIDDEN.contains(&number) || number == libc::SIGBUS => {
            "a program cannot go on after it"
        }
        _ if !(1..=libc::SIGRTMAX()).contains(&number) => "there is no such signal",
        _ => return Ok(()),
    }))
}

fn install(number: i32) -> io::Result<(SigId, UnixStream)> {
    let (read, write) = UnixStream::pair()?;
    read.set_nonblocking(true)?;
    Ok((low_level::pipe::register(number, write)?, read))
}

impl<F: FnMut(&mut WorkerContext)> Source for Signal<F> {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.handler.as_ref().map(|(_, socket)| socket.as_fd())
    }

    /// Signals that came before the callback begins count as one.
    fn run(&mut self, w: &mut WorkerContext, _: Option<Ready>) -> bool {
        let handler = self.handler.as_mut();
        if handler.is_none_or(|(_, socket)| socket.read(&mut [0; 1024]).is_ok()) {
            (self.callback)(w);
        }
        true
    }
}

impl<F> Drop for Signal<F> {
    fn drop(&mut self) {
        if let Some((handler, _)) = self.handler {
            low_level::unregister(handler);
        }
        if self.number == SIGUSR1 {
            self.shared.usr1_claims.fetch_sub(1, SeqCst);
        }
    }
}
