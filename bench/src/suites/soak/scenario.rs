//! Takes one server through the phases of the soak test.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;

use super::deployment::Deployment;
use super::fault::Fault;
use super::healthy::{Healthy, SharedState};
use super::report::Report;
use super::usage::Usage;

/// Shares of the time. Leaks are sought within the first process, since an upgrade would hide them.
const WARM_UP: f64 = 0.15;
const SAME_PROCESS: f64 = 0.55;
const UPGRADES: f64 = 0.3;

pub struct Scenario {
    deployment: Deployment,
    state: SharedState,
    rng: Rng,
    faults: u64,
}

impl Scenario {
    pub fn new(deployment: Deployment, rng: Rng) -> Self {
        Self {
            deployment,
            state: SharedState::default(),
            rng,
            faults: 0,
        }
    }

    pub fn run(mut self, duration: Duration) -> Result<Report> {
        let usage = self.phases(duration);
        Ok(Report {
            example: self.deployment.example,
            usage: self.deployment.process.annotate(usage),
            audit: self.deployment.server_log.audit()?,
            faults: self.faults,
            upgrades: self.state.epoch.into_inner() / 2,
            counts: self.state.counts.into_inner().unwrap(),
        })
    }

    fn phases(&mut self, duration: Duration) -> Result<[Usage; 3]> {
        self.phase(duration.mul_f64(WARM_UP), false)?;
        let warm = Usage::at_rest(&self.deployment.process)?;
        self.phase(duration.mul_f64(SAME_PROCESS), false)?;
        let later = warm.await_return(&self.deployment.process)?;
        self.phase(duration.mul_f64(UPGRADES), true)?;
        let upgraded = warm.await_return(&self.deployment.process)?;
        self.deployment.stop().context("in the shutdown")?;
        Ok([warm, later, upgraded])
    }

    /// Injects each kind of fault at least once. No client is left afterwards.
    fn phase(&mut self, duration: Duration, with_upgrades: bool) -> Result<()> {
        let Self {
            deployment,
            state,
            faults,
            ..
        } = self;
        let (state, end) = (&*state, Instant::now() + duration);
        // Each phase has its own generator, so that its faults don't depend on how many the last
        // phase had time for.
        let mut rng = self.rng.fork();
        state.should_stop.store(false, SeqCst);
        thread::scope(|scope| {
            for client in Healthy::all(deployment.example, &deployment.endpoints) {
                let rng = rng.fork();
                scope.spawn(move || client.run(state, rng));
            }
            let mut inject_all = || {
                for round in 0.. {
                    for fault in Fault::shuffled(with_upgrades, &mut rng) {
                        if round > 0 && Instant::now() >= end {
                            return Ok(());
                        }
                        thread::sleep(Duration::from_millis(rng.u64(50..=250)));
                        (fault.inject(deployment, state, &mut rng))
                            .with_context(|| format!("in {fault:?}"))?;
                        *faults += 1;
                    }
                }
                Ok(())
            };
            let injected = inject_all();
            state.should_stop.store(true, SeqCst);
            injected
        })
    }
}
