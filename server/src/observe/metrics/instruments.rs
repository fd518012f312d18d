//! The values that a service changes. Clones of an instrument share one value, and any thread can
//! use them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

/// A number that only grows.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let logins = server.with(0, |_, worker| worker.registrar().counter("logins_total", "Logins.", &[]))?;
/// logins.add(2);
/// assert_eq!(server.metrics().sum("logins_total", &[]), 2.0);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Counter(pub(super) Arc<AtomicU64>);

impl Counter {
    /// Adds `amount` to the counter.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

/// A number that goes up and down.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let rooms = server.with(0, |_, worker| worker.registrar().gauge("rooms", "Open rooms.", &[]))?;
/// rooms.set(5);
/// rooms.add(-1);
/// assert_eq!(server.metrics().sum("rooms", &[]), 4.0);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Gauge(pub(super) Arc<AtomicI64>);

impl Gauge {
    /// Replaces the gauge's value.
    #[inline]
    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    /// Adds `amount`, which may be negative, to the gauge.
    #[inline]
    pub fn add(&self, amount: i64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

/// Counts values in buckets, each with an upper bound.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let seconds = server.with(0, |_, worker| {
///     worker.registrar().histogram("query_seconds", "Time for a query.", &[], &[0.1, 1.0])
/// })?;
/// seconds.observe(0.05);
/// seconds.observe(0.5);
/// assert_eq!(server.metrics().sum("query_seconds_bucket", &[("le", "0.1")]), 1.0);
/// assert_eq!(server.metrics().sum("query_seconds_count", &[]), 2.0);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Histogram(pub(super) Arc<Buckets>);

#[derive(Debug)]
pub(super) struct Buckets {
    pub(super) bounds: Vec<f64>,
    /// One count for each bound, and a last one for the values above all bounds.
    pub(super) counts: Vec<AtomicU64>,
    /// The bits of an `f64`.
    pub(super) sum: AtomicU64,
}

impl Histogram {
    pub(super) fn new(bounds: &[f64]) -> Self {
        let counts = (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect();
        Self(Arc::new(Buckets {
            bounds: bounds.into(),
            counts,
            sum: AtomicU64::new(0),
        }))
    }

    /// Counts one value. A value that is not finite is left out, as it would spoil the sum for
    /// good.
    pub fn observe(&self, value: f64) {
        let Buckets {
            bounds,
            counts,
            sum,
        } = &*self.0;
        if value.is_finite() {
            counts[bounds.partition_point(|&bound| bound < value)].fetch_add(1, Relaxed);
            let _ = sum.fetch_update(Relaxed, Relaxed, |sum| {
                Some((f64::from_bits(sum) + value).to_bits())
            });
        }
    }
}
