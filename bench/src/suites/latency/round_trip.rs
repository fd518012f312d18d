//! A number goes from one worker to another and back, again and again.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use coreloop::{Conn, Input, Server, Service, Worker};
use tokio::runtime::Builder;
use tokio::sync::mpsc::unbounded_channel;

use super::{SPIN, judge};
use crate::harness::runner::{self, OTHER_CORE, Report, or_exit};
use crate::harness::{Bench, Contender, MicroCase, Role, Sample};

const TWO_CORES: &str = "spin-round-trip";
const ONE_CORE: &str = "spin-round-trip-one-core";

/// Round trips per turn.
const TRIPS: u64 = 500;

const SPINNING: Contender = Contender::runner("coreloop-spin", Role::Reference, |case| {
    run_on_workers(case, Some(SPIN))
});
const SLEEPING: Contender =
    Contender::runner("coreloop", Role::Subject, |case| run_on_workers(case, None));
const TOKIO: Contender = Contender::runner("tokio", Role::Peer, run_on_tokio);

pub fn compare(bench: &mut Bench) -> Result<()> {
    for micro_case in micro_cases() {
        let Some(results) = micro_case.run(bench)? else {
            continue;
        };
        println!("{}", results.table());
        let best = results.against_best(Sample::cost, |_| SPINNING.name);
        if let Some((_, ratio)) = best.filter(|_| micro_case.has_target) {
            judge(bench, TWO_CORES, "time to tokio's", ratio, 0.2);
            bench.headline("a round trip between workers with spin", ratio.median);
        }
    }
    Ok(())
}

pub fn micro_cases() -> impl Iterator<Item = MicroCase> {
    [TWO_CORES, ONE_CORE].into_iter().map(|case| MicroCase {
        case: case.into(),
        contenders: vec![SPINNING, SLEEPING, TOKIO, SPINNING.control()],
        figure: "wall ns",
        has_target: case == TWO_CORES,
        settings: Vec::new(),
        effect_check: None,
    })
}

/// Worker 0 sends each number to worker 1, which sends it back.
struct Trips {
    expected: u64,
    start: Instant,
    done: mpsc::Sender<Duration>,
}

impl Service for Trips {
    type Session = ();
    type Event = u64;

    fn on_open(&mut self, _: &mut Conn<Self>) -> coreloop::Result {
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> coreloop::Result {
        Err("this service has no clients".into())
    }

    fn on_event(&mut self, worker: &mut Worker<Self>, number: u64) {
        if worker.index() == 1 {
            return send(worker, 0, number);
        }
        or_exit(check(number, self.expected));
        if number == 0 {
            self.start = Instant::now();
        }
        self.expected = (number + 1) % (TRIPS + 1);
        match self.expected {
            0 => or_exit(self.done.send(self.start.elapsed())),
            next => send(worker, 1, next),
        }
    }
}

fn send(worker: &mut Worker<Trips>, to: usize, number: u64) {
    or_exit(worker.send(to, number).ok().context("a post was refused"));
}

fn check(number: u64, expected: u64) -> Result<()> {
    ensure!(number == expected, "{number} came in place of {expected}");
    Ok(())
}

fn place_second_thread(case: &str) {
    if case == TWO_CORES {
        or_exit(runner::move_to(OTHER_CORE));
    }
}

fn run_on_workers(case: &str, spin: Option<Duration>) -> Result<()> {
    let (mut config, case) = (runner::config(2), case.to_owned());
    config.spin = spin;
    let (done, times) = mpsc::channel();
    let server = Server::new(config).start(move |worker| {
        if worker.index() == 1 {
            place_second_thread(&case);
        }
        Ok(Trips {
            expected: 0,
            start: Instant::now(),
            done: done.clone(),
        })
    })?;
    runner::take_turns(|| {
        server.workers()[1].send(0).ok().context("no worker")?;
        let time = times.recv()?;
        thread::sleep(2 * SPIN); // The next contender must find the cores free.
        Ok(Report::new(TRIPS, time))
    })
}

/// Two current-thread runtimes with an unbounded channel each way. Like a worker, each could serve
/// sockets meanwhile.
fn run_on_tokio(case: &str) -> Result<()> {
    let runtime = || Builder::new_current_thread().enable_all().build();
    let ((ask, mut questions), (answer, mut answers)) = (unbounded_channel(), unbounded_channel());
    let (own, other, case) = (runtime()?, runtime()?, case.to_owned());
    thread::spawn(move || {
        place_second_thread(&case);
        other.block_on(async {
            while let Some(number) = questions.recv().await {
                or_exit(answer.send(number));
            }
        })
    });
    runner::take_turns(|| {
        own.block_on(async {
            let mut start = Instant::now();
            for number in 0..=TRIPS {
                ask.send(number)?;
                check(answers.recv().await.context("no answer")?, number)?;
                if number == 0 {
                    start = Instant::now();
                }
            }
            Ok(Report::new(TRIPS, start.elapsed()))
        })
    })
}
