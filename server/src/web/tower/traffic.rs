//! What is under way on one connection: requests, their bodies, and responses that hyper has yet to write.

use super::handover::Handover;
use super::io::Link;
use super::request_body::{Patience, Upload};
use crate::conn::Account;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

pub(super) struct Traffic {
    pub(super) link: Arc<Link>,
    pub(super) is_http2: bool,
    pub(super) worker_account: Account,
    /// Counts the data of request bodies that handlers hold.
    pub(super) held: Account,
    /// Requests that have begun, and those of them whose responses have not ended.
    pub(super) begun: Cell<u64>,
    pub(super) active: Cell<usize>,
    pub(super) uploads: RefCell<Vec<Arc<Upload>>>,
    /// The bytes of responses that hyper holds, and the part of them that is in small pieces.
    pub(super) unsent: Cell<usize>,
    pub(super) unsent_small: Cell<usize>,
    /// All bytes of responses that hyper has ever written.
    pub(super) sent: Cell<u64>,
    /// The connection's task, while that must hear when no request is active any more.
    pub(super) watcher: Cell<Option<Waker>>,
    /// The responses that have begun since the server began to shut down.
    pub(super) served_in_drain: Cell<u8>,
    /// A response has ended HTTP, and may have named the service that takes the connection over.
    pub(super) is_upgraded: Cell<bool>,
    pub(super) handover: Cell<Option<Handover>>,
}

impl Traffic {
    pub(super) fn new(link: Arc<Link>, is_http2: bool, worker_account: Account) -> Rc<Self> {
        Rc::new(Self {
            link,
            is_http2,
            worker_account,
            held: Account::default(),
            begun: Cell::new(0),
            active: Cell::new(0),
            uploads: RefCell::default(),
            unsent: Cell::new(0),
            unsent_small: Cell::new(0),
            sent: Cell::new(0),
            watcher: Cell::new(None),
            served_in_drain: Cell::new(0),
            is_upgraded: Cell::new(false),
            handover: Cell::new(None),
        })
    }

    pub(super) fn begin_upload(&self, patience: Patience) -> Arc<Upload> {
        let upload = Upload::new([self.worker_account.clone(), self.held.clone()], patience);
        let uploads = &mut *self.uploads.borrow_mut();
        if uploads.len() == uploads.capacity() {
            // Finished uploads are removed only now and at a tick. Doubling the room keeps that rare.
            uploads.retain(Upload::is_under_way);
            uploads.reserve(uploads.len());
        }
        uploads.push(upload.clone());
        upload
    }
}

/// Counts one request as active, from its head to the end of its response.
pub(super) struct ActiveRequest(Rc<Traffic>);

impl ActiveRequest {
    #[inline]
    pub(super) fn begin(traffic: &Rc<Traffic>) -> Self {
        traffic.begun.update(|begun| begun + 1);
        traffic.active.update(|active| active + 1);
        Self(traffic.clone())
    }

    #[inline]
    pub(super) fn traffic(&self) -> &Rc<Traffic> {
        &self.0
    }
}

impl Drop for ActiveRequest {
    #[inline]
    fn drop(&mut self) {
        self.0.active.update(|active| active - 1);
        if self.0.active.get() == 0
            && let Some(watcher) = self.0.watcher.take()
        {
            watcher.wake();
        }
    }
}
