//! How a response with status 101 names the service that takes its connection over.

use crate::error::Result;
use crate::sys::Mutex;
use crate::worker::state::WorkerContext;
use std::sync::Arc;

/// Hands over the connection in a slot.
type Hand = Box<dyn FnOnce(&mut WorkerContext, usize) -> Result + Send>;

/// An extension of a response, which therefore has to be `Clone` and `Sync`.
#[derive(Clone)]
pub(crate) struct Handover(Arc<Mutex<Option<Hand>>>);

impl Handover {
    #[cfg(feature = "websocket")]
    pub(crate) fn new(
        hand: impl FnOnce(&mut WorkerContext, usize) -> Result + Send + 'static,
    ) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(hand)))))
    }

    pub(super) fn run(self, w: &mut WorkerContext, index: usize) -> Result {
        let hand = self.0.lock().take();
        hand.ok_or("a response that upgrades a connection cannot be sent twice")?(w, index)
    }
}
