//! Medians and their intervals. They assume no distribution, since timings have long tails.

use std::fmt;

/// The chance that the true median lies beyond one given end of the interval.
const TAIL: f64 = 0.025;

/// The median of per-round ratios, with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Ratio {
    /// Divides round by round. Below six rounds not even the whole range is 95% sure, and the
    /// interval is unbounded.
    pub fn paired(costs: &[f64], baseline: &[f64]) -> Self {
        assert_eq!(costs.len(), baseline.len());
        let ratios = sorted(costs.iter().zip(baseline).map(|(cost, base)| cost / base));
        let (low, high) = match interval_rank(ratios.len()) {
            0 => (0.0, f64::INFINITY),
            rank => (ratios[rank - 1], ratios[ratios.len() - rank]),
        };
        Self {
            median: median(ratios),
            low,
            high,
        }
    }

    /// Whether the whole confidence interval is above 1.
    pub fn is_behind(&self) -> bool {
        self.low > 1.0
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.high.is_infinite() {
            return write!(f, "{:.3}", self.median); // Too few rounds for an interval.
        }
        write!(
            f,
            "{:.3} ({:.3} to {:.3})",
            self.median, self.low, self.high
        )
    }
}

/// Panics if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let values = sorted(values);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The value that `share` of all values do not exceed. Panics if there are none.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let values = sorted(values);
    values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
}

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

/// The largest k for which the k-th value from either end bounds the median: each value falls
/// below the true median like a tossed coin, so the number that do is binomial.
fn interval_rank(count: usize) -> usize {
    // In logarithms, because 2^-count underflows.
    let mut log_chance = count as f64 * 0.5_f64.ln();
    let mut tail = log_chance.exp();
    let mut rank = 0;
    while tail <= TAIL {
        log_chance += ((count - rank) as f64 / (rank + 1) as f64).ln();
        tail += log_chance.exp();
        rank += 1;
    }
    rank
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn median_is_the_middle_value_or_between_the_middle_two() {
        assert_eq!(median([7.0]), 7.0);
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([9.0, 1.0, 2.0, 4.0]), 3.0);
    }

    #[test]
    fn ranks_are_those_of_the_sign_test() {
        let ranks = [1, 5, 6, 10, 20, 100, 1000, 10_000].map(interval_rank);
        assert_eq!(ranks, [0, 0, 1, 2, 6, 40, 469, 4902]);
    }

    #[test]
    fn interval_of_a_hundred_runs_from_the_40th_to_the_61st() {
        let costs: Vec<_> = (1..=100).rev().map(f64::from).collect();
        let Ratio { median, low, high } = Ratio::paired(&costs, &[1.0; 100]);
        assert_eq!((low, median, high), (40.0, 50.5, 61.0));
    }

    #[test]
    fn pairing_cancels_drift_and_ignores_an_outlier() {
        let baseline: Vec<_> = (1..=20).map(f64::from).collect();
        let mut costs: Vec<_> = baseline.iter().map(|base| base * 1.5).collect();
        costs[3] = 1e6;
        let Ratio { median, low, high } = Ratio::paired(&costs, &baseline);
        assert_eq!((low, median, high), (1.5, 1.5, 1.5));
    }

    #[test]
    fn behind_needs_the_whole_interval_above_one() {
        let ratio = |costs: [f64; 6]| Ratio::paired(&costs, &[1.0; 6]);
        assert!(ratio([1.01; 6]).is_behind());
        assert!(!ratio([1.0, 1.2, 1.2, 1.2, 1.2, 1.2]).is_behind());
    }

    #[test]
    fn too_few_rounds_prove_nothing() {
        assert!(!Ratio::paired(&[2.0; 5], &[1.0; 5]).is_behind());
    }
}
