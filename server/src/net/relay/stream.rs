//! One end of a stream in a relay's channel, which behaves as an edge-triggered socket does.

use super::frames::{self, Frame};
use crate::net::readiness::{Readiness, Waker};
use crate::saved::records::{self, Close, Tls};
use rustix::io::Errno;
use std::io::IoSlice;

/// The most bytes that may be under way to the other end, or unread there.
const WINDOW: u32 = 64 << 10;

/// Each method that sends appends its frames to `out`.
pub(super) struct Stream {
    number: u32,
    /// All that a later process needs to go on with the stream.
    state: records::Stream,
    /// The other end serves the connection, so its close ends the connection even if it is clean.
    is_in_relay: bool,
    own_close: Close,
    /// The end that is yet to be sent is a truncated one.
    truncates: bool,
    lacks_credit: bool,
    waker: Option<Waker>,
}

impl Stream {
    pub(super) fn new(number: u32, state: records::Stream, is_in_relay: bool) -> Self {
        Self {
            number,
            state,
            is_in_relay,
            own_close: Close::Clean,
            truncates: false,
            lacks_credit: false,
            waker: None,
        }
    }

    pub(super) fn state(&self) -> &records::Stream {
        &self.state
    }

    pub(super) fn take_established(&mut self) -> Option<Tls> {
        self.state.established.take()
    }

    /// Takes a frame from the other end.
    pub(super) fn accept(&mut self, frame: Frame) {
        let state = &mut self.state;
        let is_news = match frame {
            Frame::Data(bytes) => {
                state.input.extend_from_slice(bytes);
                state.input.len() == bytes.len()
            }
            Frame::Credit(bytes) => {
                state.in_flight = state.in_flight.saturating_sub(bytes);
                std::mem::take(&mut self.lacks_credit)
            }
            Frame::End { is_truncated } => {
                (state.has_ended, state.is_truncated) = (true, is_truncated);
                true
            }
            Frame::Close(how) => {
                state.close.get_or_insert(how);
                true
            }
            Frame::Established(tls) => state.established.replace(tls).is_none(),
        };
        if is_news {
            self.wake();
        }
    }

    pub(super) fn set_waker(&mut self, waker: Waker) {
        self.waker = Some(waker);
        self.wake();
    }

    fn wake(&self) {
        let state = &self.state;
        let broken = self.is_reset() || self.is_in_relay && state.close.is_some();
        let unusual = state.has_ended || state.close.is_some();
        self.waker.iter().for_each(|wake| {
            wake(Readiness {
                readable: unusual || !state.input.is_empty(),
                writable: state.in_flight < WINDOW || state.close.is_some(),
                unusual,
                broken,
                hung_up: broken,
            })
        });
    }

    fn is_reset(&self) -> bool {
        self.state
            .close
            .as_ref()
            .is_some_and(|how| *how != Close::Clean)
    }

    pub(super) fn receive(
        &mut self,
        buffer: &mut [u8],
        peek: bool,
        out: &mut Vec<u8>,
    ) -> Result<usize, Errno> {
        let (is_reset, state) = (self.is_reset(), &mut self.state);
        let len = buffer.len().min(state.input.len());
        buffer[..len].copy_from_slice(&state.input[..len]);
        match len {
            0 if state.has_ended => {}
            0 if is_reset => return Err(Errno::CONNRESET),
            0 if state.close.is_none() => return Err(Errno::AGAIN),
            _ if peek => {}
            _ => {
                state.input.drain(..len);
                if state.input.is_empty() {
                    state.input.shrink_to_fit();
                }
                state.taken += len as u32;
                if state.taken >= WINDOW / 4 {
                    Frame::Credit(std::mem::take(&mut state.taken)).write(self.number, out);
                }
            }
        }
        Ok(len)
    }

    pub(super) fn send(&mut self, slices: &[IoSlice], out: &mut Vec<u8>) -> Result<usize, Errno> {
        if self.state.close.is_some() {
            return Err(if self.state.has_ended {
                Errno::PIPE
            } else {
                Errno::CONNRESET
            });
        }
        let offered = slices.iter().map(|slice| slice.len()).sum::<usize>();
        let len = offered.min(WINDOW.saturating_sub(self.state.in_flight) as usize);
        self.lacks_credit |= len < offered;
        if len == 0 {
            return Err(Errno::AGAIN);
        }
        frames::write_data(self.number, slices, len, out);
        self.state.in_flight += len as u32;
        Ok(len)
    }

    pub(super) fn truncate(&mut self) {
        self.truncates = true;
    }

    pub(super) fn end_output(&mut self, out: &mut Vec<u8>) {
        if !std::mem::replace(&mut self.state.has_sent_end, true) {
            let is_truncated = self.truncates;
            Frame::End { is_truncated }.write(self.number, out);
        }
    }

    /// Makes the coming close a failure. The first failure stays.
    pub(super) fn fail_on_close(&mut self, how: Close) {
        if self.own_close == Close::Clean {
            self.own_close = how;
        }
    }

    pub(super) fn write_close(&self, out: &mut Vec<u8>) {
        if self.state.close.is_none() {
            Frame::Close(self.own_close.clone()).write(self.number, out);
        }
    }

    /// Closes a stream whose connection stays behind while the channel goes to another process.
    pub(super) fn write_abandonment(&self, out: &mut Vec<u8>) {
        match self.state.has_sent_end {
            true => self.write_close(out),
            false => Frame::Close(Close::Reset("left behind".into())).write(self.number, out),
        }
    }
}
