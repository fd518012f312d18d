//! One server with its clients, and what they do in a turn.

use std::time::Duration;

use anyhow::Result;

use super::Outcome;
use crate::harness::{EffectCheck, Program, TURN, median};
use crate::load::{Generator, Latencies, Plan};
use crate::servers::Server;

/// How long a turn goes on at a fixed rate, to measure latency.
const PACED: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum Turn {
    /// An untimed exchange from each client, the closed loop, and then this many exchanges per
    /// second.
    Paced(u32),
    /// The closed loop alone, for exchanges that take milliseconds.
    Bulk,
}

pub struct LoadedServer {
    clients: Generator,
    pub(super) server: Server,
    latencies: Latencies,
    first_peak: u64,
    effect_check: Option<EffectCheck>,
    checked: u64,
}

pub(super) struct Sample {
    cpu_micros: f64,
    rate: f64,
}

impl LoadedServer {
    pub fn new(server: Server, plan: impl Into<Plan>) -> Result<Self> {
        Ok(Self {
            first_peak: server.process.peak_resident_bytes()?,
            clients: server.open(plan)?,
            server,
            latencies: Latencies::new(3)?,
            effect_check: None,
            checked: 0,
        })
    }

    /// For a server whose operations have an effect besides their replies, such as a log line.
    pub fn with_effect_check(self, effect_check: EffectCheck) -> Self {
        let effect_check = Some(effect_check);
        Self {
            effect_check,
            ..self
        }
    }

    pub(super) fn take_turn(&mut self, turn: Turn) -> Result<Sample> {
        if let Turn::Paced(_) = turn {
            // Warms the caches, which the other contenders have used since the last turn.
            self.clients.request_from_each()?;
        }

        let before = self.server.process.cpu_time()?;
        let work = self.clients.saturate(TURN)?;
        self.await_effects()?;
        let cpu = self.server.process.cpu_time()? - before;

        if let Turn::Paced(rate) = turn {
            if self.effect_check.is_some() {
                self.clients.request_from_each()?; // The effect check has left the caches cold.
            }
            self.clients.pace(rate, PACED, &mut self.latencies)?;
        }
        Ok(Sample {
            cpu_micros: cpu.as_secs_f64() * 1e6 / work.operations as f64,
            rate: work.rate(),
        })
    }

    fn await_effects(&mut self) -> Result<()> {
        let new = self.clients.operations() - self.checked;
        self.checked += new;
        self.effect_check
            .as_mut()
            .map_or(Ok(()), |effect_check| effect_check(new))
    }

    pub(super) fn finish(mut self, program: Program, samples: &[Sample]) -> Result<Outcome> {
        let effects = self.await_effects();
        self.server.process.annotate(effects)?;
        let peak = self.server.process.peak_resident_bytes()?;
        Ok(Outcome {
            program,
            cpu_micros: samples.iter().map(|sample| sample.cpu_micros).collect(),
            rate: median(samples.iter().map(|sample| sample.rate)),
            latencies: self.latencies,
            growth: peak.saturating_sub(self.first_peak),
        })
    }
}
