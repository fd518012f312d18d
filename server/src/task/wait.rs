//! The futures behind the waits for a timer, for idle time and for the drain.

use crate::executor::{Awaited, ExecutorId, Resource};
use crate::worker::scope::{self, Scope};
use crate::worker::state::WorkerContext;
use crate::worker::tasks;
use coreloop_loop::{Idle, Time, TimerId, When};
use std::mem;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A sleep costs nothing until its first poll, which is when a delay begins to count. What is rare is
/// boxed, as most idle connections have a sleep.
pub(super) enum Sleep {
    Delay {
        nanos: u64,
    },
    At(Time),
    AtInstant(Box<When>),
    /// The [alarm](tasks::wake_by) of the task that has last polled is set for no later than this.
    Begun(Time),
    /// The waker is not a task's own, but that of a combinator or of tokio.
    WithTimer(Box<OwnTimer>),
}

pub(super) struct OwnTimer {
    executor: ExecutorId,
    timer: TimerId,
    deadline: Time,
}

impl Sleep {
    #[inline(always)]
    pub(super) fn new(when: When) -> Self {
        match when {
            When::After(delay) => Self::Delay {
                nanos: delay.as_nanos().try_into().unwrap_or(u64::MAX),
            },
            When::At(time) => Self::At(time),
            other => Self::AtInstant(other.into()),
        }
    }
}

impl Future for Sleep {
    type Output = ();

    /// The first poll is never ready, so that a loop of sleeps always lets others run.
    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        scope::with(|scope| {
            let (clock, now) = (scope.w.lp.clock(), scope.w.lp.now());
            let deadline = match &*self {
                &Self::Delay { nanos } => clock.now() + Duration::from_nanos(nanos),
                &Self::At(time) => time,
                Self::AtInstant(when) => clock.deadline(**when),
                &Self::Begun(deadline) if deadline > now => deadline,
                Self::WithTimer(own) if own.deadline > now => own.deadline,
                _ => return Poll::Ready(()),
            };
            let next = match tasks::wake_by(&mut scope.w, cx.waker(), deadline) {
                true => Self::Begun(deadline),
                false => with_timer(&mut scope.w, cx.waker().clone(), deadline),
            };
            if let Self::WithTimer(old) = mem::replace(&mut *self, next) {
                old.cancel(scope);
            }
            Poll::Pending
        })
    }
}

fn with_timer(w: &mut WorkerContext, waker: Waker, deadline: Time) -> Sleep {
    Sleep::WithTimer(Box::new(OwnTimer {
        executor: tasks::executor(w.state).id(),
        timer: w.lp.after(deadline, |_, _| waker.wake()),
        deadline,
    }))
}

impl OwnTimer {
    /// Like dropping it, for a caller that has the scope.
    fn cancel(self, scope: &mut Scope) {
        tasks::release_in(&mut scope.w, self.executor, Resource::Timer(self.timer));
        mem::forget(self);
    }
}

impl Drop for OwnTimer {
    fn drop(&mut self) {
        tasks::release(self.executor, Resource::Timer(self.timer));
    }
}

/// A wait that has an entry in the executor from its first poll on.
pub(super) enum Wait {
    ForIdle,
    ForDrain,
    Begun { executor: ExecutorId, key: u32 },
    Over,
}

impl Future for Wait {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let next = scope::with(|scope| {
            if let Self::Begun { executor, key } = *self {
                let is_over = scope.executor(executor).waits.poll(key, cx.waker());
                return is_over.then(|| {
                    tasks::release_now(&mut scope.w, Resource::Wait { key });
                    Self::Over
                });
            }
            let w = &mut scope.w;
            let executor = tasks::executor(w.state);
            let (waits, waker) = (&mut executor.waits, cx.waker());
            let key = match *self {
                Self::ForIdle => waits.add(waker, |key| {
                    Awaited::Idle(w.lp.idle(Idle::times(1), move |driver, lp| {
                        tasks::executor(driver.context(lp).state).waits.finish(key);
                        ControlFlow::Break(())
                    }))
                }),
                Self::ForDrain if !w.table.cx().is_draining => waits.add(waker, |_| Awaited::Drain),
                _ => return Some(Self::Over),
            };
            let executor = executor.id();
            Some(Self::Begun { executor, key })
        });
        if let Some(next) = next {
            mem::forget(mem::replace(&mut *self, next)); // The old state has no entry any more.
        }
        match *self {
            Self::Over => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Self::Begun { executor, key } = *self {
            tasks::release(executor, Resource::Wait { key });
        }
    }
}
