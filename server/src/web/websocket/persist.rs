//! A handler's state in an upgrade.

use super::context::WebSocket;
use super::handler::Handler;
use crate::error::Result;
use crate::service::{Persist, Saver, Worker};
use serde::{Deserialize, Serialize};

/// A [`Handler`] whose own state goes to the new process of an upgrade. This has the same items as
/// [`Persist`] has for a service, and needs the cargo features `upgrade` and `websocket`.
///
/// ```
/// # use doctest::*;
/// # use coreloop::web::websocket::*;
/// struct Visits(u64);
///
/// impl Handler for Visits {
///     const UPGRADE: Upgrade<WebSocket<Self>> = Upgrade::ALL;
///     // …
/// #   type Session = ();
/// #   type Event = ();
/// #   fn on_message(&mut self, _: &mut Socket<Self>, _: &mut (), _: Message) -> Result { Ok(()) }
/// }
///
/// impl PersistHandler for Visits {
///     type Item<'a> = u64;
///
///     fn save(&mut self, _: &mut Worker<WebSocket<Self>>, saver: &mut Saver<WebSocket<Self>>) -> Result {
///         saver.save(&self.0)
///     }
///
///     fn restore(&mut self, _: &mut Worker<WebSocket<Self>>, visits: u64) -> Result {
///         self.0 += visits;
///         Ok(())
///     }
/// }
///
/// let server = TestServer::new("threads = 2".parse()?, |_| Ok(WebSocket::new(Visits(5))))?;
/// server.upgrade("threads = 1".parse()?, |_| Ok(WebSocket::new(Visits(0))))?;
/// assert_eq!(server.with(0, |visits, _| visits.0), 10);
/// # Result::<()>::Ok(())
/// ```
#[allow(unused_variables)]
pub trait PersistHandler: Handler {
    /// See [`Persist::Item`].
    type Item<'a>: Serialize + Deserialize<'a>;

    /// See [`Persist::save`].
    fn save(
        &mut self,
        worker: &mut Worker<WebSocket<Self>>,
        saver: &mut Saver<WebSocket<Self>>,
    ) -> Result;

    /// See [`Persist::owner`].
    fn owner(worker: &Worker<WebSocket<Self>>, item: &Self::Item<'_>) -> usize {
        worker.index()
    }

    /// See [`Persist::restore`].
    fn restore(&mut self, worker: &mut Worker<WebSocket<Self>>, item: Self::Item<'_>) -> Result;

    /// See [`Persist::resume`].
    fn resume(&mut self, worker: &mut Worker<WebSocket<Self>>) -> Result {
        Ok(())
    }
}

impl<H: PersistHandler> Persist for WebSocket<H> {
    type Item<'a> = H::Item<'a>;

    fn save(&mut self, worker: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
        self.handler.save(worker, saver)
    }

    fn owner(worker: &Worker<Self>, item: &Self::Item<'_>) -> usize {
        H::owner(worker, item)
    }

    fn restore(&mut self, worker: &mut Worker<Self>, item: Self::Item<'_>) -> Result {
        self.handler.restore(worker, item)
    }

    fn resume(&mut self, worker: &mut Worker<Self>) -> Result {
        self.handler.resume(worker)
    }
}
