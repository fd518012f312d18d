//! A service that calls an async client. Each line goes to tokio, which asks the echo server at
//! `[app] backend` and answers through a `Reply`.

use coreloop::{Config, Conn, Input, Result, Server, Service};
use std::{io, sync::Arc, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::{net::TcpStream, runtime, sync::Semaphore, time::timeout};

/// The longest question, and the longest answer.
const MAX_LINE: usize = 1024;
/// The most questions that are under way at once, however many clients there are.
const MAX_CALLS: usize = 4096;

static CALLS: Semaphore = Semaphore::const_new(MAX_CALLS);

#[derive(serde::Deserialize)]
struct App {
    backend: String,
}

#[derive(Clone)]
struct Gateway {
    tokio: runtime::Handle,
    app: Arc<App>,
}

impl Service for Gateway {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(line) = input.line(MAX_LINE)? else {
            return Ok(());
        };
        let Ok(permit) = CALLS.try_acquire() else {
            writeln!(conn, "error: {MAX_CALLS} calls are under way; try later");
            return Ok(());
        };
        let (reply, question, app) = (conn.defer(), line.to_vec(), self.app.clone());
        self.tokio.spawn(async move {
            let answer = ask(&app.backend, &question).await;
            drop(permit);
            match answer {
                Ok(answer) => reply.send(format!("{answer}\n")),
                Err(error) => reply.send(format!("error: {error}\n")),
            }
        });
        Ok(())
    }
}

/// This stands for any async client: of a database, of HTTP, of a queue.
async fn ask(backend: &str, question: &[u8]) -> io::Result<String> {
    let exchange = async {
        let (mut stream, mut answer) = (TcpStream::connect(backend).await?, String::new());
        stream.write_all(question).await?;
        stream.shutdown().await?;
        stream
            .take(MAX_LINE as u64 + 1)
            .read_to_string(&mut answer)
            .await?;
        match answer.len() {
            ..=MAX_LINE => Ok(answer),
            _ => Err(io::Error::other(format!(
                "the answer exceeds {MAX_LINE} bytes"
            ))),
        }
    };
    timeout(Duration::from_secs(10), exchange).await?
}

fn main() -> Result {
    let (config, app) = Config::from_args_with::<App>()?;
    // Started before the workers, its threads are not pinned.
    let runtime = runtime::Runtime::new()?;
    let gateway = Gateway {
        tokio: runtime.handle().clone(),
        app: app.into(),
    };
    Ok(Server::new(config).run(move |_worker| Ok(gateway.clone()))?)
}
