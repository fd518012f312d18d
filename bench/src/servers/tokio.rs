//! Echo on tokio: a current-thread runtime, and a task per connection.

use std::io;
use std::pin::{Pin, pin};

use anyhow::Result;
use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, Sleep, sleep};

use super::{ANY_PORT, BACKLOG, IDLE_TIMEOUT, READ_SIZE};

pub fn serve() -> Result<()> {
    serve_with(|_| ())
}

/// Tells `on_request` the size of each request.
pub fn serve_with(on_request: impl Fn(usize) + Copy + Send + 'static) -> Result<()> {
    accept(|stream| echo(stream, on_request))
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

/// Accepted sockets inherit `TCP_NODELAY`, which saves a system call per connection.
pub fn listen() -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(ANY_PORT.parse()?)?;
    Ok(socket.listen(BACKLOG)?)
}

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
