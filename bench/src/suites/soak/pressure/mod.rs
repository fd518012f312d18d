//! One server at a time under a load that presses on its limits, while healthy clients are timed.

mod chat_pair;
mod crowd;
mod gauges;
mod loads;

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use self::crowd::Member;
use self::gauges::{ADMIN_SOCKET, Gauges};
use self::loads::Load;
use super::TIMEOUT;
use super::deployment::Deployment;
use super::example::Example;
use super::group::Group;
use super::healthy::{Counts, Healthy, SharedState};
use crate::harness::log_file::POLL;
use crate::harness::{Bench, Table, quantile};
use crate::load::{KIB, MIB, Size};

/// The servers' `limits.max_buffered`.
const LIMIT: usize = 64 * MIB;
const MAX_GROWTH: usize = LIMIT / 4 * 5;
const MAX_LATENCY: Duration = Duration::from_secs(if cfg!(debug_assertions) { 3 } else { 1 });
const OPEN_FILES: usize = 2048;

/// Each load lasts the soak's time divided by this.
const TIME_DIVISOR: u32 = 60;
/// A server watches a client for over a second before it cuts the client off.
const LEAST_DURATION: Duration = Duration::from_millis(1750);
/// The healthy clients are alone for this long before the load.
const WARM_UP: Duration = Duration::from_millis(100);
/// The longest wait for a server to free what the load's clients have left.
const AFTERMATH: Duration = Duration::from_secs(2);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

struct Outcome {
    /// The peak of resident memory, less the warm base and what the service stores.
    growth: usize,
    gauges: Gauges,
    counts: Counts,
}

pub fn run(bench: &mut Bench, group: &Group, soak_time: Duration) -> Result<()> {
    // A Unix socket and a low mark keep small what the kernel and the upstream take from the proxy.
    let low_mark = "limits.write_high_water = '16KiB'\n";
    let echo = Deployment::start(bench, group, Example::Echo, None, OPEN_FILES, low_mark)?;
    let upstream = Some(echo.endpoint("Unix")?);

    let duration = LEAST_DURATION.max(soak_time / TIME_DIVISOR);
    let settings = format!(
        "limits.max_buffered = '{}'\nadmin.address = 'unix:{ADMIN_SOCKET}'\n",
        Size(LIMIT)
    );
    let header = [
        "load",
        "growth, MiB",
        "exchanges",
        "p99, ms",
        "worst, ms",
        "effect",
    ];
    let mut table = Table::new(
        format!("pressure ({duration:?} each, max_buffered {})", Size(LIMIT)),
        &header,
    );
    for load in loads::all() {
        let case = format!("pressure-{}-{}", load.example.name(), load.name);
        if bench.wants(&case) {
            let mut deployment =
                Deployment::start(bench, group, load.example, upstream, OPEN_FILES, &settings)?;
            let outcome = measure(&mut deployment, &load, duration);
            table.row(
                deployment
                    .process
                    .annotate(outcome)?
                    .judge(bench, case, &load),
            );
        }
    }
    println!("{table}");
    Ok(())
}

fn measure(deployment: &mut Deployment, load: &Load, duration: Duration) -> Result<Outcome> {
    if load.example == Example::Http {
        for file in 0..loads::FILES {
            File::create(deployment.folder().join(file.to_string()))?.set_len(loads::FILE_SIZE)?;
        }
    }
    let (state, mut gauges) = (SharedState::default(), Gauges::default());
    state.only_probes.store(load.deletes_keys, SeqCst);
    *state.fault.lock().unwrap() = load.name.into();
    gauges.sample(deployment)?;

    let base = thread::scope(|scope| {
        let (state, endpoints) = (&state, &deployment.endpoints);
        if load.example == Example::Chat {
            scope.spawn(|| chat_pair::run(&endpoints[0], state).map_err(|error| state.fail(error)));
        } else {
            for (client, seed) in Healthy::all(load.example, endpoints).into_iter().zip(0..) {
                scope.spawn(move || client.run(state, Rng::with_seed(seed)));
            }
        }
        sleep(WARM_UP);
        let base = deployment.process.peak_resident_bytes();
        let applied = apply(deployment, load, duration, &mut gauges);
        if let Err(error) = applied.and_then(|()| await_release(deployment, &mut gauges)) {
            state.fail(error);
        }
        state.should_stop.store(true, SeqCst);
        base
    })?;
    let growth = deployment
        .process
        .peak_resident_bytes()?
        .saturating_sub(base) as usize;
    let mut counts = state.counts.into_inner().unwrap();
    counts
        .failures
        .extend(deployment.server_log.audit()?.errors);
    Ok(Outcome {
        growth: growth.saturating_sub(load.stored),
        gauges,
        counts,
    })
}

