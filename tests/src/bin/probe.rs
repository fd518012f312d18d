//! Serves [`Probe`]. The variable `PROBE` chooses what the program does around that.

use coreloop::{Config, LogLayer, Result, Server};
use coreloop_tests::{Probe, hold};
use signal_hook::consts::SIGPIPE;
use std::sync::Arc;
use std::{env, io};
use tracing_subscriber::prelude::*;

fn main() -> Result {
    let config = Config::from_args()?;
    let server = Server::new(config.clone());
    match env::var("PROBE").unwrap_or_default().as_str() {
        "serve" => {
            return Ok(server.serve(|stream, input| {
                if let Some(line) = input.line(8)? {
                    writeln!(stream, "{} bytes", line.len());
                }
                Ok(())
            })?);
        }
        "held-in-main" => hold("hold"),
        "held-in-factory" => {
            return Ok(server.run(|_| {
                hold("hold");
                Ok(Probe::default())
            })?);
        }
        "failing-factory" => return Ok(server.run::<Probe>(|_| Err("no database".into()))?),
        "panicking-main" => {
            tracing_subscriber::registry()
                .with(LogLayer::new(&config.log)?)
                .try_init()?;
            let _running = server.start(|_| Ok(Probe::default()))?;
            io::stdin().read_line(&mut String::new())?;
            panic!("main panics");
        }
        "own-subscriber" => tracing_subscriber::registry()
            .with(LogLayer::new(&config.log)?)
            .with(tracing_subscriber::fmt::layer())
            .try_init()?,
        // Rust ignores SIGPIPE. This brings back its default action.
        "fatal-sigpipe" => {
            signal_hook::flag::register_conditional_default(SIGPIPE, Arc::new(true.into()))?;
        }
        _ => {}
    }
    Ok(server.run(|_| Ok(Probe::default()))?)
}
