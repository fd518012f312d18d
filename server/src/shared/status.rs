//! The part of a server that any thread can look at, and that may outlive it.

use super::messages::Report;
use super::topics::TopicDirectory;
use crate::observe::metrics::Registry;
use crate::sys::Mutex;
use coreloop_config::Config;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) struct ServerStatus {
    metrics: Registry,
    topics: TopicDirectory,
    /// The settings that were last accepted.
    config: Mutex<Arc<Config>>,
    is_draining: AtomicBool,
    #[cfg(feature = "upgrade")]
    upgrade: super::upgrade::UpgradeStatus,
    to_dispatcher: Box<dyn Fn(Report) + Send + Sync>,
}

impl ServerStatus {
    pub(crate) fn new(
        config: Arc<Config>,
        metrics: Registry,
        to_dispatcher: impl Fn(Report) + Send + Sync + 'static,
    ) -> Self {
        Self {
            topics: TopicDirectory::new(metrics.workers().len()),
            metrics,
            config: Mutex::new(config),
            is_draining: AtomicBool::new(false),
            #[cfg(feature = "upgrade")]
            upgrade: Default::default(),
            to_dispatcher: Box::new(to_dispatcher),
        }
    }

    pub(crate) fn metrics(&self) -> &Registry {
        &self.metrics
    }

    #[inline]
    pub(crate) fn topics(&self) -> &TopicDirectory {
        &self.topics
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn upgrade(&self) -> &super::upgrade::UpgradeStatus {
        &self.upgrade
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        let config = self.config.lock();
        config.clone()
    }

    pub(crate) fn set_config(&self, config: Arc<Config>) {
        *self.config.lock() = config;
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    pub(crate) fn set_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(crate) fn report(&self, report: Report) {
        (self.to_dispatcher)(report);
    }
}
