//! A server that runs on threads of its own.

use super::launch::Launch;
use super::reload::Reloader;
use crate::conn::ServiceId;
use crate::error::{Error, Result};
use crate::net::address::Address;
use crate::observe::metrics::Snapshot;
use crate::service::{Handle, Service, ServiceRegistry, find_service};
use crate::shared::environment::Environment;
use crate::shared::messages::Report;
use crate::shared::status::ServerStatus;
use crate::worker::state::WorkerHandle;
use crate::worker::thread::Routing;
use coreloop_config::Config;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

/// A server on threads of its own, from [`Server::start`](crate::Server::start). `S` is the
/// service that was passed to `start`.
///
/// Dropping a `Running` shuts the server down, and waits until it has stopped.
///
/// ```
/// # use doctest::*;
/// use std::io::{Read, Write};
///
/// let config = "[[listen]]\naddress = '127.0.0.1:0'".parse()?;
/// let server = Server::new(config).start(|_| Ok(App::default()))?;
///
/// let (mut client, mut echo) = (std::net::TcpStream::connect(server.address())?, [0; 5]);
/// client.write_all(b"hello")?;
/// client.read_exact(&mut echo)?;
/// assert_eq!(&echo, b"hello");
/// # drop(client);
///
/// server.shutdown();
/// server.join()?;
/// # Result::<()>::Ok(())
/// ```
#[must_use = "dropping it shuts the server down"]
pub struct Running<S = ()> {
    addresses: Vec<Address>,
    admin: Option<Address>,
    reloader: Arc<Reloader>,
    routing: Routing,
    mailboxes: Arc<[WorkerHandle]>,
    status: Arc<ServerStatus>,
    workers: Vec<Handle<S>>,
    dispatcher: Option<JoinHandle<Result<(), Error>>>,
}

impl<S> Running<S> {
    /// `main` is the service whose type is `S`.
    pub(super) fn start(
        config: Config,
        services: ServiceRegistry,
        main: Option<ServiceId>,
    ) -> Result<Self, Error> {
        let routing = services.route(&config.listen)?;
        let launch = Launch::prepare(config, Environment::real(false), &routing, None)?;
        let mut running = Self {
            addresses: launch.listeners().addresses(),
            admin: launch.listeners().admin_address(),
            reloader: launch.reloader(),
            routing,
            mailboxes: launch.workers().handles.clone(),
            status: launch.workers().shared.status.clone(),
            workers: Vec::new(),
            dispatcher: None,
        };
        running.workers = main.map(|id| running.handles_of(id)).unwrap_or_default();
        let (serving, started) = mpsc::channel();
        let run = move || launch.run(services, move || _ = serving.send(()));
        let dispatcher = thread::Builder::new().name("dispatcher".into()).spawn(run);
        running.dispatcher = Some(dispatcher.map_err(Error::cannot("start the dispatcher"))?);
        if started.recv().is_err() {
            running.wait()?;
        }
        Ok(running)
    }

    /// The first listener's address, with the port that the system chose for port 0.
    /// Panics if there is no listener.
    pub fn address(&self) -> &Address {
        &self.addresses[0]
    }

    /// Every address that was bound, in the order of the settings.
    pub fn addresses(&self) -> &[Address] {
        &self.addresses
    }

    /// The address of the admin endpoint, if there is one.
    pub fn admin_address(&self) -> Option<&Address> {
        self.admin.as_ref()
    }

    /// The figures that `/metrics` shows.
    pub fn metrics(&self) -> Snapshot {
        self.status.metrics().snapshot()
    }

    /// Changes to these settings, as far as a reload can, and returns when the workers have them.
    /// After an error nothing has changed. To read the file again, pass [`Config::reload`].
    pub fn reload_with(&self, config: Config) -> Result<(), Error> {
        self.reloader.replace(config, || ())
    }

    /// A handle to the service `S` for each worker, by index.
    pub fn workers(&self) -> &[Handle<S>] {
        &self.workers
    }

    /// A handle to the service `T` for each worker. This fails as [`Worker::service`](crate::Worker::service) does.
    ///
    /// ```
    /// # use doctest::*;
    /// # let config = any_port();
    /// let server = Server::new(config).on("main", |_| Ok(Lobby::default())).start_services()?;
    /// let (sender, news) = std::sync::mpsc::channel();
    /// server.handles::<Lobby>()?[0].post(move |lobby, _| _ = sender.send(lobby.news.len()))?;
    /// assert_eq!(news.recv()?, 0);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn handles<T: Service>(&self) -> Result<Vec<Handle<T>>> {
        Ok(self.handles_of(find_service::<T>(self.routing.drivers.iter().copied())?))
    }

    fn handles_of<T>(&self, service: ServiceId) -> Vec<Handle<T>> {
        let handle = |worker| Handle::new(&self.mailboxes, &self.status, worker, service);
        (0..self.mailboxes.len()).map(handle).collect()
    }

    /// Begins a graceful shutdown, and returns at once.
    pub fn shutdown(&self) {
        self.status.report(Report::Shutdown);
    }

    /// Waits until the server has stopped: after a shutdown, or because a worker failed.
    pub fn join(mut self) -> Result<(), Error> {
        self.wait()
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.dispatcher.take().map_or(Ok(()), |thread| {
            thread
                .join()
                .unwrap_or_else(|panic| panic::resume_unwind(panic))
        })
    }
}

impl<S> Drop for Running<S> {
    fn drop(&mut self) {
        self.shutdown();
        let _ = self.dispatcher.take().map(JoinHandle::join); // A failure has been logged.
    }
}

impl<S> fmt::Debug for Running<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Running")
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}
