//! Waiting for a time, for idle time or for the shutdown.

use super::wait::{Sleep, Wait};
use crate::worker::scope;
use coreloop_loop::{Time, When};
use pin_project_lite::pin_project;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

/// Waits until `when`, never less. A `Duration` counts from the first poll.
///
/// This is one of the worker's timers, so it follows a test server's clock.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let start = task::worker(|worker| worker.now());
/// task::sleep(Duration::from_secs(60)).await;
/// assert_eq!(task::worker(|worker| worker.now()) - start, Duration::from_secs(60));
/// # Ok(()) });
/// ```
#[inline]
pub fn sleep(when: impl Into<When>) -> impl Future<Output = ()> + Send + Unpin + 'static {
    Sleep::new(when.into())
}

/// Waits for a turn in which the worker has nothing else to do.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let other = task::spawn(task::yield_now())?;
/// task::idle().await;
/// assert!(other.is_finished());
/// # Ok(()) });
/// # Result::<()>::Ok(())
/// ```
pub fn idle() -> impl Future<Output = ()> + Send + Unpin + 'static {
    Wait::ForIdle
}

/// Waits until the worker has begun to shut down. A task that waits for anything but its connection's
/// input should also wait for this, so that it doesn't hold the shutdown up.
///
/// ```
/// # use doctest::*;
/// async fn hold(conn: AsyncConn) -> Result {
///     task::draining().await;
///     Ok(conn.write("goodbye\n"))
/// }
///
/// # let server = serve_async(hold);
/// let client = server.connect();
/// server.shutdown();
/// assert_eq!(client.read_text(), "goodbye\n");
/// ```
pub fn draining() -> impl Future<Output = ()> + Send + Unpin + 'static {
    Wait::ForDrain
}

/// Gives `future` until `when`, and then drops it. A `Duration` counts from when `future` first has to
/// wait, so a future that is ready at once costs no timer.
///
/// ```
/// # use doctest::*;
/// async fn ask_until_answered(mut conn: AsyncConn) -> Result {
///     loop {
///         conn.write("name?\n");
///         if let Ok(name) = task::timeout(Duration::from_secs(10), conn.line(80)).await {
///             return Ok(conn.write(name?));
///         }
///     }
/// }
///
/// # let server = serve_async(ask_until_answered);
/// let client = server.connect();
/// server.advance(Duration::from_secs(15));
/// client.send("ann\n");
/// assert_eq!(client.read_text(), "name?\nname?\nann");
/// # Result::<()>::Ok(())
/// ```
#[inline]
pub fn timeout<F: IntoFuture>(
    when: impl Into<When>,
    future: F,
) -> impl Future<Output = Result<F::Output, TimedOut>> {
    Timeout {
        future: future.into_future(),
        timer: Sleep::new(when.into()),
    }
}

pin_project! {
    struct Timeout<F> {
        #[pin]
        future: F,
        timer: Sleep,
    }
}

impl<F: Future> Future for Timeout<F> {
    type Output = Result<F::Output, TimedOut>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(cx) {
            Poll::Ready(value) => Poll::Ready(Ok(value)),
            Poll::Pending => Pin::new(this.timer).poll(cx).map(|()| Err(TimedOut)),
        }
    }
}

/// The time of a [`timeout`] is up.
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let result = task::timeout(Duration::from_secs(1), std::future::pending::<()>()).await;
/// assert_eq!(result, Err(task::TimedOut));
/// # Ok(()) });
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out")]
pub struct TimedOut;

impl From<TimedOut> for io::Error {
    fn from(error: TimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, error)
    }
}

/// Ticks once in each `period`, without drifting. The first tick is one period after it is first awaited.
///
/// ```
/// # use doctest::*;
/// async fn count(mut conn: AsyncConn) -> Result {
///     let mut minutes = task::interval(Duration::from_secs(60));
///     loop {
///         minutes.tick().await;
///         conn.send("tick\n").await?;
///     }
/// }
///
/// # let server = serve_async(count);
/// let client = server.connect();
/// server.advance(Duration::from_secs(150));
/// assert_eq!(client.read_text(), "tick\ntick\n");
/// ```
pub fn interval(period: Duration) -> Ticker {
    Ticker { period, next: None }
}

/// The ticks of an [`interval`].
///
/// ```
/// # use doctest::*;
/// # run_task(async {
/// let (start, mut ticker) = (task::worker(|worker| worker.now()), task::interval(Duration::from_secs(10)));
/// ticker.tick().await;
/// task::sleep(Duration::from_secs(3)).await; // The next tick is not delayed by this.
/// ticker.tick().await;
/// assert_eq!(task::worker(|worker| worker.now()) - start, Duration::from_secs(20));
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct Ticker {
    period: Duration,
    next: Option<Time>,
}

impl Ticker {
    /// Waits for the next tick. Ticks that have been missed count as one. Cancelling this loses none.
    pub async fn tick(&mut self) {
        let now = || scope::with(|scope| scope.w.lp.clock().now());
        let due = *self.next.get_or_insert_with(|| now() + self.period);
        sleep(due).await;
        let late = now() - due;
        let into_period = late.as_nanos().checked_rem(self.period.as_nanos());
        self.next = Some(
            due + (late - Duration::from_nanos(into_period.unwrap_or(0) as u64)) + self.period,
        );
    }
}
