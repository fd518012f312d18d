//! A task's future, together with what is done with its result.

use crate::error::Dropped;
use pin_project_lite::pin_project;
use std::any::type_name;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

/// A task's future, without its type.
pub(crate) trait Job {
    /// Gives the name by which reports call the task.
    fn name(&self) -> fn() -> &'static str;
    /// True once the job is over.
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> bool;
    /// Reports that there will be no result, unless the job is over.
    fn give_up(self: Pin<&mut Self>, why: Dropped);
}

/// Takes a task's result.
pub(crate) trait Completion<T> {
    /// Whether the task is to end without another poll.
    #[inline(always)]
    fn is_aborted(&self) -> bool {
        false
    }

    fn complete(self, result: Result<T, Dropped>);
}

impl<T, F: FnOnce(Result<T, Dropped>)> Completion<T> for F {
    fn complete(self, result: Result<T, Dropped>) {
        self(result);
    }
}

pin_project! {
    /// An `async` block around the future would do the same, but would hold the future twice.
    /// The task goes by the name of the type `N`.
    pub(crate) struct Then<N, F, C> {
        #[pin]
        future: F,
        completion: Option<C>,
        name: PhantomData<fn() -> N>,
    }
}

impl<N, F: Future, C: Completion<F::Output>> Then<N, F, C> {
    #[inline(always)]
    pub(crate) fn new(future: F, completion: C) -> Self {
        let completion = Some(completion);
        Self {
            future,
            completion,
            name: PhantomData,
        }
    }

    #[inline(always)]
    fn complete(self: Pin<&mut Self>, result: Result<F::Output, Dropped>) {
        if let Some(completion) = self.project().completion.take() {
            completion.complete(result);
        }
    }
}

impl<N, F: Future, C: Completion<F::Output>> Job for Then<N, F, C> {
    fn name(&self) -> fn() -> &'static str {
        type_name::<N>
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> bool {
        if self.completion.as_ref().is_none_or(C::is_aborted) {
            self.complete(Err(Dropped::Aborted));
        } else if let Poll::Ready(value) = self.as_mut().project().future.poll(cx) {
            self.complete(Ok(value));
        } else {
            return false;
        }
        true
    }

    fn give_up(self: Pin<&mut Self>, why: Dropped) {
        self.complete(Err(why));
    }
}
