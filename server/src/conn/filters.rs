//! What may lie between a connection's socket and its service: TLS, and limits on the rates.

use super::listener_config::ConnLimits;
use super::output::Output;
use super::rate::Rate;
use super::tls_filter::{Received, TlsFilter};
use super::transmit::{Transmit, first_bytes};
use super::transport::Transport;
use crate::net::tls::TlsSession;
use coreloop_loop::Time;
use std::fs::File;
use std::io::{self, IoSlice};

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Read,
    Write,
}

#[derive(Default)]
pub(super) struct Filters {
    tls: Option<Box<TlsFilter>>,
    /// By `Direction`.
    rates: [Option<Box<Rate>>; 2],
    /// Whether the service has set each rate, so that the settings no longer apply to it.
    is_own_rate: [bool; 2],
}

/// # Rates
impl Filters {
    pub(super) fn set_own_rate(&mut self, which: Direction, per_second: Option<usize>, now: Time) {
        self.is_own_rate[which as usize] = true;
        self.rates[which as usize] = Rate::new(per_second, now).map(Box::new);
    }

    /// Applies the settings to each rate that the service has not set.
    pub(super) fn apply_rates(&mut self, limits: &ConnLimits, now: Time) {
        for (which, wanted) in [limits.read_rate, limits.write_rate]
            .into_iter()
            .enumerate()
        {
            let present = self.rates[which].as_deref().map(Rate::per_second);
            if !self.is_own_rate[which] && present != wanted {
                self.rates[which] = Rate::new(wanted, now).map(Box::new);
            }
        }
    }

    #[inline]
    pub(super) fn is_used_up(&self, which: Direction) -> bool {
        let rate = self.rates[which as usize].as_deref();
        rate.is_some_and(Rate::is_used_up)
    }

    pub(super) fn renew_rates(&mut self, now: Time) {
        for rate in self.rates.iter_mut().flatten() {
            rate.renew(now);
        }
    }

    /// When a rate that is used up is next renewed.
    pub(super) fn deadline(&self) -> Time {
        let renewals = self.rates.iter().flatten().map(|rate| rate.renewal());
        renewals.min().unwrap_or(Time::NEVER)
    }
}

/// # TLS
impl Filters {
    /// Encrypts all output but the first `in_clear` bytes.
    pub(super) fn start_tls(&mut self, session: TlsSession, in_clear: usize) {
        self.tls = Some(Box::new(TlsFilter::new(session, in_clear)));
    }

    #[inline]
    pub(super) fn session(&self) -> Option<&TlsSession> {
        self.tls.as_deref().map(TlsFilter::session)
    }

    /// Whether TLS has records that the kernel has not taken.
    #[inline]
    pub(super) fn has_records(&self) -> bool {
        self.tls.as_deref().is_some_and(TlsFilter::has_records)
    }

    /// Sends `close_notify`, once. True when the kernel has taken it, or if there is no TLS.
    pub(super) fn close_tls(&mut self, transport: &mut Transport) -> io::Result<bool> {
        self.tls
            .as_mut()
            .map_or(Ok(true), |tls| tls.close(transport))
    }

    /// Whether the input, which has ended, may have been cut short.
    pub(super) fn is_truncated(&self) -> bool {
        self.tls.as_deref().is_some_and(TlsFilter::is_truncated)
    }

    /// Why the TLS session has failed, if it has.
    pub(super) fn take_tls_error(&mut self) -> Option<Box<dyn std::error::Error + Send + Sync>> {
        self.tls.as_mut()?.take_error()
    }

    /// Ends TLS after a failure. With a `transport`, the alert that says why is sent first.
    pub(super) fn drop_tls(&mut self, transport: Option<&mut Transport>) {
        if let Some((mut tls, transport)) = self.tls.take().zip(transport) {
            let _ = tls.flush(transport); // The connection is closing for the TLS failure anyway.
        }
    }
}

/// # Reading and writing
impl Filters {
    /// Whether bytes pass as they are, and as fast as they can.
    #[inline]
    pub(super) fn is_transparent(&self) -> bool {
        self.tls.is_none() && self.rates.iter().all(Option::is_none)
    }

