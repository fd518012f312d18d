use crate::FRAMES;
use coreloop::{Conn, Input, Rebalance, Reply, Result, Service};
use std::time::Duration;

const MAX_SLEEP: u64 = 60_000;
const MAX_PRIME: u64 = 10_000_000;

pub(crate) struct Rpc;

impl Service for Rpc {
    type Session = ();
    type Event = ();
    const REBALANCE: Rebalance<Self> = Rebalance::ON;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(request) = input.frame(FRAMES)? else {
            return Ok(());
        };
        answer(conn, request)
            .or_else(|error| conn.write_frame(FRAMES, format!("error: {error}").as_bytes()))
    }
}

fn answer(conn: &mut Conn<Rpc>, request: &[u8]) -> Result {
    let request = str::from_utf8(request)?;
    match request.split_once(' ').unwrap_or((request, "")) {
        ("echo", text) => conn.write_frame(FRAMES, text.as_bytes())?,
        ("sleep", millis) => {
            let delay = Duration::from_millis(number(millis, MAX_SLEEP)?);
            let reply = conn.defer();
            conn.after(delay, |_, _, _| {
                reply.send_frame(FRAMES, b"slept");
                Ok(())
            });
        }
        ("primes", limit) => {
            let limit = number(limit, MAX_PRIME)?;
            let reply = conn.defer();
            let count = move |reply: Reply| {
                reply.send_frame(FRAMES, count_primes(limit).to_string().as_bytes())
            };
            if let Err(reply) = conn.worker().spawn_reply(reply, count) {
                reply.send_frame(FRAMES, b"error: the blocking pool is full");
            }
        }
        _ => return Err("the requests are echo, sleep and primes".into()),
    }
    Ok(())
}

fn number(text: &str, max: u64) -> Result<u64> {
    let number = text.trim().parse().ok().filter(|&number| number <= max);
    number.ok_or_else(|| format!("expected a number from 0 to {max}").into())
}

/// Slow on purpose: this stands for any work that would hold a worker up.
fn count_primes(limit: u64) -> usize {
    (2..=limit)
        .filter(|n| (2..=n.isqrt()).all(|divisor| n % divisor != 0))
        .count()
}
