//! The pipe that `splice` needs between two sockets. A worker has one, empty between uses.

use super::transport::Transport;
use bytes::Bytes;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

const CAPACITY: usize = 256 << 10;

pub(super) struct Pipe {
    outlet: File,
    inlet: OwnedFd,
    len: usize,
}

impl Pipe {
    pub(super) fn new() -> io::Result<Self> {
        let (outlet, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let _ = pipe::fcntl_setpipe_size(&inlet, CAPACITY); // The usual size works too.
        Ok(Self {
            outlet: outlet.into(),
            inlet,
            len: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns how many bytes it got.
    pub(super) fn fill(&mut self, from: &Transport) -> usize {
        let splice = |socket| {
            pipe::splice(
                socket,
                None,
                &self.inlet,
                None,
                CAPACITY,
                SpliceFlags::NONBLOCK,
            )
            .ok()
        };
        self.len = from.channel.socket().and_then(splice).unwrap_or(0);
        self.len
    }

    /// Returns what the socket had no room for.
    pub(super) fn empty_into(&mut self, to: &mut Transport) -> io::Result<Bytes> {
        while self.len > 0 {
            let splice = |socket: &_| {
                pipe::splice(
                    &self.outlet,
                    None,
                    socket,
                    None,
                    self.len,
                    SpliceFlags::NONBLOCK,
                )
            };
            let Some(sent @ 1..) = to.send_in_bulk(self.len, splice)? else {
                break;
            };
            self.len -= sent;
        }
        let mut rest = vec![0; self.len];
        self.outlet.read_exact(&mut rest)?;
        self.len = 0;
        Ok(rest.into())
    }
}
