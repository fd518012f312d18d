//! What is done to a server.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;

use super::healthy::Board;
use super::rude;
use super::site::Site;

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
    /// One of each, shuffled.
    pub fn deck(with_upgrade: bool, dice: &mut Rng) -> Vec<Self> {
        use Fault::*;
        let mut deck = vec![
            Reset, HalfClose, Drip, NeverRead, Flood, Stop, Reload, Rotate,
        ];
        deck.extend(with_upgrade.then_some(Upgrade));
        dice.shuffle(&mut deck);
        deck
    }

    /// What goes wrong for a client is put on the board. An error means that the server is beyond use.
    pub fn inflict(self, site: &mut Site, board: &Board, dice: &mut Rng) -> Result<()> {
        *board.fault.lock().unwrap() = format!("{self:?}");
        let streams = Vec::from_iter(site.doors.iter().filter(|door| door.is_stream()));
        let (example, door) = (site.example, dice.choice(streams).context("no listener")?);
        let duration = Duration::from_millis(dice.u64(100..=400));
        let outcome = match self {
            Self::Reset => rude::reset(example, door, dice),
            Self::HalfClose => rude::half_close(example, door, usize::MAX),
            Self::Drip => rude::half_close(example, door, 1),
            Self::NeverRead => rude::never_read(example, door, duration),
            Self::Flood => rude::flood(&site.doors[0]).map(|_held| sleep(duration)),
            Self::Stop => {
                site.process.suspend()?;
                sleep(duration);
                return site.process.resume();
            }
            Self::Reload => return site.reload(),
            Self::Rotate => return site.rotate(),
            Self::Upgrade => {
                board.epoch.fetch_add(1, SeqCst);
                let upgraded = site.upgrade();
                board.epoch.fetch_add(1, SeqCst);
                return upgraded;
            }
        };
        if let Err(error) = outcome {
            board.fail(error.context(format!("a rude {} client", door.kind())));
        }
        Ok(())
    }
}
