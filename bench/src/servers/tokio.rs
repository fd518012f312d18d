//! Echo on tokio, with one thread and a task per connection: in its best form, and as its tutorial
//! is written.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use anyhow::Result;
use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, timeout};

pub use super::local_runtime::listen;
use super::{IDLE_TIMEOUT, READ_SIZE, local_runtime};

/// The best form.
pub fn serve() -> Result<()> {
    serve_with(|_| ())
}

/// The best form, which tells `on_request` the size of each request.
pub fn serve_with(on_request: impl Fn(usize) + Copy + 'static) -> Result<()> {
    let task = move |stream| share_buffer(stream, on_request);
    local_runtime::run(local_runtime::accept(task))
}

pub fn serve_as_tutorial() -> Result<()> {
    local_runtime::run(local_runtime::accept(own_buffer))
}

/// A buffer for each task, and `timeout` around each read.
async fn own_buffer(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    while timeout(IDLE_TIMEOUT, stream.read_buf(&mut buffer)).await?? > 0 {
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

/// One buffer for the thread, and a timer whose deadline each read only moves.
async fn share_buffer(mut stream: TcpStream, on_request: impl Fn(usize)) -> io::Result<()> {
    let mut timer = pin!(sleep(IDLE_TIMEOUT));
    loop {
        let echo = poll_fn(|cx| poll_echo(&mut stream, cx, &on_request));
        let Some(unsent) = in_time(echo, timer.as_mut()).await.transpose()?.flatten() else {
            return Ok(());
        };
        stream.write_all(&unsent).await?;
    }
}

/// Gives what the socket has not taken of the reply, or `None` at the end of the input.
///
/// This waits as `readable()` does. But `try_read` clears readiness only when a further `recv` fails,
/// and `poll_read` does so after a short read, which saves a system call per request.
fn poll_echo(
    stream: &mut TcpStream,
    cx: &mut Context,
    on_request: impl Fn(usize),
) -> Poll<io::Result<Option<Vec<u8>>>> {
    thread_local! {
        static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE]);
    }
    BUFFER.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(&mut *stream).poll_read(cx, &mut buffer))?;
        let request = buffer.filled();
        if request.is_empty() {
            return Poll::Ready(Ok(None));
        }
        on_request(request.len());
        let sent = match stream.try_write(request) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        Poll::Ready(Ok(Some(request[sent..].to_vec())))
    })
}

/// [`spawn_each`] on a runtime of one thread.
#[tokio::main(flavor = "current_thread")]
pub async fn accept<F>(task: impl Fn(TcpStream) -> F) -> Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    spawn_each(task).await
}

/// Spawns a task for each connection.
pub async fn spawn_each<F>(task: impl Fn(TcpStream) -> F) -> Result<()>
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = listen()?;
    eprintln!("listen={}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(task(stream));
    }
}

/// For a stream that cannot share a buffer, such as one of TLS.
pub async fn echo(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    on_request: impl Fn(usize),
) -> io::Result<()> {
    // Not zeroed, so that only the pages in use become resident.
    let mut buffer = Vec::with_capacity(READ_SIZE);
    let mut timer = pin!(sleep(IDLE_TIMEOUT));
    while read_in_time(&mut stream, &mut buffer, timer.as_mut()).await? {
        on_request(buffer.len());
        stream.write_all(&buffer).await?;
        stream.flush().await?;
        buffer.clear();
    }
    Ok(())
}

/// Says whether input came before its end and before the idle timeout.
pub async fn read_in_time(
    stream: &mut (impl AsyncRead + Unpin),
    buffer: &mut impl BufMut,
    timer: Pin<&mut Sleep>,
) -> io::Result<bool> {
    let size = in_time(stream.read_buf(buffer), timer).await;
    Ok(size.transpose()?.is_some_and(|size| size > 0))
}

/// The result of `read`, unless the idle timeout comes first.
///
/// A request only moves the deadline, and the timer catches up when it fires. Wrapping each read
/// in `timeout` would set and cancel a timer per request.
pub async fn in_time<T>(read: impl Future<Output = T>, mut timer: Pin<&mut Sleep>) -> Option<T> {
    let mut read = pin!(read);
    let deadline = Instant::now() + IDLE_TIMEOUT;
    loop {
        tokio::select! {
            biased;
            result = &mut read => return Some(result),
            () = &mut timer => {
                if deadline <= Instant::now() {
                    return None;
                }
                timer.as_mut().reset(deadline);
            }
        }
    }
}
