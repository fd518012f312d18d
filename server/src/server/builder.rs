//! The ways to start a server.

use super::launch::Launch;
use super::running::Running;
use crate::conn::{Input, Stream};
use crate::error::{Error, Result};
use crate::listen::Inherited;
use crate::observe::{log, panics};
use crate::process::control::Process;
use crate::process::predecessor::Predecessor;
use crate::process::signals;
use crate::service::{Listeners, Service, ServiceRegistry, Stateless, Worker};
use crate::shared::environment::Environment;
use crate::shared::resources;
use crate::task::{AsyncConn, AsyncService};
use coreloop_config::Config;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// A server that has not started yet.
///
/// Each function `make` that you pass runs once on each worker's thread, and builds that worker's
/// [`Service`]. No connection is accepted until all have returned, and if one fails, the server
/// doesn't start.
///
/// A server can have several services, each with its own session and event types. A worker builds
/// them in the order in which they were added.
///
/// ```
/// # use coreloop::{Config, Result, Server};
/// # use doctest::{App, Lobby, expect_answer};
/// # fn main() -> Result {
/// # let _client = expect_answer("hello\n", "hello\n");
/// Server::new(Config::load("server.toml")?)
///     .service(|_| Ok(Lobby::default())) // A service without a listener.
///     .run(|_| Ok(App::default()))?; // The service for all listeners.
/// # Ok(()) }
/// ```
pub struct Server {
    config: Config,
    services: ServiceRegistry,
}

