//! All of a server's metrics, and how a service adds to them.

use super::instruments::{Counter, Gauge, Histogram};
use super::snapshot::{Labels, Snapshot};
use super::worker_stats::{self, WorkerStats};
use crate::sys::Mutex;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The most series that the service can add on one worker.
const SERIES_PER_WORKER: usize = 10_000;
const HISTOGRAM_SUFFIXES: [&str; 3] = ["_bucket", "_sum", "_count"];

pub(crate) struct Registry {
    workers: Vec<Arc<WorkerStats>>,
    reloads: Outcomes,
    upgrades: Outcomes,
    /// The connections that the upgrade to this process has kept and drained, and its pause.
    takeover: OnceLock<(u64, u64, Duration)>,
    added: Mutex<ServiceMetrics>,
}

/// How often something has succeeded, and how often it has failed.
#[derive(Default)]
pub(crate) struct Outcomes([Counter; 2]);

impl Outcomes {
    pub(crate) fn count(&self, is_ok: bool) {
        self.0[usize::from(!is_ok)].add(1);
    }

    fn report(&self, name: &str, help: &str, snapshot: &mut Snapshot) {
        snapshot.describe(name, "counter", help);
        for (counter, outcome) in self.0.iter().zip(["ok", "failed"]) {
            let labels = [("outcome", outcome), ("worker", "none")];
            let labels = labels
                .map(|(name, value)| (name.into(), value.into()))
                .into();
            snapshot.add(labels, counter.0.load(Relaxed) as f64);
        }
    }
}

#[derive(Default)]
struct ServiceMetrics {
    families: BTreeMap<String, Family>,
    series: usize,
}

struct Family {
    help: String,
    series: BTreeMap<Labels, Instrument>,
}

#[derive(Clone)]
enum Instrument {
    Counter(Counter),
    Gauge(Gauge),
    Histogram(Histogram),
}

impl Instrument {
    fn kind(&self) -> &'static str {
        match self {
            Self::Counter(_) => "counter",
            Self::Gauge(_) => "gauge",
            Self::Histogram(_) => "histogram",
        }
    }
}

impl Registry {
    pub(crate) fn new(workers: Vec<Arc<WorkerStats>>) -> Self {
        Self {
            workers,
            reloads: Outcomes::default(),
            upgrades: Outcomes::default(),
            takeover: OnceLock::new(),
            added: Mutex::default(),
        }
    }

    pub(crate) fn workers(&self) -> &[Arc<WorkerStats>] {
        &self.workers
    }

    pub(crate) fn reloads(&self) -> &Outcomes {
        &self.reloads
    }

    pub(crate) fn upgrades(&self) -> &Outcomes {
        &self.upgrades
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn note_takeover(&self, kept: u64, drained: u64, pause: Duration) {
        self.takeover.get_or_init(|| (kept, drained, pause));
    }

    fn report_takeover(&self, snapshot: &mut Snapshot) {
        let Some(&(kept, drained, pause)) = self.takeover.get() else {
            return;
        };
        let labels = |outcome: Option<&str>| -> Labels {
            let pairs = outcome
                .map(|outcome| ("outcome", outcome))
                .into_iter()
                .chain([("worker", "none")]);
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect()
        };
        let help = "Connections in the upgrade to this process.";
        snapshot.describe("coreloop_upgrade_connections", "gauge", help);
        snapshot.add(labels(Some("kept")), kept as f64);
        snapshot.add(labels(Some("drained")), drained as f64);
        let help = "How long clients waited in the upgrade to this process.";
        snapshot.describe("coreloop_upgrade_pause_seconds", "gauge", help);
        snapshot.add(labels(None), pause.as_secs_f64());
    }

    /// The workers that are in a callback for longer than `timeouts.stall`.
    pub(crate) fn stuck(&self) -> impl Iterator<Item = usize> {
        (0..self.workers.len()).filter(|&worker| self.workers[worker].stuck.load(Relaxed))
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::default();
        worker_stats::report(&self.workers, &mut snapshot);
        (self.reloads).report(
            "coreloop_reloads_total",
            "Reloads of the settings.",
            &mut snapshot,
        );
        (self.upgrades).report(
            "coreloop_upgrades_total",
            "Upgrades to or from this process.",
            &mut snapshot,
        );
        self.report_takeover(&mut snapshot);
        for (name, Family { help, series }) in &self.added.lock().families {
            for (labels, instrument) in series {
                snapshot.describe(name, instrument.kind(), help);
                match instrument {
                    Instrument::Counter(counter) => {
                        snapshot.add(labels.clone(), counter.0.load(Relaxed) as f64)
                    }
                    Instrument::Gauge(gauge) => {
                        snapshot.add(labels.clone(), gauge.0.load(Relaxed) as f64)
                    }
                    Instrument::Histogram(Histogram(buckets)) => {
                        let sum = f64::from_bits(buckets.sum.load(Relaxed));
                        snapshot.add_histogram(labels, &buckets.bounds, &buckets.counts, sum);
                    }
                }
            }
        }
        snapshot
    }
}

/// Why a metric was not registered.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let result = server.with(0, |_, worker| worker.registrar().counter("jobs", "Jobs done.", &[]));
/// assert!(result.unwrap_err().to_string().contains("_total"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot register the metric {name:?}: {problem}")]
pub struct RegistrationError {
    name: String,
    problem: &'static str,
}

/// Adds metrics for one worker, from [`Worker::registrar`](crate::Worker::registrar).
///
/// Each metric gets that worker's index as its `worker` label. Registering the same name and labels
/// again returns the same instrument. That takes a lock, so keep the instrument. A worker can add
/// 10,000 series.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// for index in 0..2 {
///     let mail = server.with(index, |_, worker| {
///         worker.registrar().counter("jobs_total", "Jobs done.", &[("queue", "mail")])
///     })?;
///     mail.add(1);
/// }
/// assert_eq!(server.metrics().sum("jobs_total", &[("queue", "mail")]), 2.0);
/// assert_eq!(server.metrics().sum("jobs_total", &[("worker", "1")]), 1.0);
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy)]
pub struct Registrar<'a> {
    registry: &'a Registry,
    worker: usize,
}

