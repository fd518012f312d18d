//! The life of a worker's thread.

use super::{Host, Report, ServerShared, Service, Worker};
use crate::error::{Error, Result};
use crate::net::udp::UdpSocket;
use crate::observe::log;
use crate::observe::panics;
use crate::shared::cores;
use coreloop_loop::{Loop, Mailbox};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

/// As much as a main thread gets. Only what is used takes memory.
const STACK: usize = 8 << 20;

/// A worker that has yet to get its thread.
pub(crate) struct WorkerBuilder<S: Service> {
    pub(crate) index: usize,
    pub(crate) crew: Arc<ServerShared<S>>,
    pub(crate) mailbox: Mailbox<Host<S>>,
    pub(crate) udp: Vec<UdpSocket>,
    pub(crate) core: Option<usize>,
}

impl<S: Service> WorkerBuilder<S> {
    pub(crate) fn spawn(
        self,
        name: String,
        make: impl FnOnce(&mut Worker<S>) -> Result<S> + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let (worker, report) = (self.index, self.crew.report.clone());
        let live = move || {
            panics::mark_worker();
            log::mark_loop_thread();
            let result =
                panics::catch(|| self.work(make)).unwrap_or_else(|panic| Err(panic.into_error()));
            report(Report::Exited(
                worker,
                result.map_err(|cause| Error::Worker { worker, cause }),
            ));
        };
        Builder::new()
            .name(name.clone())
            .stack_size(STACK)
            .spawn(live)
            .map_err(Error::cannot(format_args!("start {name}")))
    }

    /// Builds its loop and its service, on the calling thread.
    pub(crate) fn start(
        self,
        make: impl FnOnce(&mut Worker<S>) -> Result<S>,
    ) -> Result<(Loop<Host<S>>, Host<S>)> {
        let mut lp = Loop::with_mailbox(self.mailbox).map_err(Error::cannot("create its loop"))?;
        let host = Host::new(&mut lp, self.index, self.crew.clone(), self.udp, make)?;
        // Only now, so that threads which the factory started keep the whole mask.
        self.core.map(cores::pin).transpose()?;
        (self.crew.report)(Report::Started);
        Ok((lp, host))
    }

    fn work(self, make: impl FnOnce(&mut Worker<S>) -> Result<S>) -> Result {
        let (mut lp, mut host) = self.start(make)?;
        lp.run(&mut host)
            .map_err(Error::cannot("wait for events"))?;
        host.finish(&mut lp)
    }
}
