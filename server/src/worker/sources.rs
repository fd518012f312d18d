//! Watching descriptors for a service, and running and ending sources of any kind.

use super::callback;
use super::source_table::{SourceId, Trigger};
use super::state::{Source, WorkerContext};
use super::token::Token;
use crate::error::Error;
use coreloop_loop::{Interest, Ready};
use std::io;
use std::os::fd::AsRawFd;

/// Adds a source that has a descriptor.
pub(crate) fn watch(
    w: &mut WorkerContext,
    source: Box<dyn Source>,
    interest: Interest,
) -> Result<SourceId, Error> {
    let fd = source.fd().map_or(-1, |fd| fd.as_raw_fd());
    let refuse = Error::cannot(format!("watch descriptor {fd}"));
    if w.state.sources.watcher(fd).is_some() {
        return Err(refuse(io::Error::other("this worker watches it already")));
    }
    let id = w.state.sources.insert(Trigger::Fd(fd, interest), source);
    register(w, id).map(|()| id).map_err(|error| {
        // Only now, while the source keeps the descriptor open, can its name be looked up.
        let path = std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default();
        w.state.sources.remove(id);
        refuse(match error.raw_os_error() {
            Some(libc::EPERM) => io::Error::other(format!(
                "{path:?} is a regular file or the like, which is always ready; \
                 read it with spawn_blocking, or watch it through inotify"
            )),
            _ => error,
        })
    })
}

/// Changes what a descriptor is watched for. False if the source is gone, or has no descriptor.
pub(crate) fn set_interest(w: &mut WorkerContext, id: SourceId, interest: Interest) -> bool {
    let Some(Trigger::Fd(fd, _)) = w.state.sources.trigger(id) else {
        return false;
    };
    w.state.sources.set_trigger(id, Trigger::Fd(fd, interest));
    register(w, id).is_ok()
}

/// Tells epoll what a source waits for. For one that is running, [`run`] does that afterwards.
fn register(w: &mut WorkerContext, id: SourceId) -> io::Result<()> {
    let trigger = w.state.sources.trigger(id);
    let source = w.state.sources.place(id).and_then(|place| place.as_ref());
    match (trigger, source.and_then(|source| source.fd())) {
        (Some(Trigger::Fd(_, interest)), Some(fd)) => {
            w.lp.watch(fd, Token::Source(id.key()).into(), interest)
        }
        _ => Ok(()),
    }
}

/// False if the source is gone.
pub(crate) fn cancel(w: &mut WorkerContext, id: SourceId) -> bool {
    let removed = w.state.sources.remove(id);
    let was_there = removed.is_some();
    if let Some(source) = removed.flatten() {
        unwatch(w, id, &*source);
        if let Some(successor) = source.successor() {
            let _ = watch(w, successor, Interest::READ); // Without it, a child stays a zombie.
        }
    }
    was_there
}

fn unwatch(w: &mut WorkerContext, id: SourceId, source: &dyn Source) {
    if let Some(fd) = source.fd() {
        let _ = w.lp.unwatch(fd, Token::Source(id.key()).into()); // The service may have replaced it.
    }
}

#[inline(never)]
pub(super) fn on_ready(w: &mut WorkerContext, key: u32, ready: Ready) {
    if let Some(id) = w.state.sources.id(key) {
        run(w, id, Some(ready));
    }
}

/// Runs a source, which may cancel or change itself meanwhile.
pub(super) fn run(w: &mut WorkerContext, id: SourceId, ready: Option<Ready>) {
    let before = w.state.sources.trigger(id);
    let Some(mut source) = w.state.sources.place(id).and_then(Option::take) else {
        return;
    };
    w.state.stats.source_runs.add(1);
    let mut goes_on = source.run(w, ready);
    // Input that has ended would be reported in every turn. Output may still have to be written.
    if let Some(Trigger::Fd(fd, interest)) = w.state.sources.trigger(id)
        && source.has_input_ended()
    {
        goes_on &= interest | Interest::WRITE == interest;
        let edge = interest | Interest::EDGE == interest;
        let rest = if edge {
            Interest::WRITE | Interest::EDGE
        } else {
            Interest::WRITE
        };
        w.state.sources.set_trigger(id, Trigger::Fd(fd, rest));
    }
    match w.state.sources.place(id) {
        Some(place) if goes_on => *place = Some(source),
        _ => {
            w.state.sources.remove(id);
            unwatch(w, id, &*source);
            // The callback may have given the same descriptor to a new source.
            let fd = source.fd().map(|fd| fd.as_raw_fd());
            if let Some(heir) = fd.and_then(|fd| w.state.sources.watcher(fd)) {
                let _ = register(w, heir); // This has just succeeded once.
            }
        }
    }
    if w.state.sources.trigger(id) != before {
        let _ = register(w, id); // Changing a watch allocates nothing, and so cannot fail.
    }
    callback::end(w);
}

/// Runs the sources that wait for a signal in a test server.
#[cfg(feature = "testing")]
pub(crate) fn raise(w: &mut WorkerContext, signal: i32) {
    for id in w.state.sources.ids() {
        if w.state.sources.trigger(id) == Some(Trigger::VirtualSignal(signal)) {
            run(w, id, None);
        }
    }
}
