//! Calls the backend at `[app] backend` for each line, through a library that is written for tokio.
//!
//! A task serves each client, until the line `callbacks` hands the client to a service. An answer is
//! the name of the thread that made it, and then the backend's value or `error`.

use coreloop::task::AsyncService;
use coreloop::{Config, Conn, Input, Result, Server, Service, Worker};
use redis::AsyncCommands;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use std::sync::Arc;
use std::thread;
use tokio::sync::Mutex;
use tokio_postgres::NoTls;

#[derive(serde::Deserialize)]
struct App {
    /// A URL for Redis or HTTP, or else PostgreSQL's connection string.
    backend: String,
}

#[derive(Clone)]
enum Backend {
    Redis(ConnectionManager),
    Postgres(String, Arc<Mutex<tokio_postgres::Client>>),
    Http(String, reqwest::Client),
}

impl Backend {
    fn new<S: Service>(worker: &mut Worker<S>) -> Result<Self> {
        let App { backend } = worker.config().app()?;
        if backend.starts_with("redis:") {
            let options = ConnectionManagerConfig::new().set_number_of_retries(0);
            let client = redis::Client::open(backend)?;
            Ok(Self::Redis(worker.block_on(
                client.get_connection_manager_with_config(options),
            )??))
        } else if backend.starts_with("http:") {
            Ok(Self::Http(
                backend,
                reqwest::Client::builder().no_proxy().build()?,
            ))
        } else {
            let client = worker.block_on(connect_to_postgres(&backend))??;
            Ok(Self::Postgres(backend, Arc::new(Mutex::new(client))))
        }
    }

    /// Passes `text` through the backend. For HTTP, this fetches the file of that name.
    async fn call(&self, text: &str) -> Result<String> {
        match self {
            Self::Redis(redis) => {
                let mut redis = redis.clone();
                let () = redis.set("key", text).await?;
                Ok(redis.get("key").await?)
            }
            Self::Postgres(address, client) => {
                let mut client = client.lock().await;
                if client.is_closed() {
                    *client = connect_to_postgres(address).await?;
                }
                Ok(client.query_one("SELECT $1::text", &[&text]).await?.get(0))
            }
            Self::Http(url, client) => {
                let response = client.get(format!("{url}/{text}")).send().await?;
                Ok(response.error_for_status()?.text().await?)
            }
        }
    }

    async fn answer(&self, text: &str) -> String {
        let value = self.call(text).await.unwrap_or_else(|_| "error".into());
        format!("{} {value}\n", thread::current().name().unwrap_or("?"))
    }
}

async fn connect_to_postgres(address: &str) -> Result<tokio_postgres::Client> {
    let (client, connection) = tokio_postgres::connect(address, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

impl Service for Backend {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(line) = input.line(80)? else {
            return Ok(());
        };
        let (text, backend, reply) = (str::from_utf8(line)?.to_owned(), self.clone(), conn.defer());
        tokio::spawn(async move { reply.send(backend.answer(&text).await) });
        Ok(())
    }
}

fn main() -> Result {
    let (config, _) = Config::from_args_with::<App>()?;
    let server = Server::new(config).with_tokio().service(Backend::new);
    Ok(server.run(|worker| {
        let backend = Backend::new(worker)?;
        Ok(AsyncService::new(async move |mut conn| {
            loop {
                match String::from_utf8(conn.line(80).await?)?.as_str() {
                    "callbacks" => return conn.hand_to::<Backend>(()),
                    text => conn.write(backend.answer(text).await),
                }
            }
        }))
    })?)
}
