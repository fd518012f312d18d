//! Pipelines that need other workers.
//!
//! A pipeline travels to the owner of each key in turn, so its commands take effect strictly in
//! order, and it comes home with all of their replies. Its connection is paused meanwhile.

use crate::Kv;
use crate::command::{Command, Data, Part, Place};
use crate::reply::Out;
use crate::request::{Arg, Parser};
use coreloop::{Conn, Dropped, Input, Promise, Worker};
use std::sync::Arc;

/// A journey takes along this much behind its first command, and turns back with this much.
const LUGGAGE: usize = 16 << 10;
const ENOUGH_REPLIES: usize = 1 << 20;

struct Journey {
    requests: Vec<u8>,
    /// How much of them has been run.
    done: usize,
    out: Out,
    home: Promise<(usize, Out)>,
}

/// Sets off with the commands at the start of `input`, of which the first has `first_len` bytes.
pub(crate) fn begin(kv: &mut Kv, conn: &mut Conn<Kv>, input: &[u8], first_len: usize) {
    let id = conn.id();
    conn.pause();
    let home = conn
        .worker()
        .promise(move |_, worker, result: Result<(usize, Out), Dropped>| {
            let _ = worker.with(id, |conn, client| {
                let Ok((done, mut out)) = result else {
                    return conn.close();
                };
                client.done = done;
                out.move_to(conn);
                conn.resume();
            });
        });
    let requests = input[..input.len().min(first_len + LUGGAGE)].to_vec();
    Journey {
        requests,
        done: 0,
        out: Out::default(),
        home,
    }
    .go_on(kv, &mut conn.worker());
}

impl Journey {
    /// Whatever else than a whole, valid command on data comes next is left to the connection.
    fn go_on(mut self, kv: &mut Kv, worker: &mut Worker<Kv>) {
        while self.out.0.len() < ENOUGH_REPLIES {
            let mut input = Input::new(&self.requests[self.done..]);
            let Ok(Some(args)) = input.frame(Parser::default()) else {
                break;
            };
            let Ok(Some(Command::Data(command))) = Command::find(&args, false) else {
                break;
            };
            let end = self.requests.len() - input.peek().len();
            match (command.place(worker, &args), command) {
                (Place::Worker(owner), _) => {
                    drop(args);
                    // If the post is refused, the broken promise closes the connection.
                    let _ = worker.post(owner, |kv, worker| self.go_on(kv, worker));
                    return;
                }
                (Place::Everywhere, Data::Spread { visit, answer, .. }) => {
                    let args: Arc<[Arg]> = args
                        .into_iter()
                        .map(|arg| arg.into_owned().into())
                        .collect();
                    let asked = args.clone();
                    return worker.gather(
                        move |kv, worker| visit(kv, worker, &asked),
                        move |kv, worker, parts| {
                            let Ok(parts) = parts else { return };
                            match parts.into_iter().try_fold(Part::default(), Part::merge) {
                                Ok(all) => answer(all, &args, &mut self.out),
                                Err(why) => self.out.error(&why),
                            }
                            self.done = end;
                            self.go_on(kv, worker);
                        },
                    );
                }
                _ => command.run(kv, worker, &args, &mut self.out),
            }
            self.done = end;
        }
        self.home.send((self.done, self.out));
    }
}
