//! Chat's healthy clients for a room in which others speak too.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::harness::log_file::POLL;
use crate::load::{Link, MIB};
use crate::suites::soak::TIMEOUT;
use crate::suites::soak::deployment::Endpoint;
use crate::suites::soak::faulty::until;
use crate::suites::soak::healthy::SharedState;

/// No other line in the room has this byte.
const MARK: u8 = b'#';
const PAUSE: Duration = Duration::from_millis(20);

/// Both members read all that is said. One says a line now and then, and the other must hear it.
pub fn run(endpoint: &Endpoint, state: &SharedState) -> Result<()> {
    let (mut speaker, mut hearer) = (endpoint.connect()?, endpoint.connect()?);
    let mut buffer = vec![0; MIB];
    // Only a wrong command gets a reply, which shows that the member is in.
    hearer.send(b"/nick\n")?;
    until("a member cannot join", || {
        Ok(hearer.read(&mut buffer)? > Some(0))
    })?;

    let (mut said_at, mut heard_at) = (None, Instant::now());
    while !state.should_stop.load(SeqCst) || said_at.is_some() {
        if said_at.is_none() && heard_at.elapsed() >= PAUSE {
            ensure!(speaker.send(&[MARK, b'\n'])? == 2, "no room for a line");
            said_at = Some(Instant::now());
        }
        let is_idle = read(&mut speaker, &mut buffer)?.is_empty();
        let heard = read(&mut hearer, &mut buffer)?;
        if let Some(start) = said_at.take_if(|_| heard.contains(&MARK)) {
            state.record(state.request_id(), start);
            heard_at = Instant::now();
        }
        ensure!(heard_at.elapsed() < TIMEOUT, "a line does not arrive");
        if is_idle && heard.is_empty() {
            sleep(POLL);
        }
    }
    Ok(())
}

fn read<'a>(link: &mut Link, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let size = link.read(buffer)?;
    ensure!(size != Some(0), "the server closed first");
    Ok(&buffer[..size.unwrap_or(0)])
}
