//! Three services in one server: a visit counter with a text and a binary protocol, and the client
//! through which both reach Redis. A file lists names that are refused, and each day's total is logged.

mod blocklist;
mod redis;

use blocklist::Blocklist;
use coreloop::codec::LengthPrefix;
use coreloop::{Config, Conn, Endpoint, Input, Result, Schedule, Server, Service, Worker};
use redis::Redis;
use std::path::PathBuf;

const MAX_NAME: usize = 64;
const TODAY: &[u8] = b"visits-today";
const FRAMES: LengthPrefix = LengthPrefix::new(2).max(MAX_NAME);

#[derive(serde::Deserialize)]
struct App {
    redis: Endpoint,
    blocklist: PathBuf,
    report: Schedule,
}

/// Counts a visit, and passes the new count or an error to `then`.
fn visit<S: Service>(
    worker: &mut Worker<S>,
    blocklist: &Blocklist,
    name: &[u8],
    then: impl FnOnce(Result<i64>) + 'static,
) -> Result {
    if blocklist.contains(name) {
        then(Err("that name is blocked".into()));
        return Ok(());
    }
    let key = [b"visits:", name].concat();
    worker.with_service(|redis: &mut Redis, worker| {
        redis.request(worker, &[b"INCR", TODAY], drop);
        redis.request(worker, &[b"INCR", &key], then);
    })
}

/// A name on a line gets its count on a line.
struct Text(Blocklist);

impl Service for Text {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(name) = input.line(MAX_NAME)? else {
            return Ok(());
        };
        let reply = conn.defer();
        visit(&mut conn.worker(), &self.0, name, |count| match count {
            Ok(count) => reply.send(format!("{count}\n")),
            Err(error) => reply.send(format!("error: {error}\n")),
        })
    }
}

/// A name after its length in two bytes gets its count in eight, or -1.
struct Binary(Blocklist);

impl Service for Binary {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(name) = input.frame(FRAMES)? else {
            return Ok(());
        };
        let reply = conn.defer();
        visit(&mut conn.worker(), &self.0, name, |count| {
            reply.send(count.unwrap_or(-1).to_be_bytes().to_vec())
        })
    }
}

fn make_redis(worker: &mut Worker<Redis>, app: &App) -> Result<Redis> {
    if worker.index() == 0 {
        worker.schedule(&app.report, |redis, worker| {
            redis.request(worker, &[b"INCRBY", TODAY, b"0"], |visits| {
                tracing::info!(visits = visits.ok(), "daily report")
            });
            redis.request(worker, &[b"DEL", TODAY], drop);
        })?;
    }
    Ok(Redis::new(app.redis.clone()))
}

fn main() -> Result {
    let (config, app) = Config::from_args_with::<App>()?;
    let [text, binary] = [(); 2].map(|()| app.blocklist.clone());
    Ok(Server::new(config)
        .service(move |worker| make_redis(worker, &app))
        .on("text", move |worker| {
            Blocklist::follow(worker, &text, |s: &mut Text| &mut s.0).map(Text)
        })
        .on("binary", move |worker| {
            Blocklist::follow(worker, &binary, |s: &mut Binary| &mut s.0).map(Binary)
        })
        .run_services()?)
}
