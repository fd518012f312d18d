//! An in-memory store that speaks Redis's protocol, with its keys spread over the workers.

mod command;
mod connection;
mod entry;
mod garbage;
mod key;
mod many_keys;
mod pubsub;
mod reply;
mod request;
mod shard;
mod store;
mod strings;
mod table;
#[cfg(test)]
mod tests;
mod upgrade;
mod value_sizes;

use command::Command;
use coreloop::{Config, Conn, FrameTooLarge, Input, Result, Server, Service, Upgrade, Worker};
use key::Key;
use reply::{Out, Outcome, Protocol};
use shard::{Action, Request};

/// One worker's share of the keys.
struct Kv {
    store: store::Store,
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Client {
    /// The answer to `CLIENT ID`, which stays even if an upgrade changes the connection's id.
    id: u64,
    #[serde(skip)]
    parser: request::Parser,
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

    #[inline]
    fn on_data(&mut self, conn: &mut Conn<Self>, client: &mut Client, input: &mut Input) -> Result {
        let before = input.clone();
        let request = input.frame(&mut client.parser);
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
        let outcome = match Command::find(&args, client.is_restricted()) {
            Ok(None) => Ok(()),
            Ok(Some(Command::Key(run))) => {
                let request = Request {
                    hash: Key::new(&args[1]).hash,
                    protocol: client.protocol,
                    action: Action::Run(run),
                };
                conn.forward(request, &args[1..]);
                Ok(())
            }
            Ok(Some(Command::ManyKeys(forward))) => forward(conn, client.protocol, &args[1..]),
            // Whoever hears a message must find the keys that its publisher has set before it.
            Ok(Some(Command::Channel(_))) if conn.pause_until_answered() => {
                *input = before;
                Ok(())
            }
            Ok(Some(Command::Channel(run) | Command::Connection(run))) => {
                reply_here(conn, client, |conn, client, out| {
                    run(conn, client, &args, out)
                })
            }
            Err(why) => Err(why),
        };
        if let Err(why) = outcome {
            Out::new(&mut **conn, client.protocol).error(&why);
        }
        Ok(())
    }
}

/// Runs a command that needs its connection, and so cannot write its reply straight to that.
fn reply_here(
    conn: &mut Conn<Kv>,
    client: &mut Client,
    run: impl FnOnce(&mut Conn<Kv>, &mut Client, &mut Out) -> Outcome,
) -> Outcome {
    let mut out = Out::new(Vec::with_capacity(64), client.protocol);
    let outcome = run(conn, client, &mut out);
    conn.write(out.into_inner());
    outcome
}

fn make(worker: &mut Worker<Kv>) -> Result<Kv> {
    let store = store::Store::new(worker);
    Ok(Kv { store })
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(make)?)
}
