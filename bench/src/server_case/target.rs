//! Targets for a server's CPU time, relative to another server's.

use super::Outcome;
use crate::harness::{Bench, Ratio};

#[derive(Clone, Copy)]
pub enum Target {
    /// At most this multiple.
    AtMost(f64),
    /// At most the other's divided by this.
    Cheaper(f64),
    /// The whole confidence interval of the ratio is below 1.
    Ahead,
    /// The confidence interval of the ratio is not wholly above 1.
    Level,
}

impl Target {
    pub fn is_met(self, ratio: Ratio) -> bool {
        match self {
            Self::AtMost(limit) => ratio.median <= limit,
            Self::Cheaper(factor) => ratio.median <= 1.0 / factor,
            Self::Ahead => ratio.high < 1.0,
            Self::Level => !ratio.is_behind(),
        }
    }

    pub fn judge(self, bench: &mut Bench, case: &str, subject: &Outcome, baseline: &Outcome) {
        let (name, other) = (subject.program.name, baseline.program.name);
        let target = match self {
            Self::AtMost(limit) => format!("{name}: at most {limit}x {other}"),
            Self::Cheaper(factor) => {
                format!(
                    "{name}: at most 1/{factor} ({:.3}) of {other}",
                    1.0 / factor
                )
            }
            Self::Ahead => format!("{name}: ahead of {other}"),
            Self::Level => format!("{name}: not behind {other}"),
        };
        let ratio = subject.over(baseline);
        (bench.verdicts).judge(case, target, ratio, self.is_met(ratio));
    }
}