    /// Reads once. The bytes of a TLS handshake do not count toward the rate.
    pub(super) fn receive(
        &mut self,
        buffer: &mut [u8],
        transport: &mut Transport,
        is_limited: bool,
        now: Time,
    ) -> io::Result<Received> {
        let is_handshake = self.session().is_some_and(TlsSession::is_handshaking);
        let rate = self.rates[Direction::Read as usize].as_mut();
        let rate = rate.filter(|_| is_limited);
        let most = match &rate {
            Some(rate) if !is_handshake => rate.allowance(now).min(buffer.len()),
            _ => buffer.len(),
        };
        let received = match &mut self.tls {
            Some(tls) => tls.receive(buffer, most, transport)?,
            None => Received::unfiltered(transport.receive(&mut buffer[..most])?),
        };
        if let (Some(rate), &Received::Bytes { raw, plain }) = (rate, &received) {
            rate.spend(if is_handshake { plain } else { raw }, now);
        }
        Ok(received)
    }

    /// Whether the service's output could pass now. During the steps before a connection is
    /// established, only what was written before STARTTLS can.
    #[inline]
    pub(super) fn admit_output(&self, is_established: bool) -> bool {
        let tls = self.tls.as_deref();
        tls.map_or(is_established, TlsFilter::is_ready_for_output)
            && !self.is_used_up(Direction::Write)
    }

    /// Sends TLS's own records, and then from `output`. Returns how much of that was taken.
    pub(super) fn send(
        &mut self,
        output: Option<&mut Output>,
        read_buffer: &[u8],
        transport: &mut Transport,
        now: Time,
    ) -> io::Result<usize> {
        if let Some(tls) = &mut self.tls {
            tls.flush(transport)?;
        }
        let Some(output) = output.filter(|_| transport.is_writable()) else {
            return Ok(0);
        };
        let rate = &mut self.rates[Direction::Write as usize];
        let mut socket = FilteredSocket {
            transport,
            tls: self.tls.as_deref_mut(),
            allowance: rate.as_ref().map_or(usize::MAX, |rate| rate.allowance(now)),
        };
        let sent = output.send(read_buffer, &mut socket)?;
        if let Some(rate) = rate {
            rate.spend(sent, now);
        }
        Ok(sent)
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Filters {
    /// The rate that the service has set, which may be none.
    pub(super) fn own_rate(&self, which: Direction) -> Option<Option<usize>> {
        let rate = self.rates[which as usize].as_deref().map(Rate::per_second);
        self.is_own_rate[which as usize].then_some(rate)
    }

    /// Whether output from before STARTTLS has yet to be sent.
    pub(super) fn owes_clear_text(&self) -> bool {
        self.tls.as_deref().is_some_and(TlsFilter::owes_clear_text)
    }

    /// The TLS without the rates, which the new process applies.
    pub(super) fn take_tls_for_relay(&mut self) -> Self {
        self.tls.iter_mut().for_each(|tls| tls.use_for_relay());
        Self {
            tls: self.tls.take(),
            ..Self::default()
        }
    }
}

struct FilteredSocket<'a> {
    transport: &'a mut Transport,
    tls: Option<&'a mut TlsFilter>,
    allowance: usize,
}

impl Transmit for FilteredSocket<'_> {
    fn send(&mut self, slices: &[IoSlice], _: bool) -> io::Result<usize> {
        let room = self.tls.as_deref().map_or(usize::MAX, TlsFilter::room);
        let limit = room.min(self.allowance);
        let shortened;
        let mut slices = slices;
        if slices.iter().map(|slice| slice.len()).sum::<usize>() > limit {
            shortened = first_bytes(slices, limit);
            slices = &shortened;
        }
        let sent = match &mut self.tls {
            _ if slices.is_empty() => 0,
            Some(tls) => tls.send(slices, self.transport)?,
            None => self.transport.send(slices, false)?,
        };
        self.allowance -= sent;
        Ok(sent)
    }

    fn send_file(&mut self, file: &File, offset: u64, len: usize) -> io::Result<usize> {
        let len = len.min(self.allowance);
        match &self.tls {
            _ if len == 0 => Ok(0),
            None => self
                .transport
                .send_file(file, offset, len)
                .inspect(|sent| self.allowance -= sent),
            Some(tls) if tls.room() == 0 => Ok(0),
            Some(_) => self.send_copy(file, offset, len),
        }
    }
}
