//! An echo server with a task for each client, which `.ci/packages` builds outside the checkout.

use coreloop::task::AsyncConn;
use coreloop::{Config, Result, Server};

async fn echo(mut conn: AsyncConn) -> Result {
    loop {
        let bytes = conn.chunk().await?;
        conn.write(bytes);
    }
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run_async(echo)?)
}
