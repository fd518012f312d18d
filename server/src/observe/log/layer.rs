//! The `tracing` layer that turns events into lines.

use super::filter::Filter;
use super::line::Line;
use super::open_log::{OpenLog, open_target};
use super::spans::SpanFields;
use super::stamp::Stamp;
use super::{local, records};
use crate::error::Error;
use coreloop_config::{Format, Log};
use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber, span};
use tracing_log::NormalizeEvent;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

/// The `tracing` layer that writes the log from a thread of its own, so that no worker waits for the disk.
///
/// Lines gather in a buffer of the calling thread. A worker hands its buffer to the writer thread
/// when it is idle, and at once after a warning or an error. The writer fetches any buffer that has
/// waited for `log.max_delay`. What is left is written when the process exits.
///
/// [`Server::run`](crate::Server::run) installs the layer. To use it beside other layers:
///
/// ```
/// # use doctest::*;
/// use tracing_subscriber::prelude::*;
///
/// # let _folder = enter_folder();
/// let config: Config = "log.file = 'server.log'".parse()?;
/// let layer = LogLayer::new(&config.log)?;
/// tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer.clone()))?;
///
/// tracing::info!("warming the cache");
/// layer.flush();
/// assert!(std::fs::read_to_string("server.log")?.contains("warming the cache"));
/// # Result::<()>::Ok(())
/// ```
///
/// Clones write to the same log. The layer leaves out what is below `log.level`, but doesn't hide
/// that from other layers, so add a filter to make such lines free.
#[derive(Clone)]
pub struct LogLayer {
    log: Arc<OpenLog>,
    filter: Filter,
    format: Format,
}

impl LogLayer {
    /// Opens the log and starts its writer.
    pub fn new(settings: &Log) -> Result<Self, Error> {
        Ok(Self {
            log: OpenLog::open(settings)?,
            filter: Filter::new(settings),
            format: settings.format,
        })
    }

    /// Blocks until the lines that any thread has logged are written, or the log is stuck.
    pub fn flush(&self) {
        self.log.sink().flush(Duration::MAX);
    }

    /// Opens `log.file` again, after it has been rotated. SIGHUP and SIGUSR1 do this for a server
    /// that [runs](crate::Server::run).
    pub fn reopen(&self) {
        self.log.sink().reopen();
    }

    /// Takes over the levels and the `file` of `settings`, or neither if that file can't be opened.
    /// A reload does this for the layer that [`Server::run`](crate::Server::run) has installed.
    pub fn reload(&self, settings: &Log) -> Result<(), Error> {
        self.prepare(settings).map(|apply| apply())
    }

    /// Does the part of a reload that can fail, and returns a function that does the rest.
    pub(crate) fn prepare(&self, settings: &Log) -> Result<impl FnOnce() + use<'_>, Error> {
        let (target, settings) = (open_target(settings)?, settings.clone());
        Ok(move || {
            self.log.switch(target);
            self.filter.set(&settings);
            tracing::callsite::rebuild_interest_cache();
            records::follow_level();
        })
    }

    /// A layer that makes the lines below this layer's levels free.
    pub(super) fn filter(&self) -> Filter {
        self.filter.clone()
    }

    /// Tells this log's span fields from those of another.
    fn identity(&self) -> usize {
        Arc::as_ptr(&self.log).addr()
    }

    /// Decides on a warning, an error, or a line whose level only some targets allow. Returns
    /// `Some` for a line to write, with the number of its kind suppressed before it.
    #[inline(never)]
    fn admit(&self, event: &Event) -> Option<Option<NonZeroU64>> {
        if *event.metadata().level() > self.filter.most_verbose() {
            return None;
        }
        let record = event.normalized_metadata();
        let site = record.as_ref().unwrap_or(event.metadata());
        if !self.filter.allows(*site.level(), site.target()) {
            None
        } else if records::is_caused_by_peers(site)
            && !self.filter.allows(Level::DEBUG, site.target())
        {
            records::admit_from_peer()
        } else {
            Some(None)
        }
    }

    /// Adds the spans around `event`, after which its fields can follow.
    #[inline(always)]
    fn add_spans<S>(&self, line: &mut Line, event: &Event, context: &Context<S>)
    where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let Some(scope) = context.event_scope(event) else {
            return line.open_fields(false);
        };
        let mut any_span = false;
        for span in scope.from_root() {
            let extensions = span.extensions();
            let fields = extensions
                .get::<SpanFields>()
                .into_iter()
                .flat_map(|fields| fields.of(self.identity()));
            line.span(!any_span, span.name(), fields);
            any_span = true;
        }
        line.open_fields(any_span);
    }

    /// Adds all but the time for a record of the `log` crate. All records of one level share a call
    /// site, and carry their target and their place in the source as fields.
    #[cold]
    fn add_record<S>(
        &self,
        line: &mut Line,
        stamp: &Stamp,
        event: &Event,
        context: &Context<S>,
        suppressed: Option<NonZeroU64>,
    ) where
        S: Subscriber + for<'a> LookupSpan<'a>,
    {
        let record = event.normalized_metadata();
        let site = record.as_ref().unwrap_or(event.metadata());
        line.origin(&stamp.uncached_origin(site, self.format));
        self.add_spans(line, event, context);
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == "message" {
                line.record_debug(field, value);
            }
        });
        if let Some(suppressed) = suppressed {
            line.number("suppressed", suppressed.get());
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    fn on_event(&self, event: &Event, context: Context<S>) {
        let level = *event.metadata().level();
        let (urgent, mut suppressed) = (level <= Level::WARN, None);
        if urgent || !self.filter.allows_every_target(level) {
            let Some(count) = self.admit(event) else {
                return;
            };
            suppressed = count;
        }
        local::log(self.log.sink(), urgent, |stamp, bytes| {
            let mut line = Line::new(bytes, self.format);
            line.time(stamp);
            let Some(site) = stamp.site_of(event, self.format) else {
                self.add_record(&mut line, stamp, event, &context, suppressed);
                return line.end();
            };
            let mut line = line.with_site(site);
            self.add_spans(&mut line, event, &context);
            event.record(&mut line);
            line.end();
        });
    }

    fn on_new_span(&self, attributes: &span::Attributes, id: &span::Id, context: Context<S>) {
        self.on_record(id, &span::Record::new(attributes.values()), context);
    }

    fn on_record(&self, id: &span::Id, values: &span::Record, context: Context<S>) {
        let Some(span) = context.span(id) else { return };
        let new = SpanFields::format(self.identity(), self.format, values);
        let mut extensions = span.extensions_mut();
        match extensions.get_mut::<SpanFields>() {
            Some(fields) => fields.update(new),
            None => extensions.insert(new),
        }
    }
}

impl fmt::Debug for LogLayer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("LogLayer")
            .field("file", &self.log.file())
            .field("level", &self.filter.most_verbose())
            .finish_non_exhaustive()
    }
}
