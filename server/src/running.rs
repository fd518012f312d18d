use crate::address::Address;
use crate::dispatcher::Launch;
use crate::error::{Error, Result};
use crate::worker::{Handle, Service, Worker};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::{fmt, panic};

/// A server on threads of its own, from [`Server::start`](crate::Server::start).
///
/// Dropping it shuts the server down, and waits for that.
#[must_use = "dropping it shuts the server down"]
pub struct Running<S: Service> {
    addresses: Vec<Address>,
    workers: Vec<Handle<S>>,
    dispatcher: Option<JoinHandle<Result<(), Error>>>,
}

impl<S: Service> Running<S> {
    pub(crate) fn start(
        launch: Launch<S>,
        make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let (addresses, workers) = (launch.addresses(), launch.handles());
        let (serving, started) = mpsc::channel();
        let run = move || launch.run(make, None, move || _ = serving.send(()));
        let dispatcher = thread::Builder::new().name("dispatcher".into()).spawn(run);
        let dispatcher = Some(dispatcher.map_err(Error::cannot("start the dispatcher"))?);
        let mut running = Self {
            addresses,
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
