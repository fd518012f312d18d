//! One server with its clients, and what they do in a turn.

use std::time::Duration;

use anyhow::Result;

use super::Outcome;
use crate::harness::{Program, TURN, Witness, median};
use crate::load::{Generator, Latencies, Plan};
use crate::servers::Server;

/// A turn ends with so long at a fixed rate, for the latencies.
const PACED: Duration = Duration::from_millis(5);

#[derive(Clone, Copy)]
pub enum Turn {
    /// An untimed lap, the closed loop, and then so many exchanges per second.
    Paced(u32),
    /// The closed loop alone, for exchanges that take milliseconds.
    Bulk,
}

pub struct Entrant {
    clients: Generator,
    pub(super) server: Server,
    latencies: Latencies,
    first_peak: u64,
    witness: Option<Witness>,
    witnessed: u64,
}

pub(super) struct Sample {
    cpu_micros: f64,
    rate: f64,
}

impl Entrant {
    pub fn new(server: Server, plan: impl Into<Plan>) -> Result<Self> {
        Ok(Self {
            first_peak: server.process.peak_resident_bytes()?,
            clients: server.open(plan)?,
            server,
            latencies: Latencies::new(3)?,
            witness: None,
            witnessed: 0,
        })
    }

    /// For a server whose operations have an effect besides their replies, such as a log line.
    pub fn witnessed_by(self, witness: Witness) -> Self {
        let witness = Some(witness);
        Self { witness, ..self }
    }

    pub(super) fn take_turn(&mut self, turn: Turn) -> Result<Sample> {
        if let Turn::Paced(_) = turn {
            // Warms the caches, which the others have had since.
            self.clients.lap()?;
        }

        let before = self.server.process.cpu_time()?;
        let work = self.clients.saturate(TURN)?;
        self.await_effects()?;
        let cpu = self.server.process.cpu_time()? - before;

        if let Turn::Paced(rate) = turn {
            if self.witness.is_some() {
                self.clients.lap()?; // Its checks have left the caches cold.
            }
            self.clients.pace(rate, PACED, &mut self.latencies)?;
        }
        Ok(Sample {
            cpu_micros: cpu.as_secs_f64() * 1e6 / work.operations as f64,
            rate: work.rate(),
        })
    }

    fn await_effects(&mut self) -> Result<()> {
        let new = self.clients.operations() - self.witnessed;
        self.witnessed += new;
        self.witness.as_mut().map_or(Ok(()), |witness| witness(new))
    }

    pub(super) fn finish(mut self, program: Program, samples: &[Sample]) -> Result<Outcome> {
        let effects = self.await_effects();
        self.server.process.blame(effects)?;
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
