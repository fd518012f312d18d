//! Sends back whatever it receives, over TCP, TLS, Unix sockets or UDP, as the settings say.

use coreloop::{Config, Conn, Input, Rebalance, Result, Server, Service, UdpPeer, Upgrade, Worker};

struct Echo;

impl Service for Echo {
    type Session = ();
    type Event = ();
    const REBALANCE: Rebalance<Self> = Rebalance::ON;
    const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;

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

#[cfg(test)]
mod tests {
    use super::*;
    use coreloop::testing::{Status, TestServer};
    use std::time::Duration;

    #[test]
    fn all_comes_back_before_the_end() -> Result {
        for seed in 0..100 {
            let server = TestServer::with_seed(seed, Config::default(), |_| Ok(Echo))?;
            let client = server.connect();
            client.send("hello, world");
            client.shutdown_write();
            assert_eq!(client.read_text(), "hello, world");
            assert_eq!(client.status(), Status::Closed);
        }
        Ok(())
    }

    #[test]
    fn a_silent_client_is_closed_after_an_hour() -> Result {
        let server = TestServer::new("timeouts.idle = '1h'".parse()?, |_| Ok(Echo))?;
        let client = server.connect();
        server.advance(Duration::from_secs(3599));
        assert_eq!(client.status(), Status::Open);
        server.advance(Duration::from_secs(1));
        assert_eq!(client.status(), Status::Closed);
        Ok(())
    }
}
