//! Where the old process's workers send what they save.

use crate::error::Result;
use crate::net::socket::Socket;
use crate::saved::records::{self, Descriptors, Record};
use crate::saved::{items, wire};
use crate::sys::Mutex;
use serde::Serialize;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::MutexGuard;

/// A descriptor for the new process, which stays open in this one.
#[derive(Clone, Copy)]
pub(crate) enum Passed<'a> {
    Fd(BorrowedFd<'a>),
    Socket(&'a Socket),
}

/// The way to the new process: a Unix socket, or memory in a test server.
pub(crate) trait Channel: Send {
    fn send(&mut self, kind: u8, body: Vec<u8>, passed: &[Passed]) -> Result;
}

impl Channel for UnixStream {
    fn send(&mut self, kind: u8, body: Vec<u8>, passed: &[Passed]) -> Result {
        let fds = passed.iter().map(|one| match *one {
            Passed::Fd(fd) => Some(fd),
            Passed::Socket(socket) => socket.kernel().map(AsFd::as_fd),
        });
        let fds: Option<Vec<_>> = fds.collect();
        Ok(wire::send_encoded(
            self,
            kind,
            &body,
            &fds.ok_or("a socket has no descriptor")?,
        )?)
    }
}

/// A channel that all workers share, with the number of descriptors that it has carried.
pub(crate) struct Outlet(Mutex<(Box<dyn Channel>, u32)>);

impl Outlet {
    pub(crate) fn new(channel: impl Channel + 'static) -> Self {
        Self(Mutex::new((Box::new(channel), 0)))
    }

    pub(crate) fn send<R: Record>(&self, record: &R) -> Result {
        let mut body = Vec::new();
        records::encode(record, &mut body)?;
        self.lock().0.send(R::KIND, body, &[])
    }

    /// Passes at most [`wire::MAX_DESCRIPTORS`], and returns the number of the first.
    pub(super) fn pass(&self, passed: &[Passed]) -> Result<u32> {
        let mut body = Vec::new();
        records::encode(&Descriptors {}, &mut body)?;
        let (channel, count) = &mut *self.lock();
        channel.send(Descriptors::KIND, body, passed)?;
        Ok(std::mem::replace(count, *count + passed.len() as u32))
    }

    fn lock(&self) -> MutexGuard<'_, (Box<dyn Channel>, u32)> {
        self.0.lock()
    }
}

/// Sends the items of one service on one worker.
pub(crate) struct ItemWriter<'a> {
    /// Absent if the new process takes no state for the service.
    outlet: Option<&'a Outlet>,
    worker: u32,
    service: u16,
    run: Vec<u8>,
    /// The first error, which fails the upgrade even if the service ignores it.
    error: Option<String>,
}

impl<'a> ItemWriter<'a> {
    pub(super) fn new(outlet: Option<&'a Outlet>, worker: usize, service: usize) -> Self {
        Self {
            outlet,
            worker: worker as u32,
            service: service as u16,
            run: Vec::new(),
            error: None,
        }
    }

    pub(crate) fn push(&mut self, item: &impl Serialize) -> Result {
        let pushed = items::push(&mut self.run, item).and_then(|()| match self.run.len() {
            ..items::FULL => Ok(()),
            _ => self.flush(),
        });
        pushed.inspect_err(|error| _ = self.error.get_or_insert_with(|| error.to_string()))
    }

    pub(super) fn finish(mut self) -> Result {
        self.error
            .take()
            .map_or_else(|| self.flush(), |error| Err(error.into()))
    }

    fn flush(&mut self) -> Result {
        let record = records::Items {
            worker: self.worker,
            service: self.service,
            items: &self.run,
        };
        let outlet = self.outlet.filter(|_| !self.run.is_empty());
        let sent = outlet.map_or(Ok(()), |outlet| outlet.send(&record));
        self.run.clear();
        sent
    }
}
