//! An echo server with callbacks, which `.ci/packages` builds outside the checkout.

use coreloop::{Config, Conn, Input, Result, Server, Service};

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

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(|_worker| Ok(Echo))?)
}
