//! The futures behind the waits for a timer, for idle time and for the drain.

use crate::executor::{Awaited, ExecutorId, Resource};
use crate::worker::{scope, tasks};
use coreloop_loop::{Idle, Time, TimerId, When};
use std::mem;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A sleep costs nothing until its first poll, which is when a delay begins to count. Its timer holds
/// the waker, so the sleep needs no entry in the executor.
pub(crate) enum Sleep {
    Until(When),
    Begun {
        executor: ExecutorId,
        timer: TimerId,
        deadline: Time,
    },
    Over,
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let next = scope::with(|scope| {
            let (executor, deadline) = match *self {
                Self::Until(when) => {
                    let executor = tasks::executor(scope.w.state).id();
                    (executor, scope.w.lp.clock().deadline(when))
                }
                Self::Begun {
                    executor,
                    timer,
                    deadline,
                } => {
                    scope.executor(executor); // Panics on another worker.
                    // A timer that has yet to fire is replaced, as the waker may have changed.
                    if !scope.w.lp.cancel(timer) {
                        return Self::Over;
                    }
                    (executor, deadline)
                }
                Self::Over => return Self::Over,
            };
            let waker = cx.waker().clone();
            let timer = scope.w.lp.after(deadline, |_, _| waker.wake());
            Self::Begun {
                executor,
                timer,
                deadline,
            }
        });
        mem::forget(mem::replace(&mut *self, next)); // The old state has no timer any more.
        match *self {
            Self::Over => Poll::Ready(()),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Sleep {
    #[inline(always)]
    fn drop(&mut self) {
        if let Self::Begun {
            executor, timer, ..
        } = *self
        {
            tasks::release(executor, Resource::Timer(timer));
        }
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
