//! The values of all metrics at one moment, and their text for `/metrics`.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};

pub(super) type Labels = Vec<(String, String)>;

/// A server's metrics, from [`Handle::metrics`](crate::Handle::metrics). A snapshot displays as the
/// page that `/metrics` serves, in Prometheus's text format.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let _clients = [server.connect(), server.connect()];
/// let snapshot = server.metrics();
/// assert_eq!(snapshot.sum("coreloop_connections", &[]), 2.0);
/// assert!(snapshot.to_string().contains("# TYPE coreloop_connections gauge"));
/// ```
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    families: Vec<Family>,
}

#[derive(Clone, Debug)]
struct Family {
    name: String,
    kind: &'static str,
    help: String,
    samples: Vec<Sample>,
}

/// One line of `/metrics`.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let _client = server.connect();
/// let snapshot = server.metrics();
/// let busiest = snapshot.samples().find(|sample| sample.name == "coreloop_connections" && sample.value > 0.0);
/// assert!(busiest.unwrap().labels.contains(&("worker".into(), "0".into())));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sample {
    /// The metric's name, such as `coreloop_closes_total`.
    pub name: String,
    /// Names and values, such as `worker` and `0`.
    pub labels: Vec<(String, String)>,
    /// The value when the snapshot was taken.
    pub value: f64,
}

impl Snapshot {
    /// Every sample.
    pub fn samples(&self) -> impl Iterator<Item = &Sample> {
        self.families.iter().flat_map(|family| &family.samples)
    }

    /// The sum of the samples that have this name and at least these labels.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let has = |sample: &Sample, wanted| {
            sample
                .labels
                .iter()
                .any(|(name, value)| (&**name, &**value) == wanted)
        };
        let matching = self
            .samples()
            .filter(|sample| sample.name == name && labels.iter().all(|&label| has(sample, label)));
        matching.fold(0.0, |sum, sample| sum + sample.value)
    }

    /// Begins a metric family, unless that is the current one. Later samples are added to that
    /// family.
    pub(super) fn describe(&mut self, name: &str, kind: &'static str, help: &str) {
        if self.families.last().is_none_or(|last| last.name != name) {
            self.families.push(Family {
                name: name.into(),
                kind,
                help: help.into(),
                samples: Vec::new(),
            });
        }
    }

    pub(super) fn add(&mut self, labels: Labels, value: f64) {
        self.add_with_suffix("", labels, value);
    }

    /// `counts` has one more entry than `bounds`, and is not cumulative.
    pub(super) fn add_histogram(
        &mut self,
        labels: &Labels,
        bounds: &[f64],
        counts: &[AtomicU64],
        sum: f64,
    ) {
        let mut total = 0.0;
        for (bound, count) in bounds
            .iter()
            .map(f64::to_string)
            .chain(["+Inf".into()])
            .zip(counts)
        {
            total += count.load(Ordering::Relaxed) as f64;
            self.add_with_suffix(
                "_bucket",
                [labels.clone(), vec![("le".into(), bound)]].concat(),
                total,
            );
        }
        self.add_with_suffix("_sum", labels.clone(), sum);
        self.add_with_suffix("_count", labels.clone(), total);
    }

    fn add_with_suffix(&mut self, suffix: &str, labels: Labels, value: f64) {
        if let Some(family) = self.families.last_mut() {
            family.samples.push(Sample {
                name: family.name.clone() + suffix,
                labels,
                value,
            });
        }
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for Family {
            name,
            kind,
            help,
            samples,
        } in &self.families
        {
            writeln!(
                f,
                "# HELP {name} {}\n# TYPE {name} {kind}",
                Escaped(help, "\\")
            )?;
            for Sample {
                name,
                labels,
                value,
            } in samples
            {
                f.write_str(name)?;
                for (n, (label, value)) in labels.iter().enumerate() {
                    write!(
                        f,
                        "{}{label}=\"{}\"",
                        if n == 0 { '{' } else { ',' },
                        Escaped(value, "\\\"")
                    )?;
                }
                writeln!(f, "}} {value}")?;
            }
        }
        Ok(())
    }
}

/// Text, and the characters in it that need a backslash.
struct Escaped<'a>(&'a str, &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '\n' => f.write_str("\\n"),
            _ if self.1.contains(c) => write!(f, "\\{c}"),
            _ => f.write_char(c),
        })
    }
}
