//! Logs through tracing-subscriber's `fmt` and tracing-appender, set to drop nothing.

use std::fs::File;
use std::io::BufWriter;

use anyhow::Result;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use super::lines::{self, Case};
use crate::harness::log_file;
use crate::harness::runner::{self, OTHER_CORE, OWN_CORE};
use crate::servers;

pub fn run_case(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    // The log's writer thread starts on this core, and stays there.
    runner::move_to(OTHER_CORE)?;
    let _writer = install(case)?;
    runner::move_to(OWN_CORE)?;
    runner::take_turns(|| Ok(case.take_turn()))
}

pub fn serve(_case: &str) -> Result<()> {
    let _writer = install(Case::Plain)?;
    servers::tokio::serve_with(lines::request)
}

/// The appender flushes whenever its queue is empty, so a buffer saves writes and delays no line.
fn install(case: Case) -> Result<WorkerGuard> {
    let file = BufWriter::with_capacity(
        64 * 1024,
        File::options().append(true).open(log_file::path()?)?,
    );
    let (writer, guard) = NonBlockingBuilder::default().lossy(false).finish(file);
    match case {
        Case::Json => json_subscriber::fmt()
            .with_max_level(Level::INFO)
            .with_writer(writer)
            .init(),
        _ => tracing_subscriber::fmt()
            .with_max_level(Level::INFO)
            .with_ansi(false)
            .with_writer(writer)
            .init(),
    }
    Ok(guard)
}
