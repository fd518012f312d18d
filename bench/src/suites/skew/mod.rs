//! Rebalancing: what it gains under a skewed load, how soon, and what it costs under an even one.

mod even_out;
mod loaded;
mod servers;

use std::time::Duration;

use anyhow::Result;

use self::loaded::{Loaded, Sample, Spread};
use self::servers::{FIXED, REBALANCE, TOKIO};
use crate::harness::{Bench, Contender, Ratio, Role, TURN, Table, interleave, median};

pub const SERVED: [Contender; 3] = [FIXED, REBALANCE, TOKIO];

const SPEED_UP: f64 = 1.8;

/// Unbroken load before the rounds. No turn keeps a worker busy for long enough to move anything.
const LEAD_IN: Duration = Duration::from_secs(2);
/// Longer than usual, because workers fall idle one by one as a turn ends.
const THROUGHPUT_TURN: Duration = Duration::from_millis(50);

struct Row {
    name: &'static str,
    role: Role,
    wall: Vec<f64>,
    cpu: Vec<f64>,
    moves: Option<f64>,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.share_cores()?;
    skewed(bench)?;
    even_out::time(bench)?;
    even(bench)
}

fn skewed(bench: &mut Bench) -> Result<()> {
    const CASE: &str = "skewed";
    let contenders = [FIXED, REBALANCE, TOKIO, FIXED.control()];
    let rows = compare(bench, CASE, &contenders, Spread::Skewed, THROUGHPUT_TURN)?;
    let Some(ours) = find(&rows, Role::Subject) else {
        return Ok(());
    };
    let gain = ours.throughput_over(&rows[0]);
    let target = format!("{}: at least {SPEED_UP}x {}", ours.name, FIXED.name);
    (bench.verdicts).judge(CASE, target, gain, gain.median >= SPEED_UP);

    if let Some(peer) = find(&rows, Role::Peer) {
        let time = Ratio::paired(&ours.wall, &peer.wall);
        let target = format!("{}: not behind {}", ours.name, peer.name);
        (bench.verdicts).judge(CASE, target, ours.throughput_over(peer), !time.is_behind());
        bench.headline("time per request, skewed load", time.median);
    }
    Ok(())
}

fn even(bench: &mut Bench) -> Result<()> {
    const CASE: &str = "even";
    let rows = compare(
        bench,
        CASE,
        &Contender::with_control(FIXED, REBALANCE),
        Spread::Even,
        TURN,
    )?;
    let Some((ours, control)) = find(&rows, Role::Subject).zip(find(&rows, Role::Control)) else {
        return Ok(());
    };
    let (cpu, error) = (ours.cpu_over(&rows[0]), control.cpu_over(&rows[0]));
    let limit = error.high.max(2.0 - error.low);
    let target = format!("{}: CPU at most {limit:.3}x {}", ours.name, FIXED.name);
    bench.verdicts.judge(CASE, target, cpu, cpu.median <= limit);

    let target = format!("{}: nothing moves", ours.name);
    (bench.verdicts).judge(CASE, target, ours.format_moves(), ours.moves == Some(0.0));
    Ok(())
}

/// Prints the table. The reference comes first, and its control last.
/// There are no rows if the case was not asked for.
fn compare(
    bench: &mut Bench,
    case: &str,
    contenders: &[Contender],
    spread: Spread,
    turn: Duration,
) -> Result<Vec<Row>> {
    if !bench.wants(case) {
        return Ok(Vec::new());
    }
    let rows = bench.until_control_agrees(case, |bench| {
        let mut all = Vec::new();
        for program in bench.build(contenders)? {
            let mut loaded = Loaded::start(bench, &program, spread)?;
            loaded.saturate(LEAD_IN)?;
            all.push(loaded);
        }
        let samples = interleave(&mut all, bench.rounds(), |loaded| loaded.take_turn(turn))?;
        let rows = (all.iter().zip(samples))
            .map(|(loaded, samples)| Row::new(loaded, &samples))
            .collect::<Result<Vec<_>>>()?;
        let (reference, control) = (&rows[0], &rows[rows.len() - 1]);
        let control = match spread {
            Spread::Skewed => control.throughput_over(reference),
            Spread::Even => control.cpu_over(reference),
        };
        Ok((rows, control))
    })?;
    println!("{}", table(case, &rows));
    Ok(rows)
}

fn table(case: &str, rows: &[Row]) -> Table {
    let header = [
        "contender",
        "per second",
        "/ fixed (95%)",
        "CPU µs",
        "/ fixed (95%)",
        "moves",
    ];
    let mut table = Table::new(format!("{case}, requests"), &header);
    for row in rows {
        let format_ratio = |ratio: Ratio| match row.role {
            Role::Reference => "1".into(),
            _ => ratio.to_string(),
        };
        table.row([
            row.name.into(),
            format!("{:.0}", 1e6 / median(row.wall.iter().copied())),
            format_ratio(row.throughput_over(&rows[0])),
            format!("{:.1}", median(row.cpu.iter().copied())),
            format_ratio(row.cpu_over(&rows[0])),
            row.format_moves(),
        ]);
    }
    table
}

fn find(rows: &[Row], role: Role) -> Option<&Row> {
    rows.iter().find(|row| row.role == role)
}

impl Row {
    fn new(loaded: &Loaded, samples: &[Sample]) -> Result<Self> {
        Ok(Self {
            name: loaded.program.name,
            role: loaded.program.role,
            wall: samples.iter().map(|sample| sample.wall).collect(),
            cpu: samples.iter().map(|sample| sample.cpu).collect(),
            moves: loaded.has_metrics().then(|| loaded.moves()).transpose()?,
        })
    }

    fn throughput_over(&self, other: &Self) -> Ratio {
        Ratio::paired(&other.wall, &self.wall)
    }

    fn cpu_over(&self, other: &Self) -> Ratio {
        Ratio::paired(&self.cpu, &other.cpu)
    }

    fn format_moves(&self) -> String {
        self.moves.map_or("".into(), |moves| moves.to_string())
    }
}
