//! The latency of echo at a fixed rate, at which a server without `spin` sleeps between requests.

use anyhow::Result;
use coreloop::Config;
use coreloop::config::Listen;

use super::{SPIN, judge};
use crate::harness::{Bench, Contender, Ratio, Role, TURN, Table, interleave, median};
use crate::load::{Generator, Latencies, Workload};
use crate::servers::coreloop::{Echo, serve_with, server};
use crate::servers::{self, ANY_PORT, CORELOOP, READABLE, Server};

const CASE: &str = "spin-20000";
const RATE: u32 = 20_000;
const WORKLOAD: Workload = Workload::echo(16, 64);

const TOKIO: Contender = Contender::server(READABLE.name, Role::Reference, servers::tokio::serve);
const SPINNING: Contender = Contender::server("coreloop-spin", Role::Subject, || {
    serve_with(spinning(), |_| ())
});
const HOSTING: Contender = Contender::server("coreloop-spin-tokio", Role::Subject, || {
    let server = server(spinning(), Listen::new("main", ANY_PORT)).with_tokio();
    Ok(server.run(|_worker| Ok(Echo::<_, false>(|_| ())))?)
});

pub const SERVED: [Contender; 2] = [SPINNING, HOSTING];

struct Sample {
    p50_micros: f64,
    p99_micros: f64,
    /// The server's CPU time, as a share of the turn.
    cpu: f64,
}

fn spinning() -> Config {
    let mut config = Config::default();
    config.spin = Some(SPIN);
    config
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    if !bench.wants(CASE) {
        return Ok(());
    }
    let programs = bench.build(&[TOKIO, CORELOOP, SPINNING, HOSTING, TOKIO.control()])?;
    let medians = |turns: &[Sample]| Vec::from_iter(turns.iter().map(|turn| turn.p50_micros));
    let samples = bench.until_control_agrees(CASE, |bench| {
        let mut servers = Vec::new();
        for program in &programs {
            let server = Server::start(bench, program)?;
            servers.push((server.open(WORKLOAD)?, server));
        }
        let samples = interleave(&mut servers, bench.rounds(), |(clients, server)| {
            server.process.annotate(take_turn(clients, server))
        })?;
        let control = Ratio::paired(&medians(&samples[samples.len() - 1]), &medians(&samples[0]));
        Ok((samples, control))
    })?;

    let ratio = |row: usize| Ratio::paired(&medians(&samples[row]), &medians(&samples[0]));
    let header = ["contender", "p50 / tokio (95%)", "p50 µs", "p99 µs", "core"];
    let mut table = Table::new(CASE, &header);
    for (row, (program, turns)) in programs.iter().zip(&samples).enumerate() {
        table.row([
            program.name.into(),
            ratio(row).to_string(),
            format!("{:.1}", median(medians(turns))),
            format!("{:.1}", median(turns.iter().map(|turn| turn.p99_micros))),
            format!("{:.0}%", median(turns.iter().map(|turn| turn.cpu * 100.0))),
        ]);
    }
    println!("{table}");
    if let Some(row) = (programs.iter()).position(|program| program.name == SPINNING.name) {
        judge(bench, CASE, "p50 to tokio's", ratio(row), 0.75);
        bench.headline("median latency with spin", ratio(row).median);
    }
    Ok(())
}

fn take_turn(clients: &mut Generator, server: &Server) -> Result<Sample> {
    let mut latencies = Latencies::new(3)?;
    clients.request_from_each()?; // Warms the caches, which the other contenders have used.
    let before = server.process.cpu_time()?;
    clients.pace(RATE, TURN, &mut latencies)?;
    let micros = |quantile| latencies.value_at_quantile(quantile) as f64 / 1e3;
    Ok(Sample {
        p50_micros: micros(0.5),
        p99_micros: micros(0.99),
        cpu: (server.process.cpu_time()? - before).div_duration_f64(TURN),
    })
}
