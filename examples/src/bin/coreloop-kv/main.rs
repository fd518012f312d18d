//! An in-memory store that speaks Redis's protocol, with its keys spread over the workers.

mod command;
mod connection;
mod journey;
mod pubsub;
mod reply;
mod request;
mod store;
mod strings;
#[cfg(test)]
mod tests;

use command::{Command, Place};
use coreloop::{
    CloseReason, Config, Conn, ConnId, FrameTooLarge, Input, Result, Server, Service, Worker,
};
use reply::Out;
use request::Arg;
use smallvec::SmallVec;
use std::collections::BTreeSet;
use std::{iter, mem};

/// Pipelined commands are taken so many at a time, so that their keys can be fetched together.
const BATCH: usize = 16;

/// One worker's share of the keys and of the subscribers.
struct Kv {
    store: store::Store,
    channels: pubsub::Channels,
    /// Empty between commands; kept for its memory.
    out: Out,
}

#[derive(Default)]
struct Client {
    parser: request::Parser,
    /// Input whose commands have been run on a journey.
    done: usize,
    channels: BTreeSet<Vec<u8>>,
    name: Vec<u8>,
}

impl Service for Kv {
    type Session = Client;
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Client> {
        Ok(Client::default())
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
            .chain(request::small_ones(rest.peek()))
            .take(BATCH)
            .collect();
        self.store
            .warm_up(batch.iter().filter_map(|(args, _)| Some(&args.get(1)?[..])));
        for (args, len) in &batch {
            if !self.run_here(conn, client, args) {
                journey::begin(self, conn, input.peek(), *len);
                break;
            }
            input.take(*len);
            if conn.is_congested() {
                break;
            }
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, id: ConnId, client: Client, _: CloseReason) {
        client
            .channels
            .iter()
            .for_each(|channel| self.channels.leave(channel, id));
    }
}

impl Kv {
    /// False if the command needs another worker.
    fn run_here(&mut self, conn: &mut Conn<Self>, client: &mut Client, args: &[Arg]) -> bool {
        let mut out = mem::take(&mut self.out);
        match Command::find(args, !client.channels.is_empty()) {
            Ok(None) => {}
            Ok(Some(Command::Connection(run))) => {
                run(self, conn, client, args, &mut out).unwrap_or_else(|why| out.error(&why))
            }
            Ok(Some(Command::Data(command))) => match command.place(&conn.worker(), args) {
                Place::Here => command.run(self, &mut conn.worker(), args, &mut out),
                _ => return false,
            },
            Err(why) => out.error(&why),
        }
        out.move_to(conn);
        self.out = out;
        true
    }
}

fn make(worker: &mut Worker<Kv>) -> Result<Kv> {
    Ok(Kv {
        store: store::Store::new(worker),
        channels: Default::default(),
        out: Default::default(),
    })
}

fn main() -> Result {
    Ok(Server::new(Config::from_args()?).run(make)?)
}
