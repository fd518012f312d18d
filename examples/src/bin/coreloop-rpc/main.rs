//! Requests and replies of text, each behind a four-byte length. Replies come in order.

mod client;
mod server;
#[cfg(test)]
mod tests;

use clap::Parser;
use coreloop::codec::LengthPrefix;
use coreloop::config::Flags;
use coreloop::{Endpoint, Result, Server};

const FRAMES: LengthPrefix = LengthPrefix::new(4);

/// Answers "echo TEXT" at once, "sleep MILLISECONDS" on a timer, and "primes LIMIT" from the
/// blocking pool.
#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
    /// Be a client: send the requests to this server, and print its replies
    #[arg(long, value_name = "ADDRESS", requires = "requests")]
    call: Option<Endpoint>,
    /// What to send, such as "primes 1000000"
    #[arg(requires = "call")]
    requests: Vec<String>,
}

fn main() -> Result {
    let Arguments {
        flags,
        call,
        requests,
    } = Arguments::parse();
    let config = flags.load()?;
    match call {
        Some(server) => client::call(config, server, requests),
        None => Ok(Server::new(config).run(|_worker| Ok(server::Rpc))?),
    }
}
