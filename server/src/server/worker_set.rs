//! The workers as the dispatcher sees them: which still run, and how they are stopped.
//!
//! Stopping has two steps, so that no accepted post is lost. First each worker sends its last
//! posts, and only then do the mailboxes close.

use crate::error::Error;
use crate::shared::messages::Command;
use crate::shared::state::ServerShared;
use crate::worker::state::WorkerHandle;
use crate::worker::thread::Routing;
use std::sync::Arc;
use std::thread::JoinHandle;
use tracing::error;

pub(super) struct WorkerSet {
    shared: Arc<ServerShared>,
    mailboxes: Arc<[WorkerHandle]>,
    #[cfg_attr(not(feature = "upgrade"), expect(dead_code))]
    routing: Routing,
    threads: Vec<Option<JoinHandle<()>>>,
    /// The workers that have not exited.
    running: Vec<usize>,
    /// Once stopping has begun, the workers that may still post to others.
    posting: Option<Vec<usize>>,
    /// The first thing that went wrong.
    failure: Option<Error>,
}

impl WorkerSet {
    pub(super) fn new(
        shared: Arc<ServerShared>,
        mailboxes: Arc<[WorkerHandle]>,
        routing: Routing,
    ) -> Self {
        Self {
            running: (0..mailboxes.len()).collect(),
            shared,
            mailboxes,
            routing,
            threads: Vec::new(),
            posting: None,
            failure: None,
        }
    }

    pub(super) fn shared(&self) -> &Arc<ServerShared> {
        &self.shared
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn mailboxes(&self) -> &Arc<[WorkerHandle]> {
        &self.mailboxes
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn routing(&self) -> &Routing {
        &self.routing
    }

    /// Takes the thread of the next worker.
    pub(super) fn add_thread(&mut self, thread: JoinHandle<()>) {
        self.threads.push(Some(thread));
    }

    /// Like `ServerShared::command`, but the command overtakes the posts that wait for the worker.
    pub(super) fn command_ahead(&self, worker: usize, command: Command) {
        let _ = self.mailboxes[worker].unlimited().send_ahead(command);
    }

    pub(super) fn command_all(&self, command: impl Fn(usize) -> Command) {
        for &worker in &self.running {
            self.shared.command(worker, command(worker));
        }
    }

    pub(super) fn stop(&mut self) {
        self.posting = Some(self.running.clone());
        self.command_all(|_| Command::StopPosting);
    }

    pub(super) fn note_stopped_posting(&mut self, worker: usize) {
        if let Some(posting) = &mut self.posting {
            posting.retain(|&other| other != worker);
            if posting.is_empty() {
                self.close_mailboxes();
            }
        }
    }

    /// Each worker ends when it has delivered what is in its mailbox.
    pub(super) fn close_mailboxes(&self) {
        self.mailboxes.iter().for_each(WorkerHandle::stop);
    }

    pub(super) fn note_exit(&mut self, worker: usize, result: Result<(), Error>) {
        self.running.retain(|&other| other != worker);
        if let Some(thread) = self.threads.get_mut(worker).and_then(Option::take) {
            let _ = thread.join(); // The thread has caught its panics, and reported them as `result`.
        }
        self.note_stopped_posting(worker);
        result.unwrap_or_else(|failure| self.fail(failure));
    }

    pub(super) fn have_exited(&self) -> bool {
        self.running.is_empty()
    }

    /// Gives up on the workers that have not exited.
    pub(super) fn leave_behind(&mut self) {
        for worker in self.running.clone() {
            self.fail(Error::Stuck { worker });
        }
    }

    fn fail(&mut self, failure: Error) {
        error!("{failure}");
        self.failure.get_or_insert(failure);
    }

    pub(super) fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }
}

impl Drop for WorkerSet {
    /// However the dispatcher ends, no worker goes on without it.
    fn drop(&mut self) {
        self.close_mailboxes();
    }
}
