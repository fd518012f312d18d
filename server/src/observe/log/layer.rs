use super::level::SharedLevel;
use super::line::Line;
use super::local;
use super::sink::{Sink, lock};
use super::spans::SpanFields;
use super::target::Target;
use super::writer::Writer;
use crate::error::Error;
use crate::sys;
use coreloop_config::{Format, Log};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once, OnceLock, Weak};
use std::{fmt, io};
use tracing::subscriber::NoSubscriber;
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

/// Every log of the process, for SIGHUP and for its end.
static LOGS: Mutex<Vec<Weak<Open>>> = Mutex::new(Vec::new());

/// The `tracing` layer that keeps the disk away from loops.
///
/// Lines gather in a buffer of the calling thread. A worker hands its buffer to the one writer
/// thread when it is idle; a warning or an error, at once; and the writer fetches any that has
/// waited for `log.max_delay`. What is left is written when the process exits.
///
/// [`Server::run`](crate::Server::run) installs it. To use it beside other layers:
///
/// ```no_run
/// use tracing_subscriber::prelude::*;
///
/// let config = coreloop::Config::load("server.toml")?;
/// tracing_subscriber::registry().with(coreloop::LogLayer::new(&config.log)?).init();
/// # coreloop::Result::<()>::Ok(())
/// ```
///
/// Clones write to the same log. It leaves out what is below `log.level`, but doesn't hide that
/// from other layers, so add a filter to make such lines free.
#[derive(Clone)]
pub struct LogLayer {
    open: Arc<Open>,
    level: SharedLevel,
    format: Format,
}

/// Ends the writer when the last clone of its layer goes.
struct Open {
    sink: Arc<Sink>,
    file: Mutex<Option<PathBuf>>,
}

impl LogLayer {
    /// Opens the log and starts its writer.
    pub fn new(settings: &Log) -> Result<Self, Error> {
        let target = open_target(settings)?;
        let open = Arc::new(Open {
            sink: Arc::new(Sink::new(settings)),
            file: Mutex::new(target.path.clone()),
        });
        Writer::spawn(open.sink.clone(), target, settings.format)
            .map_err(Error::cannot("start the log's writer"))?;

        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(|| sys::at_exit(flush_all));
        let mut logs = lock(&LOGS);
        logs.retain(|log| log.strong_count() > 0);
        logs.push(Arc::downgrade(&open));

        Ok(Self {
            open,
            level: SharedLevel::new(settings.level),
            format: settings.format,
        })
    }

    /// Blocks until the lines that any thread has logged are written, or the log is stuck.
    pub fn flush(&self) {
        self.open.flush();
    }

    /// Opens `log.file` again, after it has been rotated. SIGHUP does this for a server that
    /// [runs](crate::Server::run).
    pub fn reopen(&self) {
        self.open.sink.reopen();
    }

    /// Takes over the `level` and the `file` of `settings`, or neither if that file can't be opened.
    /// A reload does this for the layer that [`Server::run`](crate::Server::run) has installed.
    pub fn reload(&self, settings: &Log) -> Result<(), Error> {
        self.prepare(settings).map(|apply| apply())
    }

    /// The part of a reload that can fail. It returns the rest.
    pub(crate) fn prepare(&self, settings: &Log) -> Result<impl FnOnce() + use<'_>, Error> {
        let (target, level) = (open_target(settings)?, settings.level);
        Ok(move || {
            *lock(&self.open.file) = target.path.clone();
            self.open.sink.switch(target);
            self.level.set(level);
        })
    }

    /// Tells this log's span fields from those of another.
    fn identity(&self) -> usize {
        Arc::as_ptr(&self.open).addr()
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for LogLayer {
    fn on_event(&self, event: &Event, context: Context<S>) {
        let level = *event.metadata().level();
        if level > self.level.get() {
            return;
        }
        local::log(&self.open.sink, level <= Level::WARN, |stamp, bytes| {
            let mut line = Line::new(bytes, self.format);
            line.time(stamp);
            line.origin(stamp.origin_of(event.metadata(), self.format));
            let mut any_span = false;
            for span in context
                .event_scope(event)
                .into_iter()
                .flat_map(|scope| scope.from_root())
            {
                let extensions = span.extensions();
                let fields = extensions
                    .get::<SpanFields>()
                    .into_iter()
                    .flat_map(|fields| fields.of(self.identity()));
                line.span(!any_span, span.name(), fields);
                any_span = true;
            }
            line.open_fields(any_span);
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
            .field("file", &self.open.file)
            .field("level", &self.level.get())
            .finish_non_exhaustive()
    }
}

impl Open {
    fn flush(&self) {
        if let (false, Some(file)) = (self.sink.flush(), lock(&self.file).clone()) {
            let _ = io::Write::write_all(
                &mut io::stderr(),
                format!("the log file {file:?} is stuck, and lacks lines\n").as_bytes(),
            );
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.flush();
        self.sink.close();
    }
}

fn open_target(settings: &Log) -> Result<Target, Error> {
    let name = settings
        .file
        .as_ref()
        .map_or("standard error".into(), |file| {
            format!("the log file {file:?}")
        });
    Target::open(settings.file.as_deref()).map_err(Error::cannot(format_args!("open {name}")))
}

fn all_logs() -> Vec<Arc<Open>> {
    lock(&LOGS).iter().filter_map(Weak::upgrade).collect()
}

pub(crate) extern "C" fn flush_all() {
    all_logs().iter().for_each(|log| log.flush());
}

pub(crate) fn reopen_all() {
    all_logs().iter().for_each(|log| log.sink.reopen());
}

/// Returns the layer that it has installed, now or in an earlier call.
pub(crate) fn install_unless_subscribed(settings: &Log) -> Result<Option<LogLayer>, Error> {
    static INSTALLED: OnceLock<LogLayer> = OnceLock::new();
    if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        let layer = LogLayer::new(settings)?;
        let subscriber = tracing_subscriber::registry()
            .with(layer.level.clone())
            .with(layer.clone());
        if tracing::subscriber::set_global_default(subscriber).is_ok() {
            let _ = INSTALLED.set(layer);
        }
    }
    Ok(INSTALLED.get().cloned())
}
