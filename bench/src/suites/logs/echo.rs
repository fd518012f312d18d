//! Echo with one log line per request. Each server shares its core with its log's writer.

use std::time::Duration;

use anyhow::Result;

use super::{appender, coreloop};
use crate::harness::log_file::LogFile;
use crate::harness::{
    Bench, Contender, MicroCase, Program, Ratio, Role, TURN, Table, interleave, median,
};
use crate::load::{Generator, Latencies, Workload};
use crate::servers::Server;

const CASE: &str = "logged-echo";
const WORKLOAD: Workload = Workload::echo(64, 64);
const RATE: u32 = 10_000;
/// Long enough for several flushes, and for a p99 of each turn.
const PACED: Duration = Duration::from_millis(50);

const CORELOOP: Contender = Contender::runner("coreloop", Role::Reference, coreloop::serve);
const TOKIO: Contender = Contender::runner("tokio", Role::Peer, appender::serve);
const CONTENDERS: [Contender; 3] = [CORELOOP, TOKIO, CORELOOP.control()];

struct LoggingServer {
    clients: Generator,
    server: Server,
    log: LogFile,
}

struct Sample {
    cpu_micros: f64,
    writes_per_100_lines: f64,
    p50_micros: f64,
    p99_micros: f64,
}

/// Lets the `play` command find the servers. They take their work from sockets, not from the
/// suite's requests.
pub fn micro_case() -> MicroCase {
    MicroCase {
        case: CASE.into(),
        contenders: CONTENDERS.into(),
        figure: "",
        has_target: true,
        settings: Vec::new(),
        effect_check: None,
    }
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    if !bench.wants(CASE) {
        return Ok(());
    }
    let programs = bench.build(&CONTENDERS)?;
    let samples = bench.until_control_agrees(CASE, |bench| {
        let start = |program| LoggingServer::start(bench, program);
        let mut servers = programs.iter().map(start).collect::<Result<Vec<_>>>()?;
        let samples = interleave(&mut servers, bench.rounds(), |loaded| {
            let sample = loaded.take_turn();
            loaded.server.process.annotate(sample)
        })?;
        let control = p99_ratio(&samples[samples.len() - 1], &samples[0]);
        Ok((samples, control))
    })?;
    println!("{}", table(&programs, &samples));

    let writes = median(samples[0].iter().map(|sample| sample.writes_per_100_lines));
    bench.verdicts.judge(
        CASE,
        "under 1 write per 100 lines",
        format!("{writes:.2}"),
        writes < 1.0,
    );
    if let Some(peer) = programs
        .iter()
        .position(|program| program.role == Role::Peer)
    {
        let ratio = p99_ratio(&samples[0], &samples[peer]);
        bench
            .verdicts
            .judge(CASE, "p99 not behind tokio", ratio, !ratio.is_behind());
        bench.headline("echo with a line per request, p99", ratio.median);
    }
    Ok(())
}

fn p99_ratio(samples: &[Sample], baseline: &[Sample]) -> Ratio {
    let p99s = |samples: &[Sample]| Vec::from_iter(samples.iter().map(|sample| sample.p99_micros));
    Ratio::paired(&p99s(samples), &p99s(baseline))
}

fn table(programs: &[Program], samples: &[Vec<Sample>]) -> Table {
    let header = [
        "contender",
        "p50 µs",
        "p99 µs",
        "p99 / coreloop (95%)",
        "CPU µs",
        "writes per 100 lines",
    ];
    let mut table = Table::new(format!("{CASE} (latency at {RATE} requests/s)"), &header);
    for (program, own) in programs.iter().zip(samples) {
        let cell = |figure: fn(&Sample) -> f64| format!("{:.2}", median(own.iter().map(figure)));
        table.row([
            program.name.into(),
            cell(|sample| sample.p50_micros),
            cell(|sample| sample.p99_micros),
            match program.role {
                Role::Reference => "1".into(),
                _ => p99_ratio(own, &samples[0]).to_string(),
            },
            cell(|sample| sample.cpu_micros),
            cell(|sample| sample.writes_per_100_lines),
        ]);
    }
    table
}

impl LoggingServer {
    fn start(bench: &Bench, program: &Program) -> Result<Self> {
        let mut command = program.command();
        let mut log = LogFile::attach(command.arg(CASE))?;
        let server = Server::start_as(bench, program, command)?;
        let clients = server.open(WORKLOAD)?;
        log.take(WORKLOAD.clients as u64)?;
        Ok(Self {
            clients,
            server,
            log,
        })
    }

    fn take_turn(&mut self) -> Result<Sample> {
        let process = &self.server.process;
        let (cpu, writes) = (process.cpu_time()?, process.writes()?);
        let requests = self.clients.saturate(TURN)?.operations;
        self.log.take(requests)?;
        let (cpu, writes) = (process.cpu_time()? - cpu, process.writes()? - writes);

        // Checking the file has left the caches cold.
        self.clients.request_from_each()?;
        let mut latencies = Latencies::new(3)?;
        self.clients.pace(RATE, PACED, &mut latencies)?;
        self.log.take(WORKLOAD.clients as u64 + latencies.len())?;
        let micros = |quantile| latencies.value_at_quantile(quantile) as f64 / 1e3;
        Ok(Sample {
            cpu_micros: cpu.as_secs_f64() * 1e6 / requests as f64,
            writes_per_100_lines: 100.0 * writes as f64 / requests as f64,
            p50_micros: micros(0.5),
            p99_micros: micros(0.99),
        })
    }
}
