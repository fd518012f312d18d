//! What the threads of a server share for an upgrade.

use crate::conn::ServiceId;
use crate::net::relay::RelayChannel;
use crate::saved::records;
use crate::sys::Mutex;
use coreloop_loop::Refusal;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct UpgradeStatus {
    /// Some service has opted in.
    is_in_use: AtomicBool,
    /// Handles must not post or publish now, as that would be lost if the upgrade succeeded.
    is_paused: AtomicBool,
    /// The calls of handles that are under way.
    calls: AtomicUsize,
    handed_over: OnceLock<Vec<ServiceId>>,
    /// Each blocking job of a service with state holds a clone.
    jobs: Arc<()>,
    channels: Mutex<Vec<Weak<RelayChannel>>>,
    /// The ids of workers that only earlier processes had, in case a later one has them again.
    absent_workers: OnceLock<Vec<records::Worker>>,
}

/// A call of a handle, for which an upgrade waits.
pub(crate) struct Call<'a>(&'a AtomicUsize);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl UpgradeStatus {
    pub(crate) fn set_in_use(&self) {
        self.is_in_use.store(true, Relaxed);
    }

    /// Begins a call of a handle: a post to `service`, or else a message to a topic.
    pub(crate) fn begin_call(
        &self,
        service: Option<ServiceId>,
        may_wait: bool,
    ) -> Result<Option<Call<'_>>, Refusal> {
        while self.is_in_use.load(Relaxed) {
            self.calls.fetch_add(1, SeqCst);
            let call = Call(&self.calls);
            if !self.is_paused.load(SeqCst) {
                let handed_over = self.handed_over.get().zip(service);
                return match handed_over.is_some_and(|(all, one)| all.contains(&one)) {
                    true => Err(Refusal::Stopped),
                    false => Ok(Some(call)),
                };
            } else if !may_wait {
                return Err(Refusal::Full);
            }
            drop(call);
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(None)
    }

    /// What a blocking job of a service with state must hold until it has run.
    pub(crate) fn job(&self) -> Arc<()> {
        self.jobs.clone()
    }

    pub(crate) fn has_jobs(&self) -> bool {
        Arc::strong_count(&self.jobs) > 1
    }

    pub(crate) fn has_calls(&self) -> bool {
        self.calls.load(SeqCst) > 0
    }

    /// Keeps other threads from adding to the workers' work.
    pub(crate) fn pause(&self) {
        self.is_paused.store(true, SeqCst);
        self.channels().iter().for_each(|channel| channel.freeze());
    }

    pub(crate) fn resume(&self) {
        self.is_paused.store(false, SeqCst);
        self.channels().iter().for_each(|channel| channel.thaw());
    }

    /// Ends the pause, after these services have gone to the new process.
    pub(crate) fn commit(&self, services: Vec<ServiceId>) {
        self.handed_over.get_or_init(|| services);
        self.is_paused.store(false, SeqCst);
        self.channels().iter().for_each(|channel| channel.commit());
    }

    pub(crate) fn add_channel(&self, channel: &Arc<RelayChannel>) {
        let mut channels = self.channels.lock();
        channels.push(Arc::downgrade(channel));
    }

    /// The channels to the earlier processes that keep TLS sessions for this one.
    pub(crate) fn channels(&self) -> Vec<Arc<RelayChannel>> {
        let channels = self.channels.lock();
        channels.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn absent_workers(&self) -> &[records::Worker] {
        self.absent_workers.get().map_or(&[], Vec::as_slice)
    }

    pub(crate) fn set_absent_workers(&self, workers: Vec<records::Worker>) {
        self.absent_workers.get_or_init(|| workers);
    }
}
