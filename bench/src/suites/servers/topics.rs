//! Whether the cost of topics is in proportion to their number, and to that of their subscribers.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::launch::Launch;
use crate::harness::{Bench, Contender, Program, Table, interleave, median};
use crate::load::resp::{self, Subscriptions};
use crate::suites::memory::most_connections;

/// The most that an item may cost at the large size, as a multiple of its cost at the small one.
const TARGET: f64 = 2.0;
/// A trial takes seconds, so a case has one trial for this many rounds.
const ROUNDS_PER_TRIAL: u16 = 40;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
/// Subscriptions may take a quarter of this limit, whose default depends on the machine.
const SETTINGS: &str = "limits.max_buffered = '4GiB'";

pub fn compare(bench: &mut Bench) -> Result<()> {
    let many_topics = [10, 100].map(|batches| Subscriptions {
        subscribers: 100,
        batches,
        per_batch: 100,
        is_shared: false,
    });
    let most = most_connections(bench);
    let one_topic = [most / 10, most].map(|subscribers| Subscriptions {
        subscribers,
        batches: 1,
        per_batch: 1,
        is_shared: true,
    });
    compare_sizes(bench, "topics-many", "topic", many_topics)?;
    compare_sizes(bench, "topics-one", "subscriber", one_topic)
}

fn compare_sizes(
    bench: &mut Bench,
    case: &str,
    item: &str,
    mut sizes: [Subscriptions; 2],
) -> Result<()> {
    if !bench.wants(case) {
        return Ok(());
    }
    let Some(program) = bench.build(&[Contender::example("coreloop-kv")])?.pop() else {
        return Ok(());
    };
    let trials = bench.rounds().div_ceil(ROUNDS_PER_TRIAL);
    let samples = interleave(&mut sizes, trials, |size| trial(bench, &program, *size))?;
    let costs =
        [0, 1].map(|size| [0, 1].map(|cost| median(samples[size].iter().map(|trial| trial[cost]))));

    let names = [format!("CPU ns per {item}"), format!("bytes per {item}")];
    let mut table = Table::new(case, &[&format!("{item}s"), &names[0], &names[1]]);
    for (size, [cpu, bytes]) in sizes.into_iter().zip(costs) {
        table.row([
            items(size).to_string(),
            format!("{cpu:.0}"),
            format!("{bytes:.1}"),
        ]);
    }
    println!("{table}");
    let [small, large] = costs;
    for ((name, small), large) in names.iter().zip(small).zip(large) {
        let (target, ratio) = (
            format!("{name}: at most {TARGET}x that of a tenth as many"),
            large / small,
        );
        (bench.verdicts).judge(case, target, format!("{ratio:.2}"), ratio <= TARGET);
    }
    Ok(())
}

/// Subscribes, publishes and closes in a new process. Returns nanoseconds and bytes per item.
fn trial(bench: &Bench, program: &Program, size: Subscriptions) -> Result<[f64; 2]> {
    let server = Launch::new(bench, program)?.start_example(SETTINGS, 1)?;
    let (process, mut clients) = (&server.process, server.open(resp::topics(size))?);
    let files_after_close = process.open_files()?.len() - (size.subscribers + 1);
    let mut each_batch =
        || process.annotate((0..size.batches).try_for_each(|_| clients.request_from_each()));

    let (cpu_before, bytes_before) = (process.cpu_time()?, process.anonymous_bytes()?);
    each_batch()?;
    process.settle()?;
    let bytes = process.anonymous_bytes()?.saturating_sub(bytes_before);
    each_batch()?;
    drop(clients);
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    while process.open_files()?.len() > files_after_close {
        ensure!(
            Instant::now() < deadline,
            "the server keeps closed connections"
        );
        sleep(Duration::from_millis(10));
    }
    let cpu = process.cpu_time()? - cpu_before;
    Ok([cpu.as_nanos() as f64, bytes as f64].map(|total| total / items(size) as f64))
}

fn items(size: Subscriptions) -> usize {
    size.subscribers * size.batches * size.per_batch
}
