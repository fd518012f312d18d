//! The task of an HTTP/2 connection. Each of its streams is a task too.

use super::dispatch::{App, Dispatch};
use super::feed::Feed;
use super::io::Io;
use super::traffic::Traffic;
use super::watch::{self, KEEP_ALIVE, Watch};
use crate::conn::{CloseReason, timeouts};
use crate::error::{Dropped, Result};
use crate::executor::{TaskInfo, TaskKind, Then};
use crate::worker::{scope, tasks};
use coreloop_loop::Time;
use hyper::server::conn::http2::Builder;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::mem;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

const MAX_STREAMS: u32 = 200;
/// The bytes of request bodies that a client may send ahead of its handlers: on one stream, and on all.
const WINDOWS: (u32, u32) = (512 << 10, 1 << 20);
/// A response's body is not polled while this much of it waits for the client.
const SEND_BUFFER: usize = 64 << 10;
/// A connection is closed if its client has reset this many streams before they could be served.
const MAX_EARLY_RESETS: usize = MAX_STREAMS as usize;
/// How long a client without a request has to answer GOAWAY.
const AFTER_GOAWAY: Duration = Duration::from_secs(1);

pub(super) async fn serve<S: App>(
    dispatch: Dispatch<S>,
    traffic: Rc<Traffic>,
    max_head: usize,
) -> Result {
    let io = Io::new(traffic.link.clone(), Feed::Everything, max_head);
    let mut hyper = pin!(
        Builder::new(SpawnStream::<S>(PhantomData))
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(max_head as u32)
            .initial_stream_window_size(WINDOWS.0)
            .initial_connection_window_size(WINDOWS.1)
            .max_send_buf_size(SEND_BUFFER)
            .max_pending_accept_reset_streams(MAX_EARLY_RESETS)
            .serve_connection(io, dispatch)
    );
    let (mut watch, mut has_said_goaway) = (Watch::new(traffic.clone()), false);
    let mut idle_clock = IdleClock::default();
    poll_fn(|cx| {
        watch.before_poll();
        if let Poll::Ready(result) = hyper.as_mut().poll(cx) {
            watch::judge(&traffic, result);
            return Poll::Ready(Ok(()));
        }
        let Ok(status) = watch.after_poll(cx) else {
            return Poll::Ready(Ok(()));
        };
        let is_overdue = idle_clock.advance(&traffic, cx);
        if (status.is_draining || is_overdue) && !mem::replace(&mut has_said_goaway, true) {
            hyper.as_mut().graceful_shutdown();
            cx.waker().wake_by_ref();
        }
        watch.keep_ticking(cx, false);
        Poll::Pending
    })
    .await
}

/// Times a connection that has no request. Its own timeouts cannot, because they are restarted by every
/// PING, and by every byte of a slow head.
#[derive(Default)]
struct IdleClock {
    /// When the connection was first seen idle, and how many requests it had had by then.
    since: Option<(Time, u64)>,
}

impl IdleClock {
    /// True once the client should be sent away. A little later, this closes the connection.
    fn advance(&mut self, traffic: &Traffic, cx: &mut Context) -> bool {
        if traffic.active.get() > 0 || traffic.unsent.get() > 0 {
            self.since = None;
            return false;
        }
        scope::with(|scope| {
            let (w, begun) = (&mut scope.w, traffic.begun.get());
            let (index, now) = (traffic.link.conn.id().index(), w.lp.now());
            let unchanged = self.since.filter(|&(_, before)| before == begun);
            let (since, _) = *self.since.insert(unchanged.unwrap_or((now, begun)));
            let goaway = since + timeouts::for_silence(&w.table[index], w.table.cx(), KEEP_ALIVE);
            match [goaway, goaway + AFTER_GOAWAY]
                .into_iter()
                .find(|&step| step > now)
            {
                Some(step) => _ = tasks::wake_by(w, cx.waker(), step),
                None => (w.table.mark_dirty(index).0).close_for(CloseReason::IdleTimeout),
            }
            goaway <= now
        })
    }
}

/// Gives each stream a task, which reports call by the name of the service `S`.
struct SpawnStream<S>(PhantomData<S>);

impl<S> Clone for SpawnStream<S> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<S: 'static, F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for SpawnStream<S> {
    fn execute(&self, stream: F) {
        // A stream that gets no task is dropped, which resets it.
        let _ = scope::with(|scope| {
            let info = TaskInfo::new(TaskKind::Plain, scope.task.service, scope.task.conn());
            let job = Then::<S, _, _>::new(stream, |_: Result<(), Dropped>| ());
            let slot = tasks::insert(&mut scope.w, job, info);
            slot.map(|slot| tasks::executor(scope.w.state).queue().push(slot))
        });
    }
}
