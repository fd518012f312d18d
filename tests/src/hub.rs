//! A service for tests of topics, backpressure and memory.

use coreloop::{
    Bytes, CloseReason, Conn, ConnId, Input, Reply, Result, Service, WhenBehind, Worker,
};
use std::sync::{Arc, Mutex};

/// Each line is a command, and each command is a word, an argument, and any text.
#[derive(Clone, Debug, Default)]
pub struct Hub {
    /// What the hubs on all workers have seen.
    pub record: Arc<Mutex<HubRecord>>,
}

/// See [`Hub::record`].
#[derive(Debug, Default)]
pub struct HubRecord {
    /// The ids of the connections, as they were opened.
    pub opened: Vec<ConnId>,
    /// The reason of each close.
    pub closes: Vec<String>,
    /// How many commands have run.
    pub commands: usize,
    /// The replies that `keep` has deferred.
    pub replies: Vec<Reply>,
    /// The arguments of the `job` commands, in the order in which the pool ran them.
    pub jobs: Vec<String>,
}

impl Service for Hub {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result {
        self.record.lock().unwrap().opened.push(conn.id());
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(line) = input.line(usize::MAX)? else {
            return Ok(());
        };
        self.record.lock().unwrap().commands += 1;
        let mut words = str::from_utf8(line)?.splitn(3, ' ');
        let [command, argument, text] = [(); 3].map(|()| words.next().unwrap_or(""));
        let message = || Bytes::from([text, "\n"].concat());
        match command {
            "echo" => writeln!(conn, "{argument}"),
            "sub" | "lossy" => {
                let policy = if command == "sub" {
                    WhenBehind::Close
                } else {
                    WhenBehind::Drop
                };
                if let Err(why) = conn.subscribe_with(argument, policy) {
                    writeln!(conn, "{why}");
                }
            }
            "unsub" => _ = conn.unsubscribe(argument),
            "pub" => _ = conn.worker().publish(argument, message())?,
            "say" => _ = conn.publish_to_others(argument, message())?,
            "all" => {
                let (id, message, mut worker) = (conn.id(), message(), conn.worker());
                for other in worker
                    .connections()
                    .into_iter()
                    .filter(|&other| other != id)
                {
                    worker.stream(other)?.write(&message);
                }
            }
            "dropped" => writeln!(conn, "{}", conn.dropped_messages()),
            "move" => conn.move_to(argument.parse()?)?,
            "hops" => hop(&mut conn.worker(), argument.parse()?, message()),
            "keep" => self.record.lock().unwrap().replies.push(match argument {
                "" => conn.defer(),
                size => conn.defer_sized(size.parse()?),
            }),
            "fill" => conn.write(vec![b'.'; argument.parse()?]),
            "later" => {
                let (reply, size) = (conn.defer(), argument.parse()?);
                let send =
                    |_: &mut _, _: &mut Worker<_>, made: Result<_, _>| reply.send(made.unwrap());
                conn.worker().spawn_blocking(move || vec![b'.'; size], send);
            }
            "job" => {
                let (reply, record, name) =
                    (conn.defer(), self.record.clone(), argument.to_owned());
                let run = move |reply: Reply| {
                    record.lock().unwrap().jobs.push(name);
                    reply.send("done\n");
                };
                conn.worker()
                    .spawn_reply(reply, run)
                    .map_err(|_| "the pool is full")?;
            }
            _ => return Err(format!("unknown command {command:?}").into()),
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, _: (), why: CloseReason) {
        self.record.lock().unwrap().closes.push(format!("{why:?}"));
    }
}

/// Posts `message` from worker to worker, and then publishes it to the topic "hops".
fn hop(worker: &mut Worker<Hub>, hops: usize, message: Bytes) {
    match hops.checked_sub(1) {
        None => _ = worker.publish("hops", message).unwrap(),
        Some(left) => {
            let next = (worker.index() + 1) % worker.count();
            assert!(
                worker
                    .post(next, move |_, worker| hop(worker, left, message))
                    .is_ok()
            );
        }
    }
}
