//! A server that a service connects to in a test.

use super::peer::Peer;
use super::simulation::Simulation;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

/// A server that the service can connect to, from [`TestServer::listen`](super::TestServer::listen).
///
/// This needs the cargo feature `testing`.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let database = server.listen("db:5432");
/// assert!(database.accept().is_none());
/// let endpoint = "db:5432".parse()?;
/// server.with(0, |_, worker| worker.connect(&endpoint, ()).write("hello"));
/// assert_eq!(database.accept().unwrap().read_text(), "hello");
/// # Result::<()>::Ok(())
/// ```
pub struct Backend<S = ()> {
    simulation: Rc<RefCell<Simulation>>,
    address: String,
    of: PhantomData<fn(&mut S)>,
}

impl<S> Backend<S> {
    pub(super) fn new(simulation: &Rc<RefCell<Simulation>>, address: &str) -> Self {
        simulation.borrow().network().listen(address);
        Self {
            simulation: simulation.clone(),
            address: address.into(),
            of: PhantomData,
        }
    }

    /// The next connection that the service has made to this backend.
    pub fn accept(&self) -> Option<Peer> {
        self.simulation.borrow_mut().settle();
        let (connection, address) = self.simulation.borrow().network().accept(&self.address)?;
        Some(Peer::new(connection, address, &self.simulation))
    }
}

impl<S> Drop for Backend<S> {
    fn drop(&mut self) {
        self.simulation
            .borrow()
            .network()
            .stop_listening(&self.address);
    }
}

impl<S> fmt::Debug for Backend<S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.address).finish()
    }
}
