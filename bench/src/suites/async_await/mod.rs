//! What tasks cost, and what it costs a worker to host tokio.

mod backend;
mod echo;
mod executors;
mod lines;
mod operations;
mod threads;

use anyhow::Result;
use coreloop::config::Listen;
use coreloop::{Config, Server};

use crate::harness::{Bench, Contender, MicroCase, Role};
use crate::servers::{self, ANY_PORT};

pub fn run(bench: &mut Bench) -> Result<()> {
    echo::compare(bench)?;
    lines::compare(bench)?;
    echo::compare_memory(bench)?;
    backend::compare(bench)?;
    operations::compare(bench)?;
    threads::compare(bench)
}

pub fn served() -> impl Iterator<Item = Contender> {
    let all = [&echo::SERVED[..], &lines::CONTENDERS, &backend::CONTENDERS];
    (all.concat().into_iter()).filter(|contender| contender.role != Role::Control)
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    operations::micro_cases().chain(threads::micro_cases())
}

fn server(config: Config) -> Server {
    servers::coreloop::server(config, Listen::new("main", ANY_PORT))
}
