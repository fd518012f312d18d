//! Echo on coreloop, as a user runs it. The mask of one core makes for one worker.

use coreloop::config::{Dispatch, Listen};
use coreloop::{Config, Conn, Input, Rebalance, Result, Server, Service, UdpPeer, Worker};

use super::{ANY_PORT, IDLE_TIMEOUT};

pub fn serve() -> anyhow::Result<()> {
    serve_with(Config::default(), |_| ())
}

pub fn serve_with_reuseport() -> anyhow::Result<()> {
    let mut config = Config::default();
    config.dispatch = Dispatch::Reuseport;
    serve_with(config, |_| ())
}

pub fn serve_with_admin() -> anyhow::Result<()> {
    let mut config = Config::default();
    config.admin.address = Some(ANY_PORT.into());
    serve_with(config, |_| ())
}

/// The load goes to the second of three services, which are all of different types.
pub fn serve_among_services() -> anyhow::Result<()> {
    let server = server(Config::default(), Listen::new("main", ANY_PORT))
        .service(|_worker| Ok(Echo::<_, false>(|_| ())))
        .on("main", |_worker| Ok(Echo::<_, false>(|_| ())))
        .service(|_worker| Ok(Echo::<_, false>(|_| ())));
    Ok(server.run_services()?)
}

/// Tells `on_request` the size of each request.
pub fn serve_with(
    config: Config,
    on_request: impl Fn(usize) + Copy + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let server = server(config, Listen::new("main", ANY_PORT));
    Ok(server.run(move |_worker| Ok(Echo::<_, false>(on_request)))?)
}

pub fn serve_on(listen: Listen) -> anyhow::Result<()> {
    Ok(server(Config::default(), listen).run(|_worker| Ok(Echo::<_, false>(|_| ())))?)
}

/// With the idle timeout that every contender has.
pub fn server(mut config: Config, listen: Listen) -> Server {
    config.listen = vec![listen];
    config.timeouts.idle = Some(IDLE_TIMEOUT);
    Server::new(config)
}

pub struct Echo<F, const REBALANCES: bool>(pub F);

impl<F: Fn(usize) + 'static, const REBALANCES: bool> Service for Echo<F, REBALANCES> {
    type Session = ();
    type Event = ();
    const REBALANCE: Rebalance<Self> = match REBALANCES {
        true => Rebalance::ON,
        false => Rebalance::OFF,
    };

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let request = input.take_all();
        self.0(request.len());
        conn.write(request);
        Ok(())
    }

    fn on_datagram(&mut self, worker: &mut Worker<Self>, from: UdpPeer, bytes: &[u8]) -> Result {
        Ok(worker.send_to(&from, bytes)?)
    }
}
