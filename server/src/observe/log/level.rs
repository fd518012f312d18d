//! A log's level, which can change while it runs.

use coreloop_config::Level;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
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

/// As a layer, it turns off the call sites below it.
#[derive(Clone)]
pub(super) struct SharedLevel(Arc<AtomicU8>);

impl SharedLevel {
    pub(super) fn new(level: Level) -> Self {
        Self(Arc::new(AtomicU8::new(level as u8)))
    }

    #[inline]
    pub(super) fn get(&self) -> LevelFilter {
        FILTERS[usize::from(self.0.load(Ordering::Relaxed))]
    }

    pub(super) fn set(&self, level: Level) {
        if self.0.swap(level as u8, Ordering::Relaxed) != level as u8 {
            tracing::callsite::rebuild_interest_cache();
        }
    }
}

impl<S: Subscriber> Layer<S> for SharedLevel {
    fn register_callsite(&self, site: &'static Metadata<'static>) -> Interest {
        if *site.level() <= self.get() {
            Interest::always()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, site: &Metadata, _: Context<S>) -> bool {
        *site.level() <= self.get()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.get())
    }
}
