//! An in-memory store that speaks Redis's protocol, with its keys spread over the workers.

mod command;
mod connection;
mod entry;
mod forward;
mod forward_budget;
mod garbage;
mod mget;
mod pubsub;
mod reply;
mod request;
mod store;
mod strings;
mod table;
#[cfg(test)]
mod tests;
mod upgrade;

use command::{Command, Data, Place};
use coreloop::{
    Config, Conn, ConnId, FrameTooLarge, Input, Result, Server, Service, Upgrade, Worker,
};
use reply::{Out, Protocol};
use request::Arg;
use smallvec::SmallVec;
use std::{iter, mem};

/// How many pipelined commands are parsed at once, so that their keys can be prefetched together.
const BATCH: usize = 16;

/// One worker's share of the keys.
struct Kv {
    store: store::Store,
    budget: forward_budget::ForwardBudget,
    /// The buffer for a reply. Empty between commands, and kept so that it needs no new allocation.
    out: Out,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Client {
    /// The answer to `CLIENT ID`, which stays even if an upgrade changes the connection's id.
    id: u64,
    #[serde(skip)]
    parser: request::Parser,
    /// How many bytes of input were forwarded and run, and have yet to be taken.
    done: usize,
    /// The client has queued for the budget of forwarding, and so goes before those who have not.
    #[serde(skip)]
    has_waited: bool,
    /// How many channels it subscribes to.
    channels: usize,
    name: Vec<u8>,
    protocol: Protocol,
}

impl Client {
    /// RESP2 cannot tell a message from a reply, so a subscriber may send only a few commands.
    fn is_restricted(&self) -> bool {
        self.channels > 0 && self.protocol == Protocol::Resp2
    }
}

impl Service for Kv {
    type Session = Client;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::ALL;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Client> {
        Ok(Client {
            id: conn.id().into(),
            ..Client::default()
        })
    }

    /// A client that was waiting for the old process's budget asks this one's.
    fn on_arrive(&mut self, conn: &mut Conn<Self>, _: &mut Client, _: ConnId) -> Result {
        conn.resume();
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, client: &mut Client, input: &mut Input) -> Result {
        input.take(mem::take(&mut client.done));
        let mut rest = input.clone();
        let request = rest.frame(&mut client.parser);
        let Some(args) =
            request.inspect_err(|why| write!(conn, "-ERR Protocol error: {why}\r\n"))?
        else {
            let max = input.max_frame();
            if input.peek().len() >= max {
                conn.write("-ERR Protocol error: too big request\r\n");
                return Err(FrameTooLarge { max }.into());
            }
            return Ok(());
        };
        let first = (args, input.peek().len() - rest.peek().len());
        let batch: SmallVec<[_; BATCH]> = iter::once(first)
            .chain(request::parse_ahead(rest.peek()))
            .take(BATCH)
            .collect();
        self.store
            .prefetch(batch.iter().filter_map(|(args, _)| Some(&args.get(1)?[..])));
        let mut out = mem::take(&mut self.out);
        for (args, len) in &batch {
            if let Err(command) = self.run_here(conn, client, args, &mut out) {
                let copied = command.most_copied(args);
                forward::start(self, conn, client, input.peek(), *len, copied);
                break;
            }
            input.take(*len);
            if conn.is_congested() {
                break;
            }
        }
        self.out = out;
        Ok(())
    }
}

impl Kv {
    /// Runs a command on this worker. One that needs another worker is not run, and is the error.
    fn run_here(
        &mut self,
        conn: &mut Conn<Self>,
        client: &mut Client,
        args: &[Arg],
        out: &mut Out,
    ) -> Result<(), Data> {
        out.protocol = client.protocol;
        match Command::find(args, client.is_restricted()) {
            Ok(None) => {}
            Ok(Some(Command::Connection(run))) => {
                run(self, conn, client, args, out).unwrap_or_else(|why| out.error(&why))
            }
            Ok(Some(Command::Data(command))) => match command.place(&conn.worker(), args) {
                Place::Here => command.run(self, &mut conn.worker(), args, out),
                _ => return Err(command),
            },
            Err(why) => out.error(&why),
        }
        out.move_to(conn);
        Ok(())
    }
}

fn make(worker: &mut Worker<Kv>) -> Result<Kv> {
    Ok(Kv {
        store: store::Store::new(worker),
        budget: Default::default(),
        out: Default::default(),
    })
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(make)?)
}
