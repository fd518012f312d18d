//! A handler's state in an upgrade.

use super::context::WebSocket;
use super::handler::Handler;
use crate::error::Result;
use crate::service::{Persist, Saver, Worker};
use serde::{Deserialize, Serialize};

/// What [`Persist`] is for a service, this is for a [`Handler`]. It has the same items.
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
