//! Sends back whatever it receives, over TCP, TLS, Unix sockets or UDP, as the settings say.

use coreloop::{Config, Conn, Input, Rebalance, Result, Server, Service, UdpPeer, Worker};

struct Echo;

impl Service for Echo {
    type Session = ();
    type Event = ();
    const REBALANCE: Rebalance<Self> = Rebalance::ON;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        conn.write(input.take_all());
        Ok(())
    }

    fn on_datagram(&mut self, worker: &mut Worker<Self>, from: UdpPeer, bytes: &[u8]) -> Result {
        Ok(worker.send_to(&from, bytes)?)
    }
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(|_worker| Ok(Echo))?)
}
