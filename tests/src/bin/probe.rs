//! Serves [`Probe`]. The variable `PROBE` chooses what the program does around that.

use coreloop::{Config, Conn, Input, LogLayer, Result, Server, Service};
use coreloop_tests::{Probe, async_probe, hold};
use signal_hook::consts::SIGPIPE;
use std::sync::Arc;
use std::{env, io, panic, thread};
use tracing_subscriber::prelude::*;

/// Logs each line of input under several targets and levels, with `tracing` and with `log`.
struct Libraries;

impl Service for Libraries {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(line) = input.line(80)? else {
            return Ok(());
        };
        let text = str::from_utf8(line)?;
        tracing::debug!(target: "db", "{text}");
        tracing::info!(target: "db::pool", "{text}");
        log::debug!(target: "cache", "{text}");
        log::info!(target: "cache::disk", "{text}");
        writeln!(conn, "{}", log::max_level());
        Ok(())
    }
}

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
        "tasks" => return Ok(server.run_async(async_probe::commands)?),
        "tokio" => return Ok(server.with_tokio().run_async(async_probe::commands)?),
        "held-in-main" => hold("hold"),
        "starts-a-child" => {
            let mut child = std::process::Command::new("/bin/sh");
            child.args(["-c", "env; ls /proc/self/fd"]).status()?;
        }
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
        "logs-early" => {
            tracing::info!(target: "setup", "before run");
            tracing::debug!(target: "setup", "below the level");
            hold("hold");
        }
        "logs-and-gives-up" => {
            tracing::error!(target: "setup", "before run");
            return Err("no database".into());
        }
        "subscribes-late" => {
            tracing::info!("before the subscriber");
            tracing_subscriber::fmt().init();
            tracing::info_span!("setup").in_scope(|| tracing::info!("after the subscriber"));
        }
        "subscribes-on-a-thread" => {
            tracing::info!("before the subscriber");
            thread::scope(|scope| _ = scope.spawn(|| tracing_subscriber::fmt().init()));
            tracing::info_span!("setup").in_scope(|| tracing::info!("after the subscriber"));
        }
        "installs-log" => {
            coreloop::install_log(&config.log)?;
            thread::scope(|scope| _ = scope.spawn(|| log::info!(target: "setup", "before run")));
        }
        "starts" => {
            let _running = server.start(|_| Ok(Probe::default()))?;
            tracing::info!("after start");
            return Ok(());
        }
        "libraries" => return Ok(server.run(|_| Ok(Libraries))?),
        "own-subscriber-and-libraries" => {
            let subscriber = tracing_subscriber::registry().with(LogLayer::new(&config.log)?);
            tracing::subscriber::set_global_default(subscriber)?;
            return Ok(server.run(|_| Ok(Libraries))?);
        }
        "outlives-run" => {
            server.run(|_| Ok(Probe::default()))?;
            println!("run has returned");
            io::stdin().read_line(&mut String::new())?;
            return Ok(());
        }
        "catches-panics" => {
            return Ok(server.run(|_| {
                (0..5).for_each(|_| _ = panic::catch_unwind(|| panic!("caught by the service")));
                Ok(Probe::default())
            })?);
        }
        // Rust ignores SIGPIPE. This brings back its default action.
        "fatal-sigpipe" => {
            signal_hook::flag::register_conditional_default(SIGPIPE, Arc::new(true.into()))?;
        }
        _ => {}
    }
    Ok(server.run(|_| Ok(Probe::default()))?)
}
