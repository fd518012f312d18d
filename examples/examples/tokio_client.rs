//! Counts how often each line has been sent, in the Redis at `[app] redis`. The `redis` crate is
//! written for tokio, and runs here on the workers' own threads.

use coreloop::{Config, Result, Server, task::AsyncService};
use redis::{AsyncCommands, aio::ConnectionManagerConfig};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(serde::Deserialize)]
struct App {
    /// Such as `redis://127.0.0.1:6379`.
    redis: String,
}

fn main() -> Result {
    let (config, app) = Config::from_args_with::<App>()?;
    let client = redis::Client::open(app.redis)?;
    Ok(Server::new(config).with_tokio().run(move |worker| {
        // Each worker has one connection, which its clients share and which reconnects by itself.
        let options = ConnectionManagerConfig::new()
            .set_connection_timeout(TIMEOUT)
            .set_response_timeout(TIMEOUT)
            .set_max_delay(1000); // Milliseconds between attempts to connect.
        let redis = worker.block_on(client.get_connection_manager_with_config(options))??;
        Ok(AsyncService::new(async move |mut conn| {
            let mut redis = redis.clone();
            loop {
                let key = conn.line(1024).await?;
                match redis.incr::<_, _, i64>(key, 1).await {
                    Ok(count) => writeln!(conn, "{count}"),
                    Err(error) => writeln!(conn, "error: {error}"),
                }
            }
        }))
    })?)
}
