//! The ways to start a server.

use crate::conn::{Input, Stream};
use crate::error::{Error, Result};
use crate::listen::Inherited;
use crate::observe::log;
use crate::observe::panics;
use crate::process::signals;
use crate::process::upgrade::Predecessor;
use crate::server::dispatcher::{Launch, Process};
use crate::server::running::Running;
use crate::shared::environment::Environment;
use crate::shared::resources;
use crate::worker::{Service, Stateless, Worker};
use coreloop_config::Config;
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// A server that has not started yet.
///
/// The function `make` that starts it runs once on each worker's thread, and builds that worker's
/// [`Service`]. No connection is accepted until all have returned, and if one fails, none is.
#[derive(Debug)]
pub struct Server {
    config: Config,
}

impl Server {
    /// A server with these settings.
    pub fn new(config: Config) -> Self {
        Self { config }
    }

    /// Serves until SIGTERM or SIGINT, and then shuts down gracefully. A second signal skips the
    /// wait. SIGHUP reloads the settings, SIGUSR1 reopens the log, and SIGUSR2 hands over to the
    /// program now on disk. Once `run` has returned, SIGUSR1 is ignored, and the others act as they
    /// did before.
    ///
    /// This takes charge of the process. Unless `tracing` has a subscriber, it installs the
    /// [`LogLayer`](crate::LogLayer), which also gets the records of the `log` crate. It sends
    /// workers' panics to the log in place of standard error, raises the soft open-file limit to
    /// the hard one, and talks to systemd if that asks.
    pub fn run<S: Service>(
        self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let (predecessor, sockets) = Predecessor::find()
            .map_err(io::Error::other)
            .map_err(Error::cannot("take over from the old process"))?;
        // Signals stay caught until the log is written.
        let _signals = signals::ReleaseGuard;
        let result = self
            .take_over(predecessor.clone(), sockets)
            .and_then(|launch| launch.run(make, || ()));
        if let (Err(error), Some(predecessor)) = (&result, predecessor) {
            let _ = predecessor.tell(&error.to_string());
        }
        log::finish_all(Duration::MAX);
        log::cancel_exit();
        result
    }

    fn take_over<S: Service>(
        self,
        predecessor: Option<Predecessor>,
        sockets: Vec<Inherited>,
    ) -> Result<Launch<S>, Error> {
        self.config.validate()?;
        log::set_exit_limit(self.config.timeouts.drain);
        let log = log::install_unless_subscribed(&self.config.log)?;
        panics::install_hook();
        if let Err(error) = resources::raise_open_file_limit() {
            tracing::warn!(%error, "cannot raise the open-file limit");
        }
        let process = Process::take_over(log, predecessor, sockets)?;
        Launch::prepare(self.config, Environment::real(), Some(process))
    }

    /// Like [`run`](Self::run), for a protocol without state: `on_data` is
    /// [that callback](Service::on_data).
    ///
    /// ```no_run
    /// coreloop::Server::new(Default::default()).serve(|stream, input| {
    ///     if let Some(line) = input.line(1024)? {
    ///         writeln!(stream, "{} bytes", line.len());
    ///     }
    ///     Ok(())
    /// })?;
    /// # coreloop::Result::<()>::Ok(())
    /// ```
    pub fn serve(
        self,
        on_data: impl Fn(&mut Stream, &mut Input) -> Result + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let on_data = Arc::new(on_data);
        self.run(move |_| Ok(Stateless(on_data.clone())))
    }

    /// Starts the server on threads of its own, and returns once it accepts connections.
    ///
    /// This touches nothing that the process shares, which suits tests and embedding: signals,
    /// the panic hook, the open-file limit and the subscriber are yours. So the `[log]` settings
    /// apply to the server only if you pass them to [`install_log`](crate::install_log) or a
    /// [`LogLayer`](crate::LogLayer).
    pub fn start<S: Service>(
        self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Result<Running<S>, Error> {
        self.config.validate()?;
        log::end_early_log();
        Running::start(
            Launch::prepare(self.config, Environment::real(), None)?,
            make,
        )
    }
}
