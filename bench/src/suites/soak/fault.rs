//! The faults that are injected into a server.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use super::deployment::Deployment;
use super::faulty;
use super::healthy::SharedState;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Reset,
    HalfClose,
    Drip,
    NeverRead,
    Flood,
    Stop,
    Reload,
    Rotate,
    Upgrade,
}

impl Fault {
    /// One fault of each kind, in random order.
    pub fn shuffled(with_upgrade: bool, rng: &mut Rng) -> Vec<Self> {
        use Fault::*;
        let mut faults = vec![
            Reset, HalfClose, Drip, NeverRead, Flood, Stop, Reload, Rotate,
        ];
        faults.extend(with_upgrade.then_some(Upgrade));
        rng.shuffle(&mut faults);
        faults
    }

    /// A client's failure is recorded in `state`. An error means that the server cannot be used any
    /// more.
    pub fn inject(
        self,
        deployment: &mut Deployment,
        state: &SharedState,
        rng: &mut Rng,
    ) -> Result<()> {
        *state.fault.lock().unwrap() = format!("{self:?}");
        let streams = Vec::from_iter(
            deployment
                .endpoints
                .iter()
                .filter(|endpoint| endpoint.is_stream()),
        );
        let (example, endpoint) = (
            deployment.example,
            rng.choice(streams).context("no listener")?,
        );
        let duration = Duration::from_millis(rng.u64(100..=400));
        let outcome = match self {
            Self::Reset => faulty::reset(example, endpoint, rng),
            Self::HalfClose => faulty::half_close(example, endpoint, usize::MAX),
            Self::Drip => faulty::half_close(example, endpoint, 1),
            Self::NeverRead => faulty::never_read(example, endpoint, duration),
            Self::Flood => faulty::flood(&deployment.endpoints[0]).map(|_held| sleep(duration)),
            Self::Stop => {
                deployment.process.suspend()?;
                sleep(duration);
                return deployment.process.resume();
            }
            Self::Reload => return deployment.reload(),
            Self::Rotate => return deployment.rotate(),
            Self::Upgrade => {
                state.epoch.fetch_add(1, SeqCst);
                let upgraded = deployment.upgrade();
                state.epoch.fetch_add(1, SeqCst);
                return upgraded;
            }
        };
        if let Err(error) = outcome {
            state.fail(error.context(format!("a faulty {} client", endpoint.kind())));
        }
        Ok(())
    }
}
