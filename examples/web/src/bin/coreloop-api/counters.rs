//! Each worker's connection to Redis. It lives in a service without a listener, which hears of reloads.

use coreloop::{Config, Conn, Input, Result, Service, Worker, task};
use redis::AsyncCommands;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct App {
    /// A URL such as `redis://127.0.0.1:6379`.
    redis: Option<String>,
}

impl App {
    pub(crate) fn check(&self) -> Result {
        Counters::new(self).map(drop)
    }
}

pub(crate) struct Counters {
    app: App,
    redis: Option<Arc<Redis>>,
}

struct Redis {
    client: redis::Client,
    /// Made by the first request, so that the server starts while Redis is down.
    connection: OnceCell<ConnectionManager>,
}

impl Counters {
    pub(crate) fn new(app: &App) -> Result<Self> {
        let client = app.redis.as_deref().map(redis::Client::open).transpose();
        let client = client.map_err(|error| format!("app.redis is not a URL of Redis: {error}"))?;
        let connection = OnceCell::new();
        Ok(Self {
            app: app.clone(),
            redis: client.map(|client| Redis { client, connection }.into()),
        })
    }
}

impl Service for Counters {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Err("this service has no listener".into())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result {
        Ok(())
    }

    fn on_reload(&mut self, _: &mut Worker<Self>, config: &Config) -> Result {
        let app = config.app()?;
        if app != self.app {
            *self = Self::new(&app)?;
        }
        Ok(())
    }
}

pub(crate) async fn increment(key: &str) -> Result<i64> {
    let redis = task::with_service(|counters: &mut Counters, _| counters.redis.clone())?;
    let redis = redis.ok_or("the settings have no app.redis")?;
    // While Redis is down, a request fails at once, and the next one connects again.
    let options = || {
        ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_connection_timeout(TIMEOUT)
    };
    let connect = || ConnectionManager::new_with_config(redis.client.clone(), options());
    let ask = async {
        let mut connection = redis.connection.get_or_try_init(connect).await?.clone();
        match connection.incr(key, 1).await {
            // The manager reports its last attempt to connect, however long ago. Nothing was sent.
            Err(error) if error.is_connection_refusal() => connection.incr(key, 1).await,
            other => other,
        }
    };
    Ok(task::timeout(TIMEOUT, ask).await??)
}
