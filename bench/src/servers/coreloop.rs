//! Echo on coreloop, as a user runs it. The mask of one core makes for one worker.

use coreloop::config::Dispatch;
use coreloop::{Config, Conn, Input, Result, Server, Service};

use super::{ANY_PORT, IDLE_TIMEOUT};

pub fn serve() -> anyhow::Result<()> {
    serve_with(Config::default(), |_| ())
}

pub fn serve_with_reuseport() -> anyhow::Result<()> {
    let mut config = Config::default();
    config.dispatch = Dispatch::Reuseport;
    serve_with(config, |_| ())
}

/// Tells `on_request` the size of each request.
pub fn serve_with(
    mut config: Config,
    on_request: impl Fn(usize) + Copy + Send + Sync + 'static,
) -> anyhow::Result<()> {
    config.listen[0].address = ANY_PORT.into();
    config.timeouts.idle = Some(IDLE_TIMEOUT);
    Ok(Server::new(config).run(move |_worker| Ok(Echo(on_request)))?)
}

struct Echo<F>(F);

impl<F: Fn(usize) + 'static> Service for Echo<F> {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let request = input.take_all();
        self.0(request.len());
        conn.write(request);
        Ok(())
    }
}
