//! Server CPU per request, with throughput and latency beside it.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::harness::{Bench, Program, Ratio, Role, TURN, Table, interleave, median};
use crate::load::{Generator, KIB, Kind, Latencies, Workload};
use crate::servers::{REUSEPORT, Server};

/// Each turn ends with so long at a fixed rate, for the latencies.
const PACED: Duration = Duration::from_millis(5);

const HEADLINES: [Workload; 2] = [Workload::echo(256, 64), Workload::echo(64, 16 * KIB)];

struct Entrant {
    clients: Generator,
    server: Server,
    latencies: Latencies,
}

struct Sample {
    cpu_micros: f64,
    rate: f64,
}

struct Outcome<'a> {
    program: &'a Program,
    /// Per request, by round.
    cpu_micros: Vec<f64>,
    rate: f64,
    latencies: Latencies,
}

pub fn compare(bench: &mut Bench, programs: &[Program], workload: Workload) -> Result<()> {
    if !bench.wants(workload) {
        return Ok(());
    }
    let outcomes = measure(bench, programs, workload)?;
    let with_role = |role| {
        outcomes
            .iter()
            .filter(move |outcome| outcome.program.role == role)
    };
    let floor = with_role(Role::Reference).next().context("no floor")?;
    println!("{}", table(workload, &outcomes, floor));

    for subject in with_role(Role::Subject) {
        let name = subject.program.name;
        let (ratio, limit) = (subject.over(floor), limit(workload.kind, name));
        let target = format!("{name}: at most {limit}x the floor");
        bench
            .verdicts
            .judge(workload, target, ratio, ratio.median <= limit);

        if HEADLINES.contains(&workload) {
            let ratios = with_role(Role::Peer).map(|peer| subject.over(peer).median);
            bench.headline(format!("CPU, {workload}"), ratios.fold(0.0, f64::max));
        }
        if workload.kind == Kind::Echo {
            for peer in with_role(Role::Peer) {
                let ratio = subject.over(peer);
                let target = format!("{name}: not behind {}", peer.program.name);
                bench
                    .verdicts
                    .judge(workload, target, ratio, !ratio.is_behind());
            }
        }
    }
    Ok(())
}

/// The target, as a multiple of the floor's CPU.
fn limit(kind: Kind, subject: &str) -> f64 {
    match kind {
        Kind::Echo => 1.03,
        Kind::Connect if subject == REUSEPORT.name => 1.05,
        Kind::Connect => 1.15,
    }
}

/// Requests per second while latency is measured: few enough for a single client.
fn paced_rate(kind: Kind) -> u32 {
    match kind {
        Kind::Echo => 10_000,
        Kind::Connect => 4_000,
    }
}

fn measure<'a>(
    bench: &Bench,
    programs: &'a [Program],
    workload: Workload,
) -> Result<Vec<Outcome<'a>>> {
    let mut entrants = (programs.iter())
        .map(|program| Entrant::start(bench, program, workload))
        .collect::<Result<Vec<_>>>()?;
    let samples = interleave(&mut entrants, bench.rounds(), |entrant| {
        let sample = entrant.take_turn(paced_rate(workload.kind));
        entrant.server.process.blame(sample)
    })?;

    let results = programs.iter().zip(entrants).zip(samples);
    let outcomes = results.map(|((program, entrant), samples)| Outcome {
        program,
        cpu_micros: samples.iter().map(|sample| sample.cpu_micros).collect(),
        rate: median(samples.iter().map(|sample| sample.rate)),
        latencies: entrant.latencies,
    });
    Ok(outcomes.collect())
}

fn table(workload: Workload, outcomes: &[Outcome], floor: &Outcome) -> Table {
    let title = format!(
        "{workload} (latency at {} requests/s)",
        paced_rate(workload.kind)
    );
    let header = [
        "contender",
        "CPU / floor (95%)",
        "CPU µs",
        "requests/s",
        "p50 µs",
        "p99 µs",
    ];
    let mut table = Table::new(title, &header);
    for outcome in outcomes {
        let latency = |quantile| outcome.latencies.value_at_quantile(quantile) as f64 / 1e3;
        table.row([
            outcome.program.name.into(),
            match outcome.program.role {
                Role::Reference => "1".into(),
                _ => outcome.over(floor).to_string(),
            },
            format!("{:.2}", median(outcome.cpu_micros.iter().copied())),
            format!("{:.0}", outcome.rate),
            format!("{:.1}", latency(0.5)),
            format!("{:.1}", latency(0.99)),
        ]);
    }
    table
}

impl Entrant {
    fn start(bench: &Bench, program: &Program, workload: Workload) -> Result<Self> {
        let server = Server::start(bench, program)?;
        let clients = server.open(workload)?;
        Ok(Self {
            clients,
            server,
            latencies: Latencies::new(3)?,
        })
    }

    fn take_turn(&mut self, paced_rate: u32) -> Result<Sample> {
        // Warms the caches, which the others have had since.
        self.clients.lap()?;

        let before = self.server.process.cpu_time()?;
        let work = self.clients.saturate(TURN)?;
        let cpu = self.server.process.cpu_time()? - before;

        self.clients.pace(paced_rate, PACED, &mut self.latencies)?;
        Ok(Sample {
            cpu_micros: cpu.as_secs_f64() * 1e6 / work.requests as f64,
            rate: work.rate(),
        })
    }
}

impl Outcome<'_> {
    fn over(&self, baseline: &Self) -> Ratio {
        Ratio::paired(&self.cpu_micros, &baseline.cpu_micros)
    }
}
