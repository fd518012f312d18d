//! The example servers under checked traffic, while faults are injected into them, and then under
//! loads that press on their memory limit.

mod deployment;
mod example;
mod fault;
mod faulty;
mod group;
mod healthy;
mod pressure;
mod report;
mod scenario;
mod server_log;
mod usage;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use fastrand::Rng;

use self::deployment::{Deployment, OPEN_FILES};
use self::example::Example;
pub use self::group::Group;
use self::scenario::Scenario;
pub use self::server_log::{FILE as LOG_FILE, ServerLog};
use crate::harness::{Bench, Options};
use crate::sys;

/// The longest wait for anything that a server should do at once.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Soak {
    /// Exit non-zero if a target is missed. Needs the whole suite
    #[arg(long, conflicts_with = "cases")]
    check: bool,
    /// Run only the servers and loads whose name contains one of these
    #[arg(long = "case", value_name = "TEXT", value_delimiter = ',')]
    cases: Vec<String>,
    /// How long to go on. However short, every fault comes up
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// Decides the order and the sizes of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Soak {
    pub fn options(&self) -> Options {
        Options::new(self.check, self.cases.clone())
    }

    pub fn run(&self, bench: &mut Bench) -> Result<()> {
        bench.share_cores()?;
        sys::adopt_orphans()?;
        let group = Group::new()?;
        self.inject_faults(bench, &group)?;
        pressure::run(bench, &group, Duration::from_secs(self.seconds))
    }

    fn inject_faults(&self, bench: &mut Bench, group: &Group) -> Result<()> {
        let upstream =
            Deployment::start(bench, group, Example::Echo, None, bench.open_file_limit, "")?;
        let behind = Some(upstream.endpoint("TCP")?);

        let (mut rng, mut scenarios) = (Rng::with_seed(self.seed), Vec::new());
        for example in Example::ALL {
            let rng = rng.fork(); // The same, whichever servers were asked for.
            if bench.wants(example.name()) {
                let deployment = Deployment::start(bench, group, example, behind, OPEN_FILES, "")?;
                scenarios.push(Scenario::new(deployment, rng));
            }
        }
        if scenarios.is_empty() {
            return Ok(());
        }
        let duration = Duration::from_secs(self.seconds);
        let spawn = |scenario: Scenario| thread::spawn(move || scenario.run(duration));
        let threads = Vec::from_iter(scenarios.into_iter().map(spawn));
        // All end before any error counts, so that each cleans up after itself.
        let reports = Vec::from_iter(threads.into_iter().map(|thread| thread.join()));
        let reports = (reports.into_iter())
            .map(|report| report.expect("a scenario has panicked"))
            .collect::<Result<Vec<_>>>()?;

        let title = format!("soak ({duration:?}, seed {})", self.seed);
        println!("{}", report::table(&title, &reports));
        for report in &reports {
            report.print_failures();
            report.judge(bench);
        }
        Ok(())
    }
}