impl Server {
    /// A server with these settings.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            services: ServiceRegistry::new(),
        }
    }

    /// Adds a service for the listeners of this name. Start-up fails if the settings have none.
    ///
    /// ```
    /// # use doctest::*;
    /// let config = "
    ///     listen = [{ name = 'echo', address = '127.0.0.1:7000' }, { name = 'lobby', address = '127.0.0.1:7001' }]
    /// ";
    /// let server = Server::new(config.parse()?)
    ///     .on("echo", |_| Ok(App::default()))
    ///     .on("lobby", |_| Ok(Lobby::default())); // A program would now call `run_services`.
    ///
    /// let server = TestServer::from_server(server, None)?;
    /// let client = server.connect_to("lobby", None);
    /// client.send("hello\n");
    /// assert_eq!(client.read_text(), "guest: hello\n");
    /// # Result::<()>::Ok(())
    /// ```
    #[must_use]
    pub fn on<S: Service>(
        mut self,
        listener: &str,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        self.services.add(Listeners::Named(listener.into()), make);
        self
    }

    /// Adds a service without a listener, such as a client for a backend. The service has the connections
    /// that it [opens](Worker::connect) or is [handed](crate::Conn::hand_to), and other services
    /// reach it through [`Worker::service`].
    #[must_use]
    pub fn service<S: Service>(
        mut self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        self.services.add(Listeners::None, make);
        self
    }

    /// Has each worker host a current-thread runtime of tokio, on the worker's own thread. Libraries that
    /// call `tokio::spawn`, `tokio::net` and `tokio::time` then work in callbacks, in tasks and where a
    /// service is built. This needs the cargo feature `tokio`, which by itself changes nothing.
    ///
    /// ```
    /// # use doctest::*;
    /// # let _client = expect_answer("", "tokio's timer has fired\n");
    /// Server::new(Config::load("server.toml")?).with_tokio().run_async(async |conn| {
    ///     tokio::time::sleep(Duration::from_millis(1)).await;
    ///     conn.write("tokio's timer has fired\n");
    ///     Ok(())
    /// })?;
    /// # Result::<()>::Ok(())
    /// ```
    #[cfg(feature = "tokio")]
    #[must_use]
    pub fn with_tokio(mut self) -> Self {
        self.services.hosts_tokio = true;
        self
    }

    /// Serves until SIGTERM or SIGINT, and then shuts down gracefully. A second signal skips the
    /// wait. SIGHUP reloads the settings, SIGUSR1 reopens the log, and SIGUSR2 hands over to the
    /// program now on disk. Once `run` has returned, SIGUSR1 is ignored, and the others act as they
    /// did before.
    ///
    /// The service from `make` gets all listeners that [`on`](Self::on) has not named.
    ///
    /// This takes charge of the process. Unless `tracing` has a subscriber, it installs the
    /// [`LogLayer`](crate::LogLayer), which also gets the records of the `log` crate. It sends
    /// workers' panics to the log in place of standard error, raises the soft open-file limit to
    /// the hard one, and talks to systemd if that asks.
    pub fn run<S: Service>(
        mut self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        self.services.add(Listeners::Others, make);
        self.run_services()
    }

    /// Like [`run`](Self::run), with a [task](crate::task) for each client, which runs `handler`. See
    /// [`AsyncService::new`].
    ///
    /// ```
    /// # use doctest::*;
    /// # let _client = expect_answer("hello\n", "5 bytes\n");
    /// Server::new(Config::load("server.toml")?).run_async(async |mut conn| {
    ///     loop {
    ///         let line = conn.line(1024).await?;
    ///         writeln!(conn, "{} bytes", line.len());
    ///     }
    /// })?;
    /// # Result::<()>::Ok(())
    /// ```
    pub fn run_async<F>(self, handler: F) -> Result<(), Error>
    where
        F: AsyncFn(AsyncConn) -> Result + Send + Sync + 'static,
    {
        let handler = Arc::new(handler);
        self.run(move |_| Ok(AsyncService::shared(handler.clone())))
    }

    /// Like [`run`](Self::run), with only the services that have been added. Start-up fails if a
    /// listener has none.
    pub fn run_services(self) -> Result<(), Error> {
        let (predecessor, sockets) = Predecessor::find()
            .map_err(io::Error::other)
            .map_err(Error::cannot("take over from the old process"))?;
        // Signals stay caught until the log is written.
        let _signals = signals::ReleaseGuard;
        let result = self.take_over(predecessor.clone(), sockets);
        if let (Err(error), Some(predecessor)) = (&result, predecessor) {
            let _ = predecessor.tell(&error.to_string());
        }
        log::finish_all(Duration::MAX);
        log::cancel_exit();
        result
    }

    fn take_over(
        self,
        predecessor: Option<Predecessor>,
        sockets: Vec<Inherited>,
    ) -> Result<(), Error> {
        let (config, services) = self.into_parts();
        config.validate()?;
        log::set_exit_limit(config.timeouts.drain);
        let log = log::install_unless_subscribed(&config.log)?;
        panics::install_hook();
        if let Err(error) = resources::raise_open_file_limit() {
            tracing::warn!(%error, "cannot raise the open-file limit");
        }
        let process = Process::take_over(log, predecessor, sockets)?;
        let routing = services.route(&config.listen)?;
        Launch::prepare(config, Environment::real(true), &routing, Some(process))?
            .run(services, || ())
    }

    /// Like [`run`](Self::run), for a protocol without state: `on_data` is
    /// [that callback](Service::on_data).
    ///
    /// ```
    /// # use doctest::*;
    /// # let _client = expect_answer("hello\n", "5 bytes\n");
    /// Server::new(Config::load("server.toml")?).serve(|stream, input| {
    ///     if let Some(line) = input.line(1024)? {
    ///         writeln!(stream, "{} bytes", line.len());
    ///     }
    ///     Ok(())
    /// })?;
    /// # Result::<()>::Ok(())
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
        mut self,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Result<Running<S>, Error> {
        let last = self.services.add(Listeners::Others, make);
        self.start_with(Some(last))
    }

    /// Like [`start`](Self::start), with only the services that have been added.
    pub fn start_services(self) -> Result<Running, Error> {
        self.start_with(None)
    }

    fn start_with<S>(self, main: Option<crate::conn::ServiceId>) -> Result<Running<S>, Error> {
        let (config, services) = self.into_parts();
        config.validate()?;
        log::end_early_log();
        Running::start(config, services, main)
    }

    /// The services end with the built-in one, which has the connections that tasks open.
    pub(crate) fn into_parts(mut self) -> (Config, ServiceRegistry) {
        self.services.add(Listeners::None, AsyncService::built_in);
        (self.config, self.services)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Server")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}
