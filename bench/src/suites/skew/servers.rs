//! Echo on two workers, with requests that cost CPU.

use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use coreloop::config::{Listen, Threads};
use coreloop::{Config, Handle, Service};

use crate::harness::{Contender, Role};
use crate::servers::coreloop::{Echo, server};
use crate::servers::{self, ANY_PORT};
use crate::sys;

const COST: Duration = Duration::from_micros(200);

pub const FIXED: Contender =
    Contender::server("coreloop-fixed", Role::Reference, on_coreloop::<false>);
pub const REBALANCE: Contender =
    Contender::server("coreloop-rebalance", Role::Subject, on_coreloop::<true>);
pub const TOKIO: Contender = Contender::server("tokio-stealing", Role::Peer, on_tokio);

/// Spins by the thread's CPU clock, so that a request costs the same in any build, and when
/// preempted.
fn work(_size: usize) {
    let end = sys::thread_cpu_time() + COST;
    while sys::thread_cpu_time() < end {}
}

fn on_coreloop<const REBALANCES: bool>() -> Result<()> {
    let mut config = Config::default();
    config.threads = Threads::Count(2);
    Ok(server(config, Listen::new("main", ANY_PORT)).run(|worker| {
        if worker.index() == 0 {
            let handle = worker.handle();
            thread::spawn(move || answer(&handle));
        }
        Ok(Echo::<_, REBALANCES>(work))
    })?)
}

/// Each line of input names a metric and a worker.
fn answer<S: Service>(handle: &Handle<S>) {
    for line in io::stdin().lines().map_while(Result::ok) {
        if let Some((name, worker)) = line.split_once(' ') {
            eprintln!(
                "value={}",
                handle.metrics().sum(name, &[("worker", worker)])
            );
        }
    }
}

#[tokio::main(flavor = "multi_thread", worker_threads = 2)]
async fn on_tokio() -> Result<()> {
    servers::tokio::spawn_each(|stream| servers::tokio::echo(stream, work)).await
}
