//! Passing a task's result to whoever awaits it.

use super::job::Completion;
use crate::error::Dropped;
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// What a task and its handle share.
pub(crate) struct JoinCell<T> {
    result: Cell<Option<Result<T, Dropped>>>,
    joiner: Cell<Option<Waker>>,
    is_aborted: Cell<bool>,
}

impl<T> JoinCell<T> {
    #[inline]
    pub(crate) fn new() -> Rc<Self> {
        Rc::new(Self {
            result: Cell::new(None),
            joiner: Cell::new(None),
            is_aborted: Cell::new(false),
        })
    }
}

impl<T> Completion<T> for Rc<JoinCell<T>> {
    #[inline(always)]
    fn is_aborted(&self) -> bool {
        self.is_aborted.get()
    }

    #[inline]
    fn complete(self, result: Result<T, Dropped>) {
        self.result.set(Some(result));
        if let Some(joiner) = self.joiner.take() {
            joiner.wake();
        }
    }
}

/// A task that has been [spawned](crate::task::spawn). Await the handle for the task's result, or
/// drop it to let the task run on by itself.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let endless = task::spawn(std::future::pending::<()>())?;
/// endless.abort();
/// assert_eq!(endless.await, Err(Dropped::Aborted));
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
pub struct JoinHandle<T> {
    cell: Rc<JoinCell<T>>,
    task: Waker,
}

impl<T> JoinHandle<T> {
    #[inline]
    pub(crate) fn new(cell: Rc<JoinCell<T>>, task: Waker) -> Self {
        Self { cell, task }
    }

    /// Has the task dropped where it waits, unless it has finished. This works in a callback too.
    pub fn abort(&self) {
        if !self.is_finished() {
            self.cell.is_aborted.set(true);
            self.task.wake_by_ref();
        }
    }

    /// Whether the task has ended, in whatever way.
    pub fn is_finished(&self) -> bool {
        Rc::strong_count(&self.cell) == 1
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, Dropped>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let Some(result) = self.cell.result.take() else {
            self.cell.joiner.set(Some(cx.waker().clone()));
            return Poll::Pending;
        };
        Poll::Ready(result)
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("is_finished", &self.is_finished())
            .finish()
    }
}
