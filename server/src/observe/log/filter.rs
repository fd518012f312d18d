//! A log's levels, which can differ by target and change while the server runs.

use coreloop_config::{Level, Log};
use crossbeam_utils::sync::ShardedLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// In the order of `Level`.
const FILTERS: [LevelFilter; 6] = [
    LevelFilter::OFF,
    LevelFilter::ERROR,
    LevelFilter::WARN,
    LevelFilter::INFO,
    LevelFilter::DEBUG,
    LevelFilter::TRACE,
];

/// Decides which lines are written. As a layer, the filter turns off the call sites of all others.
#[derive(Clone, Debug, Default)]
pub(super) struct Filter(Arc<Levels>);

#[derive(Debug, Default)]
struct Levels {
    /// The least and the most verbose level of any target. They decide most lines without a lock.
    least: AtomicU8,
    most: AtomicU8,
    /// Prefixes of targets, shortest first. The empty prefix has the general level.
    prefixes: ShardedLock<Vec<(String, Level)>>,
}

impl Filter {
    pub(super) fn new(settings: &Log) -> Self {
        let filter = Self::default();
        filter.set(settings);
        filter
    }

    /// `tracing` caches each call site's verdict, so the caller must rebuild that cache.
    pub(super) fn set(&self, settings: &Log) {
        let mut new = vec![(String::new(), settings.level)];
        new.extend_from_slice(&settings.targets);
        new.sort_by_key(|(prefix, _)| prefix.len());
        let levels = new.iter().map(|&(_, level)| level as u8);
        let mut prefixes = self
            .0
            .prefixes
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        self.0
            .least
            .store(levels.clone().min().unwrap_or(0), Relaxed);
        self.0.most.store(levels.max().unwrap_or(0), Relaxed);
        *prefixes = new;
    }

    #[inline]
    pub(super) fn allows_every_target(&self, level: tracing::Level) -> bool {
        level <= FILTERS[usize::from(self.0.least.load(Relaxed))]
    }

    #[inline]
    pub(super) fn most_verbose(&self) -> LevelFilter {
        FILTERS[usize::from(self.0.most.load(Relaxed))]
    }

    /// The longest prefix of `target` that has a level decides.
    pub(super) fn allows(&self, level: tracing::Level, target: &str) -> bool {
        if self.allows_every_target(level) {
            return true;
        }
        let prefixes = self
            .0
            .prefixes
            .read()
            .unwrap_or_else(PoisonError::into_inner);
        prefixes
            .iter()
            .rfind(|(prefix, _)| target.starts_with(prefix))
            .is_some_and(|&(_, limit)| level <= FILTERS[limit as usize])
    }
}

impl<S: Subscriber> Layer<S> for Filter {
    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        if self.allows(*site.level(), site.target()) {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, site: &Metadata, _: Context<S>) -> bool {
        self.allows(*site.level(), site.target())
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.most_verbose())
    }
}
