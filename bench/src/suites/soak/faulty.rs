//! Clients that reset, half-close, never read or flood.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;

use super::TIMEOUT;
use super::deployment::{Endpoint, OPEN_FILES};
use super::example::Example;
use crate::harness::log_file::POLL;
use crate::load::{Exchange, KIB, Link};

const RESETS: usize = 8;
const FLOOD: usize = OPEN_FILES * 5 / 4;

pub fn reset(example: Example, endpoint: &Endpoint, rng: &mut Rng) -> Result<()> {
    let request = example.probe().request;
    for _ in 0..RESETS {
        let mut link = if rng.bool() {
            endpoint.connect()?
        } else {
            establish(endpoint)?
        };
        link.send(&request[..rng.usize(..=request.len())])?;
        sleep(POLL * rng.u32(..3));
        link.reset()?;
    }
    Ok(())
}

/// Sends a request in pieces of this size, and FIN behind it. The whole reply is still due.
pub fn half_close(example: Example, endpoint: &Endpoint, piece: usize) -> Result<()> {
    let (
        Exchange {
            request, mut reply, ..
        },
        mut link,
    ) = (example.probe(), establish(endpoint)?);
    for piece in request.chunks(piece) {
        sleep(POLL);
        ensure!(link.send(piece)? == piece.len(), "no room for a request");
    }
    link.shutdown_write()?;

    let (mut buffer, mut received) = ([0; 4 * KIB], Vec::new());
    until("the server does not close", || {
        let size = link.read(&mut buffer)?;
        received.extend(&buffer[..size.unwrap_or(0)]);
        Ok(size == Some(0))
    })?;
    // A chat client has received the other members' messages too.
    ensure!(
        example == Example::Chat || reply.receive(&received)?,
        "the reply is too short"
    );
    Ok(())
}

pub fn never_read(example: Example, endpoint: &Endpoint, duration: Duration) -> Result<()> {
    let (bulk_requests, mut link) = (example.bulk_requests(), establish(endpoint)?);
    let (end, mut sent) = (Instant::now() + duration, 0);
    while Instant::now() < end {
        sent += link.send(&bulk_requests[sent..])?;
        sleep(10 * POLL);
    }
    Ok(link.reset()?)
}

/// Opens more connections than the server has descriptors.
pub fn flood(endpoint: &Endpoint) -> Result<Vec<Link>> {
    (0..FLOOD).map(|_| endpoint.connect()).collect()
}

fn establish(endpoint: &Endpoint) -> Result<Link> {
    finish_handshake(endpoint.connect()?)
}

pub fn finish_handshake(mut link: Link) -> Result<Link> {
    until("the handshake does not end", || {
        if link.is_handshaking() {
            link.send(&[])?;
            link.read(&mut [0])?;
        }
        Ok(!link.is_handshaking())
    })?;
    Ok(link)
}

pub fn until(message: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    while !is_done()? {
        ensure!(Instant::now() < deadline, "{message}");
        sleep(POLL);
    }
    Ok(())
}
