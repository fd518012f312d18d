//! Forwarding commands to the workers that own their keys.
//!
//! A client's pipeline is posted to the owner of each key in turn, so its commands take effect
//! strictly in order. A promise then returns all their replies to the client's worker. The
//! connection is paused meanwhile.

use crate::command::{Command, Data, Part, Place};
use crate::reply::Out;
use crate::request::{Arg, parse_first};
use crate::{Client, Kv, mget};
use coreloop::{Bytes, Conn, Dropped, Promise, Worker};
use std::sync::Arc;

/// The most input that is forwarded behind the first command.
const MAX_FOLLOWING: usize = 16 << 10;
/// The replies behind the first may copy this many bytes for each byte of their requests,
/// up to `MAX_COPIED`. A short pipeline thus reserves little of the budget.
const COPIED_PER_BYTE: usize = 128;
const MAX_COPIED: usize = 64 << 10;
/// A pipeline returns to its connection once its replies have this many bytes, shared ones included.
const MAX_REPLIES: usize = 1 << 20;

struct Pipeline {
    requests: Bytes,
    /// How many bytes of `requests` have been run.
    done: usize,
    out: Out,
    /// The most bytes that may be copied into `out`.
    room: usize,
    result: Promise<(usize, Out)>,
}

/// Forwards the commands at the start of `input`, or has the client wait until the budget allows
/// that. The first command has `first_len` bytes, and its reply copies at most `first_copied`.
pub(crate) fn start(
    kv: &mut Kv,
    conn: &mut Conn<Kv>,
    client: &mut Client,
    input: &[u8],
    first_len: usize,
    first_copied: usize,
) {
    let following = MAX_FOLLOWING.min(input.len() - first_len);
    let requests = &input[..first_len + following];
    let room = first_copied + MAX_COPIED.min(following * COPIED_PER_BYTE);
    let (id, reserved) = (conn.id(), requests.len() + room);
    conn.pause();
    if !kv.budget.reserve(conn, client, reserved) {
        return;
    }
    let result = conn
        .worker()
        .promise(move |kv, worker, result: Result<(usize, Out), Dropped>| {
            kv.budget.release(worker, reserved);
            let _ = worker.with(id, |conn, client| {
                let Ok((done, mut out)) = result else {
                    return conn.close();
                };
                client.done = done;
                out.move_to(conn);
                conn.resume();
            });
        });
    Pipeline {
        requests: Bytes::copy_from_slice(requests),
        done: 0,
        out: Out::new(client.protocol),
        room,
        result,
    }
    .run(kv, &mut conn.worker());
}

impl Pipeline {
    /// Runs commands until one needs another worker. Anything but a whole, valid command on data
    /// whose reply has room ends the pipeline, and is left to the connection's own worker.
    fn run(mut self, kv: &mut Kv, worker: &mut Worker<Kv>) {
        while self.out.len() < MAX_REPLIES {
            let Some((args, len)) = parse_first(&self.requests[self.done..]) else {
                break;
            };
            let Ok(Some(Command::Data(command))) = Command::find(&args, false) else {
                break;
            };
            if self.out.copied() + command.most_copied(&args) > self.room {
                break;
            }
            match command.place(worker, &args) {
                Place::Here => command.run(kv, worker, &args, &mut self.out),
                Place::Worker(owner) => {
                    drop(args);
                    // If the post is refused, the dropped promise closes the connection.
                    let _ = worker.post(owner, |kv, worker| self.run(kv, worker));
                    return;
                }
                Place::Everywhere => {
                    let arg_count = args.len();
                    drop(args);
                    return self.gather(worker, command, len, arg_count);
                }
            }
            self.done += len;
        }
        self.result.send((self.done, self.out));
    }

    /// Runs the next command, of `len` bytes, on every worker. Each parses the command again,
    /// because the parsed form can be many times as large as the request.
    fn gather(mut self, worker: &mut Worker<Kv>, command: Data, len: usize, arg_count: usize) {
        let request = self.requests.slice(self.done..self.done + len);
        let size = Arc::new(mget::Size::default());
        worker.gather(
            move |kv, worker| {
                let args: &[Arg] = &parse_first(&request).expect("it has been parsed before").0;
                command.part(kv, worker, args, &size)
            },
            move |kv, worker, parts| {
                let Ok(parts) = parts else { return };
                match parts.into_iter().try_fold(Part::default(), Part::merge) {
                    Ok(all) => command.reply(all, arg_count, &mut self.out),
                    Err(why) => self.out.error(&why),
                }
                self.done += len;
                self.run(kv, worker);
            },
        );
    }
}
