//! A service's closures as sources: for a descriptor, a child process, a date and a schedule.

use super::callbacks::Service;
use super::context::Worker;
use super::driver::call;
use crate::conn::ServiceId;
use crate::error::{Error, Result, WithSources};
use crate::observe::metrics::Activity;
use crate::worker::state::{Source, WorkerContext};
use coreloop_loop::Ready;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::process::{Child, ExitStatus};
use tracing::warn;

pub(super) fn descriptor<S: Service, F: AsFd + 'static>(
    id: ServiceId,
    fd: F,
    mut f: impl FnMut(&mut S, &mut Worker<S>, &mut F, Ready) -> Result + 'static,
) -> Box<dyn Source> {
    let callback = move |w: &mut WorkerContext, fd: &mut F, ready| {
        call(w, id, Activity::Source, |service, worker| {
            f(service, worker, fd, ready)
        })
    };
    Box::new(Descriptor {
        fd,
        callback,
        has_input_ended: false,
    })
}

struct Descriptor<F, C> {
    fd: F,
    /// Returns `None` after a panic.
    callback: C,
    has_input_ended: bool,
}

impl<F: AsFd, C: FnMut(&mut WorkerContext, &mut F, Ready) -> Option<Result>> Source
    for Descriptor<F, C>
{
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.fd.as_fd())
    }

    fn has_input_ended(&self) -> bool {
        self.has_input_ended
    }

    /// A descriptor that has hung up, or whose callback has failed, would be ready in every turn
    /// from then on. So its source ends.
    fn run(&mut self, w: &mut WorkerContext, ready: Option<Ready>) -> bool {
        let Some(ready) = ready else { return true };
        self.has_input_ended |=
            ready.is_read_closed() && rustix::io::ioctl_fionread(&self.fd).unwrap_or(0) == 0;
        match (self.callback)(w, &mut self.fd, ready) {
            Some(Ok(())) => !(self.has_input_ended && ready.is_hung_up()),
            Some(Err(error)) => {
                let fd = self.fd.as_fd().as_raw_fd();
                warn!(fd, error = %WithSources(&*error), "stopped watching a descriptor, as its callback has failed");
                false
            }
            None => false,
        }
    }
}

type OnExit = Box<dyn FnOnce(&mut WorkerContext, io::Result<ExitStatus>)>;

pub(super) fn child_exit<S: Service>(
    id: ServiceId,
    mut child: Child,
    f: impl FnOnce(&mut S, &mut Worker<S>, io::Result<ExitStatus>) + 'static,
) -> Result<Box<dyn Source>, Error> {
    // The id of a child that has been waited for may be another process's by now.
    let exit = child.try_wait().and_then(|status| match status {
        None => Ok(pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?),
        Some(_) => Ok(rustix::event::eventfd(
            1,
            rustix::event::EventfdFlags::CLOEXEC,
        )?),
    });
    let exit = exit.map_err(Error::cannot(format_args!(
        "wait for process {}",
        child.id()
    )))?;
    let callback = move |w: &mut WorkerContext, status| {
        call(w, id, Activity::Source, |service, worker| {
            f(service, worker, status)
        });
    };
    Ok(Box::new(ChildExit {
        child,
        exit,
        callback: Some(Box::new(callback)),
    }))
}

struct ChildExit {
    child: Child,
    /// Readable once the child has ended.
    exit: OwnedFd,
    /// Absent once the source is cancelled.
    callback: Option<OnExit>,
}

impl Source for ChildExit {
    fn fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.exit.as_fd())
    }

    fn run(&mut self, w: &mut WorkerContext, _: Option<Ready>) -> bool {
        let Some(status) = self.child.try_wait().transpose() else {
            return true; // A debugger has yet to let go of the child.
        };
        if let Some(callback) = self.callback.take() {
            callback(w, status);
        }
        false
    }

    /// The child is still waited for, so that it leaves no zombie.
    fn successor(mut self: Box<Self>) -> Option<Box<dyn Source>> {
        self.callback.take().map(|_| self as _)
    }
}

pub(super) fn date<S: Service>(
    id: ServiceId,
    f: impl FnOnce(&mut S, &mut Worker<S>) + 'static,
) -> Box<dyn Source> {
    Box::new(Once(Some(move |w: &mut WorkerContext| {
        _ = call(w, id, Activity::Timer, f)
    })))
}

struct Once<C>(Option<C>);

impl<C: FnOnce(&mut WorkerContext)> Source for Once<C> {
    fn run(&mut self, w: &mut WorkerContext, _: Option<Ready>) -> bool {
        if let Some(callback) = self.0.take() {
            callback(w);
        }
        false
    }
}

#[cfg(feature = "calendar")]
pub(super) use calendar::add_schedule;

#[cfg(feature = "calendar")]
mod calendar {
    use super::*;
    use crate::worker::schedule::Schedule;
    use crate::worker::source_table::SourceId;
    use crate::worker::wall_clock;
    use std::time::SystemTime;

    pub(in crate::service) fn add_schedule<S: Service>(
        w: &mut WorkerContext,
        id: ServiceId,
        schedule: &Schedule,
        mut f: impl FnMut(&mut S, &mut Worker<S>) + 'static,
    ) -> Result<SourceId, Error> {
        let first = schedule
            .next_after(w.state.shared.env.wall_clock())
            .ok_or_else(|| {
                let cause = io::Error::other("all its times have passed");
                Error::cannot(format_args!("follow the schedule \"{schedule}\""))(cause)
            })?;
        let source = Scheduled {
            schedule: schedule.clone(),
            last_run: None,
            callback: move |w: &mut WorkerContext| _ = call(w, id, Activity::Timer, &mut f),
        };
        wall_clock::add(w, first, Box::new(source))
    }

    struct Scheduled<C> {
        schedule: Schedule,
        last_run: Option<SystemTime>,
        callback: C,
    }

    impl<C: FnMut(&mut WorkerContext)> Source for Scheduled<C> {
        fn run(&mut self, w: &mut WorkerContext, _: Option<Ready>) -> bool {
            self.last_run = Some(w.state.shared.env.wall_clock());
            (self.callback)(w);
            true
        }

        fn next_date(&self, now: SystemTime) -> Option<SystemTime> {
            self.schedule.next_after_step(self.last_run, now)
        }
    }
}
