//! A service that calls an async client. Each line goes to tokio, which asks the echo server at
//! `[app] backend` and answers through a `Reply`.

use coreloop::{Config, Conn, Input, Result, Server, Service};
use std::{io, sync::Arc, time::Duration};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::{net::TcpStream, runtime, time::timeout};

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
        let Some(line) = input.line(1024)? else {
            return Ok(());
        };
        let (reply, question, app) = (conn.defer(), line.to_vec(), self.app.clone());
        self.tokio.spawn(async move {
            match ask(&app.backend, &question).await {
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
        stream.read_to_string(&mut answer).await.map(|_| answer)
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
