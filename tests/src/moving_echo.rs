//! A service that moves each connection after every frame, and the traffic that checks it.

use coreloop::{Conn, ConnId, Input, Result, Service};
use std::ops::Range;

/// Echoes each [`frame`], moves the connection to the next worker, and writes the count of frames
/// there.
#[derive(Debug)]
pub struct MovingEcho;

/// Every fiftieth frame is larger than a TLS record.
fn frame_len(n: usize) -> usize {
    if n % 50 == 49 {
        20_000
    } else {
        1 + n * 37 % 300
    }
}

/// What a client sends as its `n`th frame, from zero.
pub fn frame(n: usize) -> Vec<u8> {
    let mut bytes = crate::pattern(n % 251 + frame_len(n));
    bytes.split_off(n % 251)
}

/// What a client gets for these frames.
pub fn replies(frames: Range<usize>) -> Vec<u8> {
    let reply = |n| [frame(n), format!("<{}>", n + 1).into_bytes()];
    Vec::from_iter(frames.flat_map(reply)).concat()
}

impl Service for MovingEcho {
    type Session = usize;
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<usize> {
        Ok(0)
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, frames: &mut usize, input: &mut Input) -> Result {
        let Some(bytes) = input.take(frame_len(*frames)) else {
            return Ok(());
        };
        conn.write(bytes);
        *frames += 1;
        let next = (conn.id().worker() + 1) % conn.worker().count();
        Ok(conn.move_to(next)?)
    }

    fn on_arrive(&mut self, conn: &mut Conn<Self>, frames: &mut usize, _: ConnId) -> Result {
        write!(conn, "<{frames}>");
        Ok(())
    }
}
