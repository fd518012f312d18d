//! A mail sink: an SMTP server that stores every message in a Maildir, and relays nothing.

mod app;
mod command;
mod data;
mod dialogue;
mod envelope;
mod maildir;
#[cfg(test)]
mod tests;

use coreloop::{Config, Result, Server};

fn main() -> Result {
    let (config, _) = Config::from_args_checked(app::App::check)?;
    Ok(Server::new(config).run_async(dialogue::serve)?)
}
