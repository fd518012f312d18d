//! The results of a server case.

use super::{ServerCase, Target, Turn};
use crate::harness::{Bench, Program, Ratio, Role, Table, median};
use crate::load::Latencies;

pub struct Outcomes {
    pub case: String,
    all: Vec<Outcome>,
}

pub struct Outcome {
    pub program: Program,
    /// CPU time per operation, for each round.
    pub(super) cpu_micros: Vec<f64>,
    pub(super) rate: f64,
    pub(super) latencies: Latencies,
    /// Bytes by which the peak of resident memory rose from before the first connection.
    pub growth: u64,
}

impl Outcomes {
    pub(super) fn new(case: &str, all: Vec<Outcome>) -> Self {
        let case = case.into();
        Self { case, all }
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Outcome> {
        (self.all.iter()).filter(move |outcome| outcome.program.role == role)
    }

    pub fn reference(&self) -> &Outcome {
        let reference = self.with_role(Role::Reference).next();
        reference.expect("no case runs without its reference")
    }

    pub fn named(&self, name: &str) -> Option<&Outcome> {
        (self.all.iter()).find(|outcome| outcome.program.name == name)
    }

    /// The ratio of the control to the reference.
    pub fn control(&self) -> Ratio {
        let control = self.with_role(Role::Control).next();
        (control.expect("every case has a control")).over(self.reference())
    }

    /// The peer against which `subject` does worst.
    pub fn best_peer(&self, subject: &Outcome) -> Option<&Outcome> {
        let ratio = |peer| subject.over(peer).median;
        (self.with_role(Role::Peer)).max_by(|a, b| ratio(a).total_cmp(&ratio(b)))
    }

    /// Judges each subject's ratio to the reference.
    pub fn judge(&self, bench: &mut Bench, target: Target) {
        for subject in self.with_role(Role::Subject) {
            target.judge(bench, &self.case, subject, self.reference());
        }
    }

    /// Gives the chart the first subject's ratio to the best peer, or else to the reference.
    pub fn headline(&self, bench: &mut Bench) {
        if let Some(subject) = self.with_role(Role::Subject).next() {
            let peer = self.best_peer(subject).unwrap_or(self.reference());
            bench.headline(format!("CPU, {}", self.case), subject.over(peer).median);
        }
    }

    pub(super) fn table(&self, server_case: &ServerCase) -> Table {
        let (reference, operation) = (self.reference(), server_case.operation);
        let ratio = format!("CPU / {} (95%)", reference.program.name);
        let mut header = vec!["contender", &ratio, "CPU µs", "per second"];
        let mut title = format!("{}, per {operation}", self.case);
        if let Turn::Paced(rate) = server_case.turn {
            header.extend(["p50 µs", "p99 µs"]);
            title += &format!(" (latency at {rate} exchanges/s)");
        }

        let mut table = Table::new(title, &header);
        for outcome in &self.all {
            let cells = [
                outcome.program.name.into(),
                match outcome.program.role {
                    Role::Reference => "1".into(),
                    _ => outcome.over(reference).to_string(),
                },
                format!("{:.3}", outcome.median_cpu_micros()),
                format!("{:.0}", outcome.rate),
                format!("{:.1}", outcome.latency_micros(0.5)),
                format!("{:.1}", outcome.latency_micros(0.99)),
            ];
            table.row(&cells[..header.len()]);
        }
        table
    }
}

impl Outcome {
    pub fn median_cpu_micros(&self) -> f64 {
        median(self.cpu_micros.iter().copied())
    }

    pub fn latency_micros(&self, quantile: f64) -> f64 {
        self.latencies.value_at_quantile(quantile) as f64 / 1e3
    }

    pub fn over(&self, baseline: &Self) -> Ratio {
        Ratio::paired(&self.cpu_micros, &baseline.cpu_micros)
    }
}
