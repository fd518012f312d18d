//! The way between socket and service for a connection that has TLS or a rate, or is opening.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Pause, Phase};
use super::secure::Secure;
use super::transport::Transport;
use super::wire::Wire;
use coreloop_loop::Time;
use std::fs::File;
use std::io::{self, IoSlice};

struct Filtered<'a> {
    transport: &'a mut Transport,
    secure: Option<&'a mut Secure>,
    allowance: usize,
}

impl Wire for Filtered<'_> {
    fn send(&mut self, slices: &[IoSlice], _: bool) -> io::Result<usize> {
        let limit = self
            .secure
            .as_ref()
            .map_or(usize::MAX, |secure| secure.room())
            .min(self.allowance);
        let shortened: Vec<_>;
        let mut slices = slices;
        if slices.iter().map(|slice| slice.len()).sum::<usize>() > limit {
            let shorten = |left: &mut usize, slice| {
                let part = shorten(slice, *left);
                *left -= part.len();
                (!part.is_empty()).then_some(part)
            };
            shortened = slices.iter().scan(limit, shorten).collect();
            slices = &shortened;
        }
        let sent = match &mut self.secure {
            _ if slices.is_empty() => 0,
            Some(secure) => secure.send(slices, self.transport)?,
            None => self.transport.send(slices, false)?,
        };
        self.allowance -= sent;
        Ok(sent)
    }

    fn send_file(&mut self, file: &File, offset: u64, len: usize) -> io::Result<usize> {
        let len = len.min(self.allowance);
        match &self.secure {
            _ if len == 0 => Ok(0),
            None => self
                .transport
                .send_file(file, offset, len)
                .inspect(|sent| self.allowance -= sent),
            Some(secure) if secure.room() == 0 => Ok(0),
            Some(_) => self.send_copy(file, offset, len),
        }
    }
}

fn shorten<'a>(slice: &'a IoSlice, most: usize) -> IoSlice<'a> {
    IoSlice::new(&slice[..slice.len().min(most)])
}

impl Connection {
    /// Like `Transport::receive`, but `None` also if what arrived gave nothing for the service.
    #[inline(never)]
    pub(super) fn receive_filtered(
        &mut self,
        buffer: &mut [u8],
        common: &mut Common,
        now: Time,
    ) -> io::Result<Option<usize>> {
        let is_open = self.is_open();
        let Some(extras) = self
            .extras
            .as_mut()
            .filter(|_| self.phase != Phase::Lingering)
        else {
            return self.transport.receive(buffer);
        };
        let is_opening = extras.opening.is_some();
        let rate = extras.read_rate.as_mut().filter(|_| is_open);
        let most = rate
            .as_ref()
            .filter(|_| !is_opening)
            .map_or(usize::MAX, |rate| rate.allowance(now))
            .min(buffer.len());
        let (arrived, result) = match &mut extras.secure {
            None => self
                .transport
                .receive(&mut buffer[..most])
                .map(|n| (n.unwrap_or(0), Ok(n)))?,
            Some(secure) => secure.receive(buffer, most, &mut self.transport)?,
        };
        if let Some(rate) = rate {
            // A handshake is free, but not what comes in the same read as its end.
            let plain = result.as_ref().map_or(0, |plain| plain.unwrap_or(0));
            rate.spend(if is_opening { plain } else { arrived }, now);
            if rate.is_used_up() {
                self.pause(Pause::Rate);
            }
        }
        if arrived > 0 && is_open {
            self.activity.touch(now);
        }
        Ok(result.unwrap_or_else(|error| {
            self.fail_tls(CloseReason::Tls(error), common);
            None
        }))
    }

    /// Whether the filters would let output through.
    #[inline]
    pub(super) fn filters_admit_output(&self) -> bool {
        !self.has_extra(|extras| {
            let is_held = match &extras.secure {
                Some(secure) => !secure.is_ready_for_output(),
                None => extras.opening.is_some(),
            };
            is_held || extras.is_out_of_allowance()
        })
    }

    /// Returns how much of the service's output was taken.
    #[inline(never)]
    pub(super) fn send_filtered(&mut self, read_buffer: &[u8], now: Time) -> io::Result<usize> {
        let has_output = self.has_output_to_pass();
        let Some(extras) = &mut self.extras else {
            return Ok(0);
        };
        if let Some(secure) = &mut extras.secure {
            secure.flush(&mut self.transport)?;
        }
        let Some(buffers) = self
            .buffers
            .as_mut()
            .filter(|_| has_output && self.transport.is_writable())
        else {
            return Ok(0);
        };
        let mut wire = Filtered {
            transport: &mut self.transport,
            secure: extras.secure.as_deref_mut(),
            allowance: extras
                .write_rate
                .as_ref()
                .map_or(usize::MAX, |rate| rate.allowance(now)),
        };
        let sent = buffers.output.send(read_buffer, &mut wire)?;
        if let Some(rate) = &mut extras.write_rate {
            rate.spend(sent, now);
        }
        Ok(sent)
    }
}
