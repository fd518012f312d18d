use crate::error::{Error, Result};
use crate::net::address::Address;
use crate::observe::metrics::Snapshot;
use crate::server::dispatcher::{Launch, Reloader};
use crate::worker::{Handle, Service, Worker};
use coreloop_config::Config;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

/// A server on threads of its own, from [`Server::start`](crate::Server::start).
///
/// Dropping it shuts the server down, and waits for that.
///
/// ```
/// # use coreloop::{Result, Running, Service};
/// # use std::{io::Write, net::TcpStream};
/// fn greet_and_stop<S: Service>(server: Running<S>) -> Result {
///     TcpStream::connect(server.address())?.write_all(b"hello\n")?;
///     server.shutdown();
///     Ok(server.join()?)
/// }
/// ```
#[must_use = "dropping it shuts the server down"]
pub struct Running<S: Service> {
    addresses: Vec<Address>,
    admin: Option<Address>,
    reloader: Arc<Reloader<S>>,
    workers: Vec<Handle<S>>,
    dispatcher: Option<JoinHandle<Result<(), Error>>>,
}

impl<S: Service> Running<S> {
    pub(crate) fn start(
        launch: Launch<S>,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (addresses, workers) = (launch.bound.addresses(), launch.handles());
        let (admin, reloader) = (launch.bound.admin_address(), launch.reloader.clone());
        let (serving, started) = mpsc::channel();
        let run = move || launch.run(make, move || _ = serving.send(()));
        let dispatcher = thread::Builder::new().name("dispatcher".into()).spawn(run);
        let dispatcher = Some(dispatcher.map_err(Error::cannot("start the dispatcher"))?);
        let mut running = Self {
            addresses,
            admin,
            reloader,
            workers,
            dispatcher,
        };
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
        self.workers[0].metrics()
    }

    /// Changes to these settings, as far as a reload can, and returns when the workers have them.
    /// After an error nothing has changed. To read the file again, pass [`Config::reload`].
    pub fn reload_with(&self, config: Config) -> Result<(), Error> {
        self.reloader.replace(config)
    }

    /// A handle for each worker, by index.
    pub fn workers(&self) -> &[Handle<S>] {
        &self.workers
    }

    /// Begins a graceful shutdown, and returns at once.
    pub fn shutdown(&self) {
        self.workers[0].shutdown();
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

impl<S: Service> Drop for Running<S> {
    fn drop(&mut self) {
        self.shutdown();
        let _ = self.dispatcher.take().map(JoinHandle::join); // A failure has been logged.
    }
}

impl<S: Service> fmt::Debug for Running<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Running")
            .field("addresses", &self.addresses)
            .finish_non_exhaustive()
    }
}
