//! The pipe that `splice` needs between two sockets. A worker has one, which is empty between uses.

use super::transport::Transport;
use bytes::Bytes;
use rustix::io::Errno;
use rustix::pipe::{self, PipeFlags, SpliceFlags};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

const CAPACITY: usize = 256 << 10;

pub(super) struct Pipe {
    read_end: File,
    write_end: OwnedFd,
    len: usize,
}

impl Pipe {
    pub(super) fn new() -> io::Result<Self> {
        let (read_end, write_end) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let _ = pipe::fcntl_setpipe_size(&write_end, CAPACITY); // The default size works too.
        Ok(Self {
            read_end: read_end.into(),
            write_end,
            len: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns how many bytes came from the socket. After zero, a plain read must find out why,
    /// unless the socket is no longer readable. An error is the socket's own, which the kernel reports only once.
    pub(super) fn fill(&mut self, from: &mut Transport) -> io::Result<usize> {
        let Some(socket) = from.socket().kernel() else {
            return Ok(0);
        };
        self.len = match splice(socket, &self.write_end, CAPACITY) {
            Err(Errno::AGAIN) => {
                from.note_no_data();
                0
            }
            Err(Errno::INTR | Errno::INVAL | Errno::NOMEM | Errno::NOSYS) => 0,
            other => other?,
        };
        Ok(self.len)
    }

    /// Returns the bytes that the socket had no room for.
    pub(super) fn empty_into(&mut self, to: &mut Transport) -> io::Result<Bytes> {
        while self.len > 0 {
            let send = |socket: &_| splice(&self.read_end, socket, self.len);
            let Some(sent @ 1..) = to.send_in_bulk(self.len, send)? else {
                break;
            };
            self.len -= sent;
        }
        let mut rest = vec![0; self.len];
        self.read_end.read_exact(&mut rest)?;
        self.len = 0;
        Ok(rest.into())
    }
}

fn splice(from: impl AsFd, to: impl AsFd, len: usize) -> Result<usize, Errno> {
    pipe::splice(from, None, to, None, len, SpliceFlags::NONBLOCK)
}