impl<'a> Registrar<'a> {
    pub(crate) fn new(registry: &'a Registry, worker: usize) -> Self {
        Self { registry, worker }
    }

    /// A counter, whose name ends in `_total`.
    pub fn counter(
        self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
    ) -> Result<Counter, RegistrationError> {
        match self.register(name, help, labels, Instrument::Counter(Counter::default()))? {
            Instrument::Counter(counter) => Ok(counter),
            _ => unreachable!("a family has one kind"),
        }
    }

    /// A gauge.
    pub fn gauge(
        self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
    ) -> Result<Gauge, RegistrationError> {
        match self.register(name, help, labels, Instrument::Gauge(Gauge::default()))? {
            Instrument::Gauge(gauge) => Ok(gauge),
            _ => unreachable!("a family has one kind"),
        }
    }

    /// A histogram with these upper `bounds`, which must rise.
    pub fn histogram(
        self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        bounds: &[f64],
    ) -> Result<Histogram, RegistrationError> {
        match self.register(
            name,
            help,
            labels,
            Instrument::Histogram(Histogram::new(bounds)),
        )? {
            Instrument::Histogram(histogram) => Ok(histogram),
            _ => unreachable!("a family has one kind"),
        }
    }

    fn register(
        self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        new: Instrument,
    ) -> Result<Instrument, RegistrationError> {
        let refuse = |problem| {
            Err(RegistrationError {
                name: name.into(),
                problem,
            })
        };
        let worker = self.worker.to_string();
        let labels = labels.iter().copied().chain([("worker", &*worker)]);
        let mut labels: Labels = labels
            .map(|(name, value)| (name.into(), printable(value)))
            .collect();
        labels.sort();
        if let Some(problem) = validate(name, help, &labels, &new) {
            return refuse(problem);
        }
        labels.retain(|(_, value)| !value.is_empty()); // To Prometheus, an empty label is a missing one.
        let mut added = self.registry.added.lock();
        let known = added.families.get(name).map(|family| &family.series);
        if known
            .and_then(|series| series.values().next())
            .is_some_and(|other| other.kind() != new.kind())
        {
            return refuse("it is already another kind of metric");
        }
        if let Some(same) = known.and_then(|series| series.get(&labels)) {
            return Ok(same.clone());
        }
        if added.series >= SERIES_PER_WORKER * self.registry.workers.len() {
            return refuse("the service has 10,000 series per worker");
        }
        added.series += 1;
        let family = added.families.entry(name.into()).or_insert_with(|| Family {
            help: printable(help),
            series: BTreeMap::new(),
        });
        Ok(family.series.entry(labels).or_insert(new).clone())
    }
}

impl fmt::Debug for Registrar<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Registrar")
            .field("worker", &self.worker)
            .finish_non_exhaustive()
    }
}

/// Prometheus's text format has no escape for control characters, except the line feed. The others
/// are replaced before a series is looked up, so that two series never print alike.
fn printable(text: &str) -> String {
    let mut printed = String::new();
    for c in text.chars() {
        match c.is_control() && c != '\n' {
            true => printed += &format!("\\u{:04x}", u32::from(c)),
            false => printed.push(c),
        }
    }
    printed
}

/// Why Prometheus would reject or misread this metric, if it would. `labels` are sorted.
fn validate(
    name: &str,
    help: &str,
    labels: &Labels,
    instrument: &Instrument,
) -> Option<&'static str> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let rises = |bounds: &[f64]| {
        bounds.iter().all(|bound| bound.is_finite()) && bounds.is_sorted_by(|a, b| a < b)
    };
    Some(match instrument {
        _ if !is_word(name) || !labels.iter().all(|(label, _)| is_word(label)) => {
            "names and labels begin with a letter, and have only letters, digits and underscores"
        }
        _ if name.starts_with("coreloop_") => "names that begin with coreloop_ are the toolkit's",
        _ if help.trim().is_empty() => "it has no help text",
        _ if HISTOGRAM_SUFFIXES
            .iter()
            .any(|suffix| name.ends_with(suffix)) =>
        {
            "_bucket, _sum and _count are added to histograms, and end no other name"
        }
        _ if labels.iter().any(|(label, _)| label == "le")
            || !labels.is_sorted_by(|a, b| a.0 < b.0) =>
        {
            "a label is repeated, or is le or worker, which the toolkit sets"
        }
        _ if name.ends_with("_total") != matches!(instrument, Instrument::Counter(_)) => {
            "the names of counters, and no others, end in _total"
        }
        Instrument::Histogram(histogram) if !rises(&histogram.0.bounds) => {
            "its bounds must be finite, and rise"
        }
        _ => return None,
    })
}
