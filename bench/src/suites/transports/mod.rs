//! What frames, UDP, TLS, Unix sockets and files cost a server.

mod file;
pub mod frames;
mod tls;
mod udp;
mod unix;

use anyhow::Result;

use crate::harness::{Bench, Contender, Role};

pub fn run(bench: &mut Bench) -> Result<()> {
    frames::compare(bench)?;
    udp::compare(bench)?;
    tls::compare(bench)?;
    unix::compare(bench)?;
    file::compare(bench)
}

pub fn served() -> impl Iterator<Item = Contender> {
    let all = [
        &frames::PREFIXED[..],
        &frames::LINES,
        &udp::CONTENDERS,
        &tls::CONTENDERS,
        &unix::CONTENDERS,
        &file::CONTENDERS,
    ];
    (all.concat().into_iter()).filter(|contender| contender.role != Role::Control)
}
