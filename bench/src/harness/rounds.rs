//! Contenders take short turns, so that whatever else the machine does hits them all alike.

use std::time::Duration;

use anyhow::Result;

pub const ROUNDS: u16 = 100;
/// A case without a target runs the usual number of rounds divided by this.
pub const UNTARGETED_DIVISOR: u16 = 8;
pub const TURN: Duration = Duration::from_millis(25);

/// Gives each contender one turn per round, and reverses the order every round to cancel drift. The
/// last contender then gets two turns in a row and finds its caches warm, so the order rotates too.
/// Returns each contender's samples, by round.
pub fn interleave<C, S>(
    contenders: &mut [C],
    rounds: u16,
    mut turn: impl FnMut(&mut C) -> Result<S>,
) -> Result<Vec<Vec<S>>> {
    let mut samples: Vec<_> = contenders.iter().map(|_| Vec::new()).collect();
    let mut order: Vec<_> = contenders.iter_mut().zip(&mut samples).collect();
    for round in 0..rounds {
        for (contender, samples) in &mut order {
            samples.push(turn(contender)?);
        }
        order.reverse();
        if round % 2 == 1 {
            order.rotate_left(1);
        }
    }
    Ok(samples)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_reverses_every_round_and_rotates_every_other() {
        let mut turns = 0..;
        let samples = interleave(&mut [(); 3], 3, |()| Ok(turns.next().unwrap())).unwrap();
        assert_eq!(samples, [[0, 5, 8], [1, 4, 6], [2, 3, 7]]);
    }
}
