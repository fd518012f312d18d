//! tokio's fastest runtime for one thread, which is `LocalRuntime`.

use anyhow::Result;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::spawn_local;

use super::{ANY_PORT, BACKLOG};

/// Runs `main` as a spawned task, which is cheaper to wake than the future of `block_on`.
pub fn run<T: 'static>(main: impl Future<Output = Result<T>> + 'static) -> Result<T> {
    let runtime =
        (Builder::new_current_thread().enable_all()).build_local(LocalOptions::default())?;
    runtime.block_on(runtime.spawn_local(main))?
}

/// Spawns a task for each connection.
pub async fn accept<F: Future + 'static>(task: impl Fn(TcpStream) -> F) -> Result<()> {
    let listener = listen()?;
    eprintln!("listen={}", listener.local_addr()?);
    loop {
        spawn_local(task(listener.accept().await?.0));
    }
}

/// Accepted sockets inherit `TCP_NODELAY`, which saves a system call per connection.
pub fn listen() -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind(ANY_PORT.parse()?)?;
    Ok(socket.listen(BACKLOG)?)
}
