//! What became of each server, and the verdicts.

use anyhow::Result;

use super::example::Example;
use super::healthy::Counts;
use super::server_log::Audit;
use super::usage::{MEMORY_TOLERANCE, Usage};
use crate::harness::{Bench, Table};
use crate::load::Size;

/// How many of each server's failures, and of its logged errors, are printed.
const SHOWN: usize = 10;

pub struct Report {
    pub example: Example,
    /// The usage after each phase, if the server got through them all.
    pub usage: Result<[Usage; 3]>,
    pub audit: Audit,
    pub counts: Counts,
    pub faults: u64,
    pub upgrades: u64,
}

pub fn table(title: &str, reports: &[Report]) -> Table {
    let header = [
        "server",
        "exchanges",
        "connections",
        "faults",
        "upgrades",
        "closed by upgrades",
    ];
    let mut table = Table::new(title, &header);
    for Report {
        example,
        counts,
        faults,
        upgrades,
        ..
    } in reports
    {
        table.row([
            example.name().into(),
            counts.answered.len().to_string(),
            counts.connections.to_string(),
            faults.to_string(),
            upgrades.to_string(),
            counts.closed_by_upgrades.to_string(),
        ]);
    }
    table
}

impl Report {
    pub fn print_failures(&self) {
        let fatal = self.usage.as_ref().err().map(|error| format!("{error:#}"));
        let failures = self.counts.failures.iter().take(SHOWN);
        for failure in failures
            .chain(self.audit.errors.iter().take(SHOWN))
            .chain(&fatal)
        {
            eprintln!("{}: {failure}", self.example.name());
        }
    }

    pub fn judge(&self, bench: &mut Bench) {
        let mut judge = |target: &str, measured: String, met| {
            bench
                .verdicts
                .judge(self.example.name(), target, measured, met);
        };
        let (answered, failures) = (&self.counts.answered, self.counts.failures.len());
        let measured = format!("{failures} failures, {} exchanges", answered.len());
        judge(
            "no wrong or lost byte",
            measured,
            failures == 0 && !answered.is_empty(),
        );

        let (errors, has_lasted) = (self.audit.errors.len(), self.usage.is_ok());
        let end = if has_lasted { "exit 0" } else { "broke down" };
        let measured = format!("{errors} errors logged, {end}");
        judge("obeys every signal", measured, errors == 0 && has_lasted);

        if self.example == Example::Http {
            let is_wrong = |request_id: &&u64| self.audit.request_ids.get(request_id) != Some(&1);
            let wrong = answered.iter().filter(is_wrong).count();
            let measured = format!("{wrong} of {} lost or repeated", answered.len());
            judge("no lost log line", measured, wrong == 0);
        }

        let Ok(usage @ [warm, later, _]) = self.usage else {
            return;
        };
        for (target, [first, second, third]) in [
            ("descriptors return", usage.map(|usage| usage.files)),
            ("threads return", usage.map(|usage| usage.threads)),
        ] {
            let measured = format!("{first}, then {second}; upgraded {third}");
            judge(target, measured, second.max(third) <= first);
        }
        let target = format!("memory returns, within {}", Size(MEMORY_TOLERANCE as usize));
        let measured = format!("{} KiB, then {}", warm.memory / 1024, later.memory / 1024);
        judge(
            &target,
            measured,
            later.memory <= warm.memory + MEMORY_TOLERANCE,
        );
    }
}
