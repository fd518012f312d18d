//! Echo on tokio: a current-thread runtime, and a task per connection.

use std::io;
use std::pin::pin;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, sleep_until};

use super::{ANY_PORT, BACKLOG, IDLE_TIMEOUT, READ_SIZE};

pub fn serve() -> Result<()> {
    serve_with(|_| ())
}

/// Tells `on_request` the size of each request.
#[tokio::main(flavor = "current_thread")]
pub async fn serve_with(on_request: impl Fn(usize) + Copy + Send + 'static) -> Result<()> {
    let listener = listen()?;
    eprintln!("listen={}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(echo(stream, on_request));
    }
}

/// Accepted sockets inherit `TCP_NODELAY`, which saves a system call per connection.
fn listen() -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(ANY_PORT.parse()?)?;
    Ok(socket.listen(BACKLOG)?)
}

/// A request only moves the deadline, and the timer catches up when it fires. Wrapping each read
/// in `timeout` would set and cancel a timer per request.
async fn echo(mut stream: TcpStream, on_request: impl Fn(usize)) -> io::Result<()> {
    // Not zeroed, so that only the pages in use become resident.
    let mut buffer = Vec::with_capacity(READ_SIZE);
    let mut deadline = Instant::now() + IDLE_TIMEOUT;
    let mut timer = pin!(sleep_until(deadline));
    loop {
        tokio::select! {
            biased;
            size = stream.read_buf(&mut buffer) => {
                if size? == 0 {
                    return Ok(());
                }
                on_request(buffer.len());
                stream.write_all(&buffer).await?;
                buffer.clear();
                deadline = Instant::now() + IDLE_TIMEOUT;
            }
            () = &mut timer => {
                if deadline <= Instant::now() {
                    return Ok(());
                }
                timer.as_mut().reset(deadline);
            }
        }
    }
}
