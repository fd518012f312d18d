//! Which targets were met.

use std::collections::HashMap;
use std::fmt::{self, Display};

use super::{Ratio, Table};

#[derive(Default)]
pub struct Verdicts {
    all: Vec<Verdict>,
    /// The cases that get no verdict, each with the ratio of its control to its reference.
    withheld: HashMap<String, Ratio>,
}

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
        self.all.push(Verdict {
            case: case.to_string(),
            target: target.to_string(),
            measured: measured.to_string(),
            met,
        });
    }

    /// Gives no verdict on any target of `case`, because its control has differed by too much.
    pub(super) fn withhold(&mut self, case: &str, control: Ratio) {
        self.withheld.insert(case.into(), control);
    }

    /// A peer or a program without which the suite is incomplete.
    pub fn absent(&mut self, name: &str) {
        self.judge("all", format!("{name} is installed"), "absent", false);
    }

    /// A run that judged nothing has not passed.
    pub fn all_met(&self) -> bool {
        !self.all.is_empty() && self.all.iter().all(|verdict| self.is_met(verdict))
    }

    fn is_met(&self, verdict: &Verdict) -> bool {
        verdict.met && !self.withheld.contains_key(&verdict.case)
    }
}

impl Display for Verdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.all.is_empty() {
            return write!(f, "No target applies to the chosen cases and contenders.");
        }
        let mut table = Table::new("Targets", &["case", "target", "measured", "verdict"]);
        for Verdict {
            case,
            target,
            measured,
            met,
        } in &self.all
        {
            let verdict = match self.withheld.get(case) {
                Some(control) => format!("**NO VERDICT**: control at {:.3}", control.median),
                None if *met => "met".into(),
                None => "**MISSED**".into(),
            };
            table.row([case, target, measured, &verdict].map(String::clone));
        }
        let met = self.all.iter().filter(|one| self.is_met(one)).count();
        write!(f, "{table}\n{met} of {} targets met.", self.all.len())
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

    #[test]
    fn a_withheld_case_is_neither_met_nor_missed_and_does_not_pass() {
        for met in [true, false] {
            let mut verdicts = Verdicts::default();
            verdicts.withhold("case", Ratio::paired(&[2.5], &[1.0]));
            verdicts.judge("case", "at most 2", 1, met);
            assert!(!verdicts.all_met());
            let report = verdicts.to_string();
            assert!(report.contains("**NO VERDICT**: control at 2.500"));
            assert!(report.ends_with("0 of 1 targets met."));
        }
    }
}
