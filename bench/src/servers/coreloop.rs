//! Echo on coreloop, as a user runs it. The mask of one core makes for one worker.

use coreloop::config::Dispatch;
use coreloop::{Config, Conn, Input, Result, Server, Service};

use super::{ANY_PORT, IDLE_TIMEOUT};

pub fn serve() -> anyhow::Result<()> {
    serve_with(Config::default())
}

pub fn serve_with_reuseport() -> anyhow::Result<()> {
    let mut config = Config::default();
    config.dispatch = Dispatch::Reuseport;
    serve_with(config)
}

fn serve_with(mut config: Config) -> anyhow::Result<()> {
    config.listen[0].address = ANY_PORT.into();
    config.timeouts.idle = Some(IDLE_TIMEOUT);
    Ok(Server::new(config).run(|_worker| Ok(Echo))?)
}

struct Echo;

impl Service for Echo {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        conn.write(input.take_all());
        Ok(())
    }
}
