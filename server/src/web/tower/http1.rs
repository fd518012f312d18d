//! The task of an HTTP/1 connection, from a whole head until the connection has been idle for a while.

use super::dispatch::{App, Dispatch};
use super::feed::Feed;
use super::io::Io;
use super::traffic::Traffic;
use super::watch::{self, KEEP_ALIVE, Watch};
use crate::conn::{Input, Stream};
use crate::error::Result;
use crate::executor::ConnFlags;
use crate::task::input;
use crate::worker::scope;
use bytes::Bytes;
use hyper::server::conn::http1::Builder;
use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

/// A client that has ended its input may have gone. Its request is given up once the response has made no
/// progress for this long.
const AFTER_HALF_CLOSE: Duration = Duration::from_secs(2);
/// The most that hyper holds of input, and of output apart from the piece of a body that it is writing.
const BUFFER: usize = 128 << 10;

enum End {
    /// hyper has finished with the connection.
    Done(hyper::Result<()>),
    /// The client has gone.
    Gone,
    Idle,
}

/// Returns the input that hyper has left, if the connection has become idle.
pub(super) async fn serve<S: App>(
    dispatch: Dispatch<S>,
    traffic: Rc<Traffic>,
    max_head: usize,
) -> Result<Option<Bytes>> {
    let io = Io::new(traffic.link.clone(), Feed::NEXT_HEAD, max_head);
    let mut hyper = Builder::new()
        .header_read_timeout(None)
        .max_header_size(max_head)
        .max_buf_size(BUFFER)
        .half_close(true) // Otherwise hyper reads ahead, to notice the end of the input.
        .serve_connection(io, dispatch)
        .with_upgrades();
    let (mut watch, mut idle_since) = (Watch::new(traffic.clone()), None);
    let end = poll_fn(|cx| {
        let is_tick = watch.before_poll();
        if let Poll::Ready(result) = Pin::new(&mut hyper).poll(cx) {
            return Poll::Ready(End::Done(result));
        }
        let is_active = traffic.active.get() > 0;
        if is_active {
            await_end_of_input(&traffic, cx);
        }
        let Ok(status) = watch.after_poll(cx) else {
            return Poll::Ready(End::Gone);
        };
        if is_tick {
            // The mark is the number of requests at the last tick, if nothing was under way then.
            let mark = is_idle(&traffic).then(|| traffic.begun.get());
            let has_stayed_idle = mark.is_some() && mem::replace(&mut idle_since, mark) == mark;
            // Input that is on offer belongs to a callback that is running, and shows activity anyway.
            if has_stayed_idle && scope::with(|scope| scope.offer.is_none()) {
                return Poll::Ready(End::Idle);
            } else if status.has_input_ended && watch.silent_for() >= AFTER_HALF_CLOSE {
                return Poll::Ready(End::Gone);
            }
        }
        watch.keep_ticking(cx, !is_active || !status.is_reading);
        Poll::Pending
    })
    .await;
    match end {
        End::Idle => {
            watch.finish(Some(KEEP_ALIVE));
            Ok(hyper.into_parts().map(|parts| parts.read_buf))
        }
        End::Done(Ok(())) if traffic.is_upgraded.get() => {
            watch.finish(None);
            leave_http(&traffic).map(|()| None)
        }
        End::Done(result) => {
            watch::judge(&traffic, result);
            Ok(None)
        }
        End::Gone => {
            let _ = traffic.link.conn.stream(|stream| stream.abort());
            Ok(None)
        }
    }
}

/// Whether hyper holds nothing but, after a chunked body, the start of the next head.
fn is_idle(traffic: &Traffic) -> bool {
    traffic.active.get() == 0
        && traffic.unsent.get() == 0
        && !traffic.link.is_write_pending.load()
        && traffic.uploads.borrow().is_empty()
}

/// Has the connection read while a handler works, until the next request begins or the input ends.
fn await_end_of_input(traffic: &Traffic, cx: &mut Context) {
    let conn = &traffic.link.conn;
    if scope::with(|scope| conn.waiters(scope).reader.is_none()) {
        let has_input = |_: &mut Stream, input: &mut Input| Ok(input.peek().first().map(drop));
        let _ = input::poll(conn, cx, has_input);
    }
}

/// After an upgrade the connection belongs to a service, or to whoever has awaited hyper's `OnUpgrade`.
fn leave_http(traffic: &Traffic) -> Result {
    scope::with(|scope| {
        let conn = &traffic.link.conn;
        conn.waiters(scope).flags -= ConnFlags::DELAYS_DRAIN;
        match (traffic.handover.take(), conn.locate(scope)) {
            (Some(handover), Ok(index)) => handover.run(&mut scope.w, index),
            _ => Ok(()),
        }
    })
}
