//! The handler that the end-to-end tests of tasks drive, with and without tokio.

use crate::hold;
use coreloop::Result;
use coreloop::task::{self, AsyncConn};
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

/// Runs one command for each line. Most commands answer `done`.
pub async fn commands(mut conn: AsyncConn) -> Result {
    loop {
        let line = String::from_utf8(conn.line(1024).await?)?;
        let (command, argument) = line.split_once(' ').unwrap_or((&line, ""));
        let argument = argument.to_owned();
        match command {
            "echo" => {
                writeln!(conn, "{argument}");
                continue;
            }
            "hold" => hold(&argument),
            "sleep" => task::sleep(Duration::from_millis(argument.parse()?)).await,
            "idle" => task::idle().await,
            "panic" => panic!("asked for"),
            "wake-self" => drop(task::spawn_daemon(wake_self())?),
            "wake-each-other" => {
                let [(to_a, a), (to_b, b)] = [(); 2].map(|()| mpsc::unbounded_channel());
                to_a.send(())?;
                task::spawn_daemon(pass_on(a, to_b))?;
                task::spawn_daemon(pass_on(b, to_a))?;
            }
            "endless" => drop(task::spawn(endless())?),
            "tokio-sleep" => tokio::time::sleep(Duration::from_millis(argument.parse()?)).await,
            "tokio-hold" => tokio::spawn(async move { hold(&argument) }).await?,
            "tokio-panic" => drop(tokio::spawn(async { panic!("asked of tokio") }).await),
            "tokio-log" => drop(tokio::spawn(async {
                tokio::time::sleep(Duration::from_millis(50)).await;
                tracing::info!("from a task of tokio");
            })),
            "tokio-busy" => drop(tokio::spawn(async move {
                while std::path::Path::new(&argument).exists() {
                    tokio::task::yield_now().await;
                }
            })),
            "tokio-cores" => {
                let count = || rustix::thread::sched_getaffinity(None).map(|mask| mask.count());
                writeln!(
                    conn,
                    "{} {}",
                    count()?,
                    tokio::task::spawn_blocking(count).await??
                );
                continue;
            }
            "tokio-echo" => return tokio::spawn(echo_in_tokio(conn)).await?,
            _ => return Err(format!("no command {command:?}").into()),
        }
        conn.write("done\n");
    }
}

async fn wake_self() {
    poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

async fn pass_on(mut from: mpsc::UnboundedReceiver<()>, to: mpsc::UnboundedSender<()>) {
    while from.recv().await.is_some() && to.send(()).is_ok() {}
}

/// Never ends, and logs when it is dropped.
async fn endless() {
    struct LogDrop;

    impl Drop for LogDrop {
        fn drop(&mut self) {
            tracing::info!("the endless task is dropped");
        }
    }

    let _guard = LogDrop;
    std::future::pending().await
}

async fn echo_in_tokio(mut conn: AsyncConn) -> Result {
    task::sleep(Duration::from_millis(1)).await;
    let mut buffer = vec![0; 8192];
    while let len @ 1.. = conn.read(&mut buffer).await? {
        conn.write_all(&buffer[..len]).await?;
    }
    Ok(())
}
