//! The results of a micro case, and how coreloop compares with its peers.

use super::{MicroCase, Program, Ratio, Role, Sample, Table, median};

/// Rounds are pooled into this many samples where costs are uneven.
const POOLS: usize = 10;

/// Which figure of a sample to compare.
type Cost = fn(&Sample) -> f64;

pub struct MicroResults {
    pub case: String,
    pub rows: Vec<Row>,
    figure: &'static str,
    uneven: bool,
}

pub struct Row {
    pub name: &'static str,
    pub role: Role,
    pub samples: Vec<Sample>,
}

impl MicroResults {
    pub(super) fn new(
        micro_case: &MicroCase,
        rows: impl Iterator<Item = (Program, Vec<Sample>)>,
    ) -> Self {
        let rows = rows.map(|(Program { name, role, .. }, samples)| Row {
            name,
            role,
            samples,
        });
        Self {
            case: micro_case.case.clone(),
            rows: rows.collect(),
            figure: micro_case.figure,
            uneven: false,
        }
    }

    /// Compares totals instead of medians, which would overlook work that is put off and then done
    /// all at once, such as compacting a heap.
    pub fn by_totals(self) -> Self {
        Self {
            uneven: true,
            ..self
        }
    }

    /// coreloop's ratio to the peer against which it does worst. `ours` names the copy of coreloop
    /// that competes with a given peer.
    pub fn against_best(
        &self,
        cost: Cost,
        ours: impl Fn(&str) -> &'static str,
    ) -> Option<(&'static str, Ratio)> {
        let peers = self.rows.iter().filter(|row| row.role == Role::Peer);
        let ratios = peers.filter_map(|peer| {
            let ours = self.rows.iter().find(|row| row.name == ours(peer.name))?;
            Some((peer.name, self.ratio(cost, ours, peer)))
        });
        ratios.max_by(|(_, a), (_, b)| a.median.total_cmp(&b.median))
    }

    /// The ratio of the control, which comes last, to the reference.
    pub(super) fn control(&self) -> Ratio {
        self.ratio(Sample::cost, &self.rows[self.rows.len() - 1], &self.rows[0])
    }

    pub fn table(&self) -> Table {
        let header = [
            "contender",
            self.figure,
            "/ coreloop (95%)",
            "process CPU ns",
        ];
        let mut table = Table::new(&self.case, &header);
        for (index, row) in self.rows.iter().enumerate() {
            table.row([
                row.name.into(),
                format!("{:.1}", self.typical(Sample::cost, row)),
                match index {
                    0 => "1".into(),
                    _ => self.ratio(Sample::cost, row, &self.rows[0]).to_string(),
                },
                format!("{:.1}", self.typical(Sample::process_cost, row)),
            ]);
        }
        table
    }

    fn typical(&self, cost: Cost, row: &Row) -> f64 {
        if self.uneven {
            return cost(&Sample::total(&row.samples));
        }
        median(row.samples.iter().map(cost))
    }

    fn ratio(&self, cost: Cost, row: &Row, baseline: &Row) -> Ratio {
        let pool = if self.uneven {
            (row.samples.len() / POOLS).max(1)
        } else {
            1
        };
        let costs = |row: &Row| -> Vec<_> {
            row.samples
                .chunks(pool)
                .map(|turns| cost(&Sample::total(turns)))
                .collect()
        };
        let paired = Ratio::paired(&costs(row), &costs(baseline));
        if !self.uneven {
            return paired;
        }
        let overall = self.typical(cost, row) / self.typical(cost, baseline);
        Ratio {
            median: overall,
            low: paired.low.min(overall),
            high: paired.high.max(overall),
        }
    }
}
