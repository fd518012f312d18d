//! A log from its opening to its last flush, and the list of all that the process has open.

use super::exit;
use super::sink::Sink;
use super::target::{Target, enlarge_stderr, write_to_stderr_if_ready};
use super::writer::Writer;
use crate::error::Error;
use crate::sys;
use crate::sys::Mutex;
use coreloop_config::Log;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

/// Every log of the process, for signals and for the exit.
static LOGS: Mutex<Vec<Weak<OpenLog>>> = Mutex::new(Vec::new());

/// Dropping it flushes the log and ends its writer.
pub(super) struct OpenLog {
    sink: Arc<Sink>,
    file: Mutex<Option<PathBuf>>,
}

impl OpenLog {
    pub(super) fn open(settings: &Log) -> Result<Arc<Self>, Error> {
        let target = open_target(settings)?;
        let log = Arc::new(Self {
            sink: Arc::new(Sink::new(settings, &target)),
            file: Mutex::new(target.path().map(Path::to_owned)),
        });
        Writer::spawn(log.sink.clone(), target, settings.format)
            .map_err(Error::cannot("start the log's writer"))?;

        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| sys::at_exit(finish_at_exit));
        let mut logs = LOGS.lock();
        logs.retain(|log| log.strong_count() > 0);
        logs.push(Arc::downgrade(&log));
        Ok(log)
    }

    #[inline]
    pub(super) fn sink(&self) -> &Arc<Sink> {
        &self.sink
    }

    /// `None` is standard error.
    pub(super) fn file(&self) -> Option<PathBuf> {
        self.file.lock().clone()
    }

    pub(super) fn switch(&self, target: Target) {
        *self.file.lock() = target.path().map(Path::to_owned);
        self.sink.switch(target);
    }

    fn finish(&self, limit: Duration) {
        let lost = self.sink.finish(limit, enlarge_stderr);
        if let (1.., Some(file)) = (lost, self.file()) {
            write_to_stderr_if_ready(&format!(
                "the log file {file:?} is stuck, and lacks {lost} lines\n"
            ));
        }
    }
}

impl Drop for OpenLog {
    fn drop(&mut self) {
        self.finish(exit::time_left());
        self.sink.close();
    }
}

pub(super) fn open_target(settings: &Log) -> Result<Target, Error> {
    let name = settings
        .file
        .as_ref()
        .map_or("standard error".into(), |file| {
            format!("the log file {file:?}")
        });
    Target::open(settings.file.as_deref()).map_err(Error::cannot(format_args!("open {name}")))
}

fn all_logs() -> Vec<Arc<OpenLog>> {
    LOGS.lock().iter().filter_map(Weak::upgrade).collect()
}

/// Flushes every log for a process that may go on. Lines that take longer stay queued.
pub(crate) fn flush_all_within(limit: Duration) {
    all_logs().iter().for_each(|log| _ = log.sink.flush(limit));
}

/// Flushes every log for a process that ends. Lines that take longer than `limit`, or than what is
/// left of `timeouts.drain`, are dropped and counted.
pub(crate) fn finish_all(limit: Duration) {
    all_logs()
        .iter()
        .for_each(|log| log.finish(limit.min(exit::time_left())));
}

extern "C" fn finish_at_exit() {
    finish_all(Duration::MAX);
}

pub(crate) fn reopen_all() {
    all_logs().iter().for_each(|log| log.sink.reopen());
}

pub(super) fn any_is_open() -> bool {
    !all_logs().is_empty()
}
