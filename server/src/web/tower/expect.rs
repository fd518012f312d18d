//! `100 Continue` for a handler that responds before it reads, as one that streams the body back does.
//!
//! hyper sends that interim response when the request's body is first polled, but only if the final response
//! has not begun. Without it, the client and the handler would wait for each other.

use crate::sys::Mutex;
use crate::task;
use http::header::EXPECT;
use http::{Request, Version};
use http_body::Body;
use hyper::body::Incoming;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Waker};

/// A body that its client sends only when it is asked to.
#[derive(Debug)]
pub(super) struct WithheldBody(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    body: Incoming,
    was_polled: bool,
}

/// Whether the client waits for `100 Continue`, by the same rule as hyper's.
#[inline]
pub(super) fn expects_continue<B>(request: &Request<B>) -> bool {
    let last = request.headers().get_all(EXPECT).iter().next_back();
    request.version() == Version::HTTP_11
        && last.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
}

impl WithheldBody {
    pub(super) fn new(body: Incoming) -> Self {
        let was_polled = false;
        Self(Arc::new(Mutex::new(State { body, was_polled })))
    }

    pub(super) fn inspect<R>(&self, f: impl FnOnce(&Incoming) -> R) -> R {
        f(&self.0.lock().body)
    }

    pub(super) fn poll<R>(&self, f: impl FnOnce(&mut Incoming) -> R) -> R {
        let mut state = self.0.lock();
        state.was_polled = true;
        f(&mut state.body)
    }

    /// A future that has hyper ask the client for the body, unless the handler has dropped the body by then.
    pub(super) fn ask(&self) -> impl Future<Output = ()> + use<> {
        let state = Arc::downgrade(&self.0);
        async move {
            if poll_once(&state).is_some() {
                task::yield_now().await; // hyper turns to the body before it polls for the response again.
            }
        }
    }
}

fn poll_once(state: &Weak<Mutex<State>>) -> Option<()> {
    let state = state.upgrade()?;
    let mut state = state.lock();
    if !state.was_polled {
        let polled = Pin::new(&mut state.body).poll_frame(&mut Context::from_waker(Waker::noop()));
        assert!(
            polled.is_pending(),
            "hyper reads such a body only after its first poll"
        );
    }
    Some(())
}
