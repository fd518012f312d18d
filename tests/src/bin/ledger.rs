//! Serves [`Ledger`], which an upgrade keeps.

use coreloop::{Config, Result, Server};
use coreloop_tests::ledger::{Ledger, trap};

fn main() -> Result {
    trap("main")?;
    Ok(Server::new(Config::from_args()?).run(Ledger::new)?)
}
