//! The CPU for a batch of one post between two workers with a core each, both sides counted.

use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Result, anyhow};
use coreloop::{Running, Server, Worker};

use crate::harness::runner::{self, or_exit};
use crate::harness::{Bench, Cores, Table, UNTARGETED_DIVISOR, interleave, median};
use crate::servers::coreloop::Echo;
use crate::sys;

const CASE: &str = "batches";
const TIMEOUT: Duration = Duration::from_secs(10);

type Idle = Echo<fn(usize), false>;

#[derive(Clone, Copy, PartialEq)]
enum Pattern {
    /// Each worker keeps itself awake with a post to itself in every turn.
    Turns,
    /// The same, and in every turn each also sends the other a batch.
    Awake,
    /// One post goes back and forth, so that each batch finds its receiver asleep.
    Asleep,
}

/// This must come last in its suite, as it leaves the cores shared.
pub fn measure(bench: &mut Bench) -> Result<()> {
    if !bench.wants(CASE) {
        return Ok(());
    }
    bench.share_cores()?;
    let cores = Cores::allowed()?.both();
    let server = Server::new(runner::config(2)).start(move |worker| {
        sys::pin_to(&[cores[worker.index()]])?;
        Ok(Echo::<fn(usize), false>(|_| ()))
    })?;
    let mut patterns = [Pattern::Turns, Pattern::Awake, Pattern::Asleep];
    let rounds = bench.rounds().div_ceil(UNTARGETED_DIVISOR);
    let costs = interleave(&mut patterns, rounds, |pattern| turn(&server, *pattern))?;
    let [turns, awake, asleep] = [0, 1, 2].map(|index| median(costs[index].iter().copied()));

    let mut table = Table::new(CASE, &["work", "CPU µs"]);
    for (work, cost) in [
        ("a turn with a batch to the worker itself", turns),
        ("a batch sent and received, without a wake", awake - turns),
        ("the same with a wake, and the turn that it causes", asleep),
    ] {
        table.row([work.into(), format!("{cost:.2}")]);
    }
    println!("{table}");
    Ok(())
}

/// Returns the microseconds of CPU per step.
fn turn(server: &Running<Idle>, pattern: Pattern) -> Result<f64> {
    let (starters, steps) = match pattern {
        Pattern::Asleep => (1, 1_000),
        _ => (2, 20_000),
    };
    let cpu_time = || sys::cpu_time(std::process::id());
    let (before, (done, finished)) = (cpu_time()?, mpsc::channel());
    for handle in &server.workers()[..starters] {
        let done = done.clone();
        let posted = handle.post(move |_, worker| step(worker, pattern, steps, done));
        posted.map_err(|refused| anyhow!(refused.why))?;
    }
    (0..starters).try_for_each(|_| finished.recv_timeout(TIMEOUT))?;
    Ok((cpu_time()? - before).as_secs_f64() * 1e6 / (starters * steps) as f64)
}

fn step(worker: &mut Worker<Idle>, pattern: Pattern, left: usize, done: Sender<()>) {
    if left == 0 {
        return or_exit(done.send(()));
    }
    let (own, other) = (worker.index(), 1 - worker.index());
    if pattern == Pattern::Awake {
        or_exit(worker.send(other, ()).map_err(|refused| refused.why));
    }
    let next = if pattern == Pattern::Asleep {
        other
    } else {
        own
    };
    let posted = worker.post(next, move |_, worker| step(worker, pattern, left - 1, done));
    or_exit(posted.map_err(|refused| refused.why));
}
