//! Clients that are awkward, or worse.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::PATIENCE;
use super::example::Example;
use super::site::{Door, OPEN_FILES};
use crate::harness::log_file::POLL;
use crate::load::{Exchange, KIB, Link};

const RESETS: usize = 8;
const FLOOD: usize = OPEN_FILES * 5 / 4;

pub fn reset(example: Example, door: &Door, dice: &mut Rng) -> Result<()> {
    let request = example.probe().request;
    for _ in 0..RESETS {
        let mut link = if dice.bool() {
            door.connect()?
        } else {
            establish(door)?
        };
        link.send(&request[..dice.usize(..=request.len())])?;
        sleep(POLL * dice.u32(..3));
        link.reset()?;
    }
    Ok(())
}

/// Sends a request in pieces of this size, and FIN behind it. The whole reply is still due.
pub fn half_close(example: Example, door: &Door, piece: usize) -> Result<()> {
    let (
        Exchange {
            request, mut reply, ..
        },
        mut link,
    ) = (example.probe(), establish(door)?);
    for piece in request.chunks(piece) {
        sleep(POLL);
        ensure!(link.send(piece)? == piece.len(), "no room for a request");
    }
    link.shutdown_write()?;

    let (mut buffer, mut heard) = ([0; 4 * KIB], Vec::new());
    until("the server does not close", || {
        let size = link.read(&mut buffer)?;
        heard.extend(&buffer[..size.unwrap_or(0)]);
        Ok(size == Some(0))
    })?;
    // In a chat, it has heard the others too.
    ensure!(
        example == Example::Chat || reply.receive(&heard)?,
        "the reply is too short"
    );
    Ok(())
}

pub fn never_read(example: Example, door: &Door, duration: Duration) -> Result<()> {
    let (greed, mut link) = (example.greed(), establish(door)?);
    let (end, mut sent) = (Instant::now() + duration, 0);
    while Instant::now() < end {
        sent += link.send(&greed[sent..])?;
        sleep(10 * POLL);
    }
    Ok(link.reset()?)
}

/// More connections than the server has descriptors.
pub fn flood(door: &Door) -> Result<Vec<Link>> {
    (0..FLOOD).map(|_| door.connect()).collect()
}

fn establish(door: &Door) -> Result<Link> {
    let mut link = door.connect()?;
    until("the handshake does not end", || {
        if link.is_handshaking() {
            link.send(&[])?;
            link.read(&mut [0])?;
        }
        Ok(!link.is_handshaking())
    })?;
    Ok(link)
}

fn until(complaint: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !is_done()? {
        ensure!(Instant::now() < deadline, "{complaint}");
        sleep(POLL);
    }
    Ok(())
}
