//! What the new process has received, sorted by the old process's workers.

use crate::error::Result;
use crate::net::socket::Socket;
use crate::saved::records::{self, Record};
use crate::sys::Mutex;
use bytes::Bytes;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

/// More workers than a connection's id can name.
const MAX_WORKERS: u32 = 1 << 10;

#[derive(Default)]
pub(crate) struct Arrivals {
    pub(crate) workers: Vec<OldWorker>,
    pub(crate) relays: Vec<records::Relay>,
    pub(crate) descriptors: Descriptors,
    /// Present once all has come.
    pub(crate) end: Option<records::End>,
}

/// What one of the old process's workers has sent.
#[derive(Default)]
pub(crate) struct OldWorker {
    pub(crate) record: records::Worker,
    /// Records of items, which are decoded by the worker that restores them.
    pub(super) items: Vec<Vec<u8>>,
    pub(super) shared: Vec<Bytes>,
    pub(super) connections: Vec<records::Connection>,
}

impl Arrivals {
    pub(crate) fn add(&mut self, kind: u8, body: Vec<u8>, sockets: Vec<Socket>) -> Result {
        self.descriptors
            .0
            .lock()
            .extend(sockets.into_iter().map(Descriptor::Unused));
        match kind {
            records::Descriptors::KIND => {}
            records::Items::KIND => {
                let worker = records::decode::<records::Items>(&body)?.worker;
                self.worker(worker)?.items.push(body);
            }
            records::Shared::KIND => {
                let records::Shared { worker, bytes } = records::decode(&body)?;
                self.worker(worker)?
                    .shared
                    .push(Bytes::copy_from_slice(bytes));
            }
            records::Connections::KIND => {
                let records::Connections {
                    worker,
                    connections,
                } = records::decode(&body)?;
                self.worker(worker)?.connections.extend(connections);
            }
            records::Worker::KIND => {
                let record: records::Worker = records::decode(&body)?;
                let worker = self.worker(record.index)?;
                worker.record = record;
            }
            records::Relay::KIND => self.relays.push(records::decode(&body)?),
            records::End::KIND => self.end = Some(records::decode(&body)?),
            _ => return Err(format!("a record has the unknown kind {kind}").into()),
        }
        Ok(())
    }

    fn worker(&mut self, index: u32) -> Result<&mut OldWorker> {
        if index >= MAX_WORKERS {
            return Err(format!("a record names worker {index}").into());
        }
        let len = self.workers.len().max(index as usize + 1);
        self.workers.resize_with(len, OldWorker::default);
        Ok(&mut self.workers[index as usize])
    }
}

/// The descriptors that have come, by their numbers.
#[derive(Default)]
pub(crate) struct Descriptors(Mutex<Vec<Descriptor>>);

enum Descriptor {
    /// Of any kind: a file also waits here as a socket.
    Unused(Socket),
    File(Arc<File>),
    Taken,
}

impl Descriptors {
    pub(super) fn take_socket(&self, number: u32) -> Result<Socket> {
        self.with(number, |place| {
            match std::mem::replace(place, Descriptor::Taken) {
                Descriptor::Unused(socket) => Some(socket),
                _ => None,
            }
        })
    }

    pub(crate) fn take_fd(&self, number: u32) -> Result<OwnedFd> {
        match self.take_socket(number)? {
            Socket::Kernel(socket) => Ok(socket.into()),
            _ => Err(format!("descriptor {number} is not the kernel's").into()),
        }
    }

    /// A file, which several connections may have queued.
    pub(super) fn file(&self, number: u32) -> Result<Arc<File>> {
        self.with(number, |place| {
            let file = match std::mem::replace(place, Descriptor::Taken) {
                Descriptor::Unused(Socket::Kernel(fd)) => Arc::new(OwnedFd::from(fd).into()),
                Descriptor::File(file) => file,
                _ => return None,
            };
            *place = Descriptor::File(file.clone());
            Some(file)
        })
    }

    fn with<R>(&self, number: u32, f: impl FnOnce(&mut Descriptor) -> Option<R>) -> Result<R> {
        let mut all = self.0.lock();
        let found = all.get_mut(number as usize).and_then(f);
        found.ok_or_else(|| format!("descriptor {number} has not come, or is named twice").into())
    }
}
