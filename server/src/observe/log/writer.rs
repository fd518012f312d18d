//! The one thread that touches the log's file.

use super::line::Line;
use super::sink::{Job, Sink};
use super::stamp::{Stamp, origin};
use super::target::{Target, whole_lines};
use crate::sys;
use coreloop_config::Format;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};
use tracing::Level;

const NAME: &str = "log-writer";
/// The wait after a failed write doubles from the first to the second.
const RETRY: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(50));

pub(super) struct Writer {
    sink: Arc<Sink>,
    target: Target,
    format: Format,
}

impl Writer {
    pub(super) fn spawn(sink: Arc<Sink>, target: Target, format: Format) -> io::Result<()> {
        thread::Builder::new()
            .name(NAME.into())
            .spawn(move || {
                Self {
                    sink,
                    target,
                    format,
                }
                .run()
            })
            .map(drop)
    }

    fn run(mut self) {
        sys::block_signals();
        loop {
            let flow = match self.sink.next_job(&self.target) {
                Job::Write(lines) => self.write(&lines, Sink::wrote),
                Job::ReportDropped(dropped) => self.report(dropped),
                Job::Reopen(next) => {
                    self.reopen(next);
                    continue;
                }
                Job::End => return,
            };
            if flow.is_break() {
                return;
            }
        }
    }

    fn report(&mut self, dropped: u64) -> ControlFlow<()> {
        let line = self.warning("dropped lines while the log was stuck or slow", |line| {
            line.number("dropped", dropped)
        });
        self.write(&line, |_, _| {})?;
        self.sink.reported(dropped);
        ControlFlow::Continue(())
    }

    /// Retries through errors such as a full disk, so that no line is lost or torn. `on_progress`
    /// hears of each byte once. Breaks if the log is closed while writes fail.
    fn write(&mut self, chunk: &[u8], on_progress: fn(&Sink, usize)) -> ControlFlow<()> {
        let (mut done, mut counted, mut retry) = (0, 0, RETRY.0);
        while done < chunk.len() {
            if let Ok(written @ 1..) = self.target.write_some(&chunk[done..]) {
                (done, retry) = (done + written, RETRY.0);
                on_progress(&self.sink, done.saturating_sub(counted));
                counted = counted.max(done);
                continue;
            }
            thread::sleep(retry);
            retry = (2 * retry).min(RETRY.1);
            match self.sink.write_failed() {
                Some(Job::End) => return ControlFlow::Break(()),
                // A new file gets the whole of a line that the old one has half of.
                Some(Job::Reopen(next)) => {
                    done = if self.reopen(next) {
                        whole_lines(&chunk[..done]).unwrap_or(0)
                    } else {
                        done
                    }
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    /// True if lines go to another file from now on.
    fn reopen(&mut self, next: Option<Target>) -> bool {
        self.target.reopen(next).unwrap_or_else(|error| {
            let line = self.warning("cannot reopen log.file; keeping the old one", |line| {
                line.string("error", &error.to_string())
            });
            self.sink.warn(&line);
            false
        })
    }

    /// Formats a line without `tracing`, through which this thread could end up waiting for itself.
    fn warning(&self, message: &str, field: impl FnOnce(&mut Line)) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut line = Line::new(&mut bytes, self.format);
        line.time(&mut Stamp::new());
        line.origin(&origin(Level::WARN, NAME, "coreloop::log", self.format));
        line.open_fields(false);
        line.string("message", message);
        field(&mut line);
        line.end();
        bytes
    }
}
