//! Forwarding commands to the workers that own their keys.
//!
//! A client's pipeline is posted to the owner of each key in turn, so its commands take effect
//! strictly in order. A promise then returns all their replies to the client's worker. The
//! connection is paused meanwhile.

use crate::Kv;
use crate::command::{Command, Data, Part, Place};
use crate::reply::{Out, Protocol};
use crate::request::{Arg, Parser};
use coreloop::{Conn, Dropped, Input, Promise, Worker};
use std::sync::Arc;

/// The most input that is forwarded behind the first command.
const MAX_FOLLOWING: usize = 16 << 10;
/// A pipeline returns to its connection once its replies have this many bytes.
const MAX_REPLIES: usize = 1 << 20;

struct Pipeline {
    requests: Vec<u8>,
    /// How many bytes of `requests` have been run.
    done: usize,
    out: Out,
    result: Promise<(usize, Out)>,
}

/// Forwards the commands at the start of `input`, of which the first has `first_len` bytes.
pub(crate) fn start(
    kv: &mut Kv,
    conn: &mut Conn<Kv>,
    protocol: Protocol,
    input: &[u8],
    first_len: usize,
) {
    let id = conn.id();
    conn.pause();
    let result = conn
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
    let requests = input[..input.len().min(first_len + MAX_FOLLOWING)].to_vec();
    Pipeline {
        requests,
        done: 0,
        out: Out::new(protocol),
        result,
    }
    .run(kv, &mut conn.worker());
}

impl Pipeline {
    /// Runs commands until one needs another worker. Anything but a whole, valid command on data
    /// ends the pipeline, and is left to the connection's own worker.
    fn run(mut self, kv: &mut Kv, worker: &mut Worker<Kv>) {
        while self.out.len() < MAX_REPLIES {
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
                    // If the post is refused, the dropped promise closes the connection.
                    let _ = worker.post(owner, |kv, worker| self.run(kv, worker));
                    return;
                }
                (Place::Everywhere, Data::Gather { run, reply, .. }) => {
                    let args: Arc<[Arg]> = args
                        .into_iter()
                        .map(|arg| arg.into_owned().into())
                        .collect();
                    let asked = args.clone();
                    return worker.gather(
                        move |kv, worker| run(kv, worker, &asked),
                        move |kv, worker, parts| {
                            let Ok(parts) = parts else { return };
                            match parts.into_iter().try_fold(Part::default(), Part::merge) {
                                Ok(all) => reply(all, &args, &mut self.out),
                                Err(why) => self.out.error(&why),
                            }
                            self.done = end;
                            self.run(kv, worker);
                        },
                    );
                }
                _ => command.run(kv, worker, &args, &mut self.out),
            }
            self.done = end;
        }
        self.result.send((self.done, self.out));
    }
}
