//! Which targets were met.

use std::fmt::{self, Display};

use super::Table;

#[derive(Default)]
pub struct Verdicts(Vec<Verdict>);

struct Verdict {
    case: String,
    target: String,
    measured: String,
    met: bool,
}

impl Verdicts {
    pub fn judge(
        &mut self,
        case: impl Display,
        target: impl Display,
        measured: impl Display,
        met: bool,
    ) {
        self.0.push(Verdict {
            case: case.to_string(),
            target: target.to_string(),
            measured: measured.to_string(),
            met,
        });
    }

    /// A peer or a program without which the suite is incomplete.
    pub fn absent(&mut self, name: &str) {
        self.judge("all", format!("{name} is installed"), "absent", false);
    }

    /// A run that judged nothing has not passed.
    pub fn all_met(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|verdict| verdict.met)
    }
}

impl Display for Verdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return write!(f, "No target applies to the chosen cases and contenders.");
        }
        let mut table = Table::new("Targets", &["case", "target", "measured", "verdict"]);
        for Verdict {
            case,
            target,
            measured,
            met,
        } in &self.0
        {
            let verdict = if *met { "met" } else { "**MISSED**" };
            table.row([case, target, measured, verdict].map(str::to_owned));
        }
        let met = self.0.iter().filter(|verdict| verdict.met).count();
        write!(f, "{table}\n{met} of {} targets met.", self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_takes_a_met_target_and_no_absent_peer() {
        let mut verdicts = Verdicts::default();
        assert!(!verdicts.all_met());
        verdicts.judge("case", "at most 2", 1, true);
        assert!(verdicts.all_met());
        verdicts.absent("libuv");
        assert!(!verdicts.all_met());
    }
}
