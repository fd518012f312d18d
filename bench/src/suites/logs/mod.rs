//! What a log line costs its caller and the whole process.

mod appender;
mod coreloop;
mod echo;
mod lines;

use std::process::Command;

use anyhow::Result;

use self::lines::Case;
use crate::harness::log_file::LogFile;
use crate::harness::{Bench, Contender, EffectCheck, MicroCase, MicroResults, Role, Sample};

const CORELOOP: Contender = Contender::runner("coreloop", Role::Reference, coreloop::run_case);
const APPENDER: Contender = Contender::runner("tracing-appender", Role::Peer, appender::run_case);

pub fn run(bench: &mut Bench) -> Result<()> {
    for (name, case) in Case::ALL {
        let Some(results) = micro_case((name, case)).run(bench)? else {
            continue;
        };
        println!("{}", results.table());
        match case {
            Case::Plain => {
                judge_share(bench, &results, "caller", Sample::cost, 0.2);
                judge_share(bench, &results, "process", Sample::process_cost, 0.25);
            }
            Case::BelowLevel => judge_hidden(bench, &results),
            _ => {}
        }
    }
    echo::compare(bench)
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    Case::ALL
        .into_iter()
        .map(micro_case)
        .chain([echo::micro_case()])
}

fn judge_share(
    bench: &mut Bench,
    results: &MicroResults,
    whose: &str,
    cost: fn(&Sample) -> f64,
    limit: f64,
) {
    if let Some((peer, ratio)) = results.against_best(cost, |_| CORELOOP.name) {
        let target = format!("{whose} CPU: at most {limit}x {peer}");
        bench
            .verdicts
            .judge(&results.case, target, ratio, ratio.median <= limit);
        bench.headline(format!("a line, {whose} CPU"), ratio.median);
    }
}

fn judge_hidden(bench: &mut Bench, results: &MicroResults) {
    if let Some((_, ratio)) = results.against_best(Sample::cost, |_| CORELOOP.name) {
        let target = "not behind tracing's own check";
        bench
            .verdicts
            .judge(&results.case, target, ratio, !ratio.is_behind());
        bench.headline("a line below the level", ratio.median);
    }
}

fn micro_case((name, case): (&str, Case)) -> MicroCase {
    MicroCase {
        case: name.into(),
        contenders: vec![CORELOOP, APPENDER, CORELOOP.control()],
        figure: "caller CPU ns",
        has_target: matches!(case, Case::Plain | Case::BelowLevel),
        settings: Vec::new(),
        effect_check: Some(if case == Case::BelowLevel {
            expect_no_line
        } else {
            expect_every_line
        }),
    }
}

fn expect_every_line(command: &mut Command) -> Result<EffectCheck> {
    let mut log = LogFile::attach(command)?;
    Ok(Box::new(move |lines| log.take(lines)))
}

fn expect_no_line(command: &mut Command) -> Result<EffectCheck> {
    let mut log = LogFile::attach(command)?;
    Ok(Box::new(move |_| log.take(0)))
}
