//! What a log line costs its caller and the whole process.

mod appender;
mod coreloop;
mod echo;
mod lines;

use std::process::Command;

use anyhow::Result;

use self::lines::Case;
use crate::harness::log_file::LogFile;
use crate::harness::{Bench, Contender, Role, Sample, Standings, Trial, Witness};

const CORELOOP: Contender = Contender::player("coreloop", Role::Reference, coreloop::play);
const APPENDER: Contender = Contender::player("tracing-appender", Role::Peer, appender::play);

pub fn run(bench: &mut Bench) -> Result<()> {
    for (name, case) in Case::ALL {
        let Some(standings) = trial((name, case)).run(bench)? else {
            continue;
        };
        println!("{}", standings.table());
        match case {
            Case::Plain => {
                judge_share(bench, &standings, "caller", Sample::cost);
                judge_share(bench, &standings, "process", Sample::process_cost);
            }
            Case::BelowLevel => judge_hidden(bench, &standings),
            _ => {}
        }
    }
    echo::compare(bench)
}

pub fn trials() -> impl Iterator<Item = Trial> {
    Case::ALL.into_iter().map(trial).chain([echo::trial()])
}

fn judge_share(bench: &mut Bench, standings: &Standings, whose: &str, cost: fn(&Sample) -> f64) {
    if let Some((peer, ratio)) = standings.against_best(cost, |_| CORELOOP.name) {
        let target = format!("{whose} CPU: at most 0.25x {peer}");
        bench
            .verdicts
            .judge(&standings.case, target, ratio, ratio.median <= 0.25);
        bench.headline(format!("a line, {whose} CPU"), ratio.median);
    }
}

fn judge_hidden(bench: &mut Bench, standings: &Standings) {
    if let Some((_, ratio)) = standings.against_best(Sample::cost, |_| CORELOOP.name) {
        let target = "not behind tracing's own check";
        bench
            .verdicts
            .judge(&standings.case, target, ratio, !ratio.is_behind());
        bench.headline("a line below the level", ratio.median);
    }
}

fn trial((name, case): (&str, Case)) -> Trial {
    Trial {
        case: name.into(),
        contenders: vec![CORELOOP, APPENDER, CORELOOP.control()],
        figure: "caller CPU ns",
        has_target: matches!(case, Case::Plain | Case::BelowLevel),
        settings: Vec::new(),
        witness: Some(if case == Case::BelowLevel {
            expect_no_line
        } else {
            expect_every_line
        }),
    }
}

fn expect_every_line(command: &mut Command) -> Result<Witness> {
    let mut log = LogFile::attach(command)?;
    Ok(Box::new(move |lines| log.take(lines)))
}

fn expect_no_line(command: &mut Command) -> Result<Witness> {
    let mut log = LogFile::attach(command)?;
    Ok(Box::new(move |_| log.take(0)))
}
