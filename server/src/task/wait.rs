//! The future behind every wait for a timer, for idle time or for the drain.

use crate::executor::{Awaited, ExecutorId, Resource};
use crate::worker::state::{WorkerDriver, WorkerLoop};
use crate::worker::{scope, tasks};
use coreloop_loop::{Idle, When};
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A wait costs nothing until its first poll, which is when a delay begins to count.
pub(crate) enum Wait {
    ForTime(When),
    ForIdle,
    ForDrain,
    Begun { executor: ExecutorId, key: u32 },
    Over,
}

impl Future for Wait {
    type Output = ();

    #[inline]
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
                Self::ForTime(when) => waits.add(waker, |key| {
                    Awaited::Timer(w.lp.after(when, move |driver, lp| finish(driver, lp, key)))
                }),
                Self::ForIdle => waits.add(waker, |key| {
                    Awaited::Idle(w.lp.idle(Idle::times(1), move |driver, lp| {
                        finish(driver, lp, key);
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
            std::mem::forget(std::mem::replace(&mut *self, next)); // It holds nothing any more.
        }
        match *self {
            Self::Over => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

fn finish(driver: &mut WorkerDriver, lp: &mut WorkerLoop, key: u32) {
    tasks::executor(driver.context(lp).state).waits.finish(key);
}

impl Drop for Wait {
    #[inline]
    fn drop(&mut self) {
        if let Self::Begun { executor, key } = *self {
            tasks::release(executor, Resource::Wait { key });
        }
    }
}
