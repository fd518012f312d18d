//! Logs on a coreloop worker, under `Server::run` with `log.file` set.

use std::sync::mpsc;
use std::{fs, thread};

use anyhow::Result;
use coreloop::config::Format;
use coreloop::{Config, Conn, Handle, Input, Server, Service};

use super::lines::{self, Case};
use crate::harness::log_file;
use crate::harness::runner::{self, OTHER_CORE, OWN_CORE, or_exit};
use crate::servers;

pub fn run_case(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    let mut config = runner::config(1);
    config.log.file = Some(log_file::path()?);
    if case == Case::Json {
        config.log.format = Format::Json;
    }
    // The log's writer thread starts on this core, and stays there.
    runner::move_to(OTHER_CORE)?;
    Ok(Server::new(config).run(move |worker| {
        or_exit(runner::move_to(OWN_CORE));
        let handle = worker.handle();
        thread::spawn(move || relay_turns(case, &handle));
        Ok(Silent)
    })?)
}

pub fn serve(_case: &str) -> Result<()> {
    let mut config = Config::default();
    config.log.file = Some(log_file::path()?);
    thread::spawn(|| or_exit(announce_address()));
    servers::coreloop::serve_with(config, lines::request)
}

/// Runs on another thread, so that the worker is idle between turns and hands over its last lines.
fn relay_turns(case: Case, worker: &Handle<Silent>) {
    runner::take_turns(|| {
        let (reply, report) = mpsc::channel();
        worker
            .post(move |_, _| _ = reply.send(case.take_turn()))
            .map_err(|refused| refused.why)?;
        Ok(report.recv()?)
    })
}

/// The server tells its port only to its log.
fn announce_address() -> Result<()> {
    loop {
        let log = fs::read_to_string(log_file::path()?)?;
        if log.contains("listen=") && log.ends_with('\n') {
            eprint!("{log}");
            return Ok(());
        }
        thread::sleep(log_file::POLL);
    }
}

struct Silent;

impl Service for Silent {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> coreloop::Result {
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> coreloop::Result {
        Ok(())
    }
}