/// Goes on past `duration` until the load has had its effect, and each fast reader has its bytes.
fn apply(
    deployment: &Deployment,
    load: &Load,
    duration: Duration,
    gauges: &mut Gauges,
) -> Result<()> {
    let endpoint = deployment.endpoint(if load.is_tls { "TLS" } else { "TCP" })?;
    let mut members = Vec::new();
    for crowd in &load.crowds {
        members.extend(crowd.connect(endpoint)?);
    }
    let (start, mut buffer) = (Instant::now(), vec![0; 256 * KIB]);
    loop {
        let next_sample = Instant::now() + SAMPLE_EVERY;
        while Instant::now() < next_sample {
            (members.iter_mut()).try_for_each(|member| member.step(&mut buffer))?;
            sleep(POLL);
        }
        gauges.sample(deployment)?;
        let is_served = members.iter().all(Member::is_served);
        let is_complete = is_served && gauges.show(load.evidence);
        if start.elapsed() >= duration + if is_complete { Duration::ZERO } else { TIMEOUT } {
            ensure!(is_served, "a client that keeps up is not served");
            return Ok(());
        }
    }
}

/// All clients of the load have just left at once, which is a load too.
fn await_release(deployment: &Deployment, gauges: &mut Gauges) -> Result<()> {
    let end = Instant::now() + AFTERMATH;
    loop {
        sleep(SAMPLE_EVERY);
        gauges.sample(deployment)?;
        if gauges.buffered() < LIMIT / 16 || Instant::now() >= end {
            return Ok(());
        }
    }
}

impl Outcome {
    /// Returns the load's row of the table.
    fn judge(&self, bench: &mut Bench, case: String, load: &Load) -> [String; 6] {
        let Counts {
            latencies,
            failures,
            ..
        } = &self.counts;
        (failures.iter()).for_each(|failure| eprintln!("{case}: {failure}"));
        let millis = |share| match latencies.is_empty() {
            true => f64::INFINITY,
            false => quantile(latencies.iter().map(Duration::as_secs_f64), share) * 1e3,
        };
        let (growth, worst) = (
            format!("{:.1}", self.growth as f64 / MIB as f64),
            millis(1.0),
        );
        let effect = self.gauges.describe(load.evidence);

        let verdicts = &mut bench.verdicts;
        verdicts.judge(
            &case,
            "the load has its effect",
            &effect,
            self.gauges.show(load.evidence),
        );
        let target = format!("memory grows by at most {}", Size(MAX_GROWTH));
        verdicts.judge(
            &case,
            target,
            format!("{growth} MiB"),
            self.growth <= MAX_GROWTH,
        );
        verdicts.judge(
            &case,
            format!("healthy clients are served within {MAX_LATENCY:?}"),
            format!("{} failures, worst {worst:.0} ms", failures.len()),
            failures.is_empty() && worst <= MAX_LATENCY.as_secs_f64() * 1e3,
        );
        [
            case,
            growth,
            latencies.len().to_string(),
            format!("{:.0}", millis(0.99)),
            format!("{worst:.0}"),
            effect,
        ]
    }
}
