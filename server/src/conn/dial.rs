//! Connecting outward: resolving an endpoint, and trying its addresses in turn.

use super::transport::Transport;
use crate::net::address::PackedAddress;
use crate::net::endpoint::{Endpoint, Network};
use crate::net::socket::Socket;
use crate::net::sockets;
use coreloop_loop::Time;
use socket2::SockAddr;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{mem, vec};

/// The first and the longest wait before a Unix socket with a full backlog is tried again.
const RETRY: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(25));

pub(super) struct Dialer {
    step: Step,
    /// When the present step times out, or for `Delayed`, when it ends.
    until: Time,
}

enum Step {
    /// `reconnect` has put the attempt off.
    Delayed,
    /// The resolver skips its job once this is dropped.
    Resolving(#[expect(dead_code)] Arc<()>),
    Resolved(io::Result<Vec<SockAddr>>),
    /// With the addresses to try next.
    Connecting(vec::IntoIter<SockAddr>),
    /// Unlike TCP, a Unix socket with a full backlog refuses at once, and no event announces room.
    Retrying {
        address: Box<SockAddr>,
        at: Time,
        wait: Duration,
    },
}

/// What dialling works on.
pub(super) struct DialContext<'a> {
    pub(super) endpoint: &'a Endpoint,
    pub(super) network: Option<&'a Network>,
    pub(super) transport: &'a mut Transport,
    pub(super) peer: &'a mut PackedAddress,
    pub(super) timeout: Duration,
    pub(super) now: Time,
}

pub(super) enum DialEvent {
    Waiting,
    /// The addresses must be passed to [`Dialer::resolved`], unless this is dead by then.
    Resolve(Weak<()>),
    NewSocket,
    Connected,
}

impl Dialer {
    /// A dialer that begins at this time.
    pub(super) fn new(at: Time) -> Self {
        Self {
            step: Step::Delayed,
            until: at,
        }
    }

    pub(super) fn deadline(&self) -> Time {
        match self.step {
            Step::Retrying { at, .. } => at.min(self.until),
            _ => self.until,
        }
    }

    pub(super) fn is_delayed(&self, now: Time) -> bool {
        matches!(self.step, Step::Delayed) && self.until > now
    }

    pub(super) fn resolved(&mut self, addresses: io::Result<Vec<SockAddr>>) {
        if let Step::Resolving(_) = self.step {
            (self.step, self.until) = (Step::Resolved(addresses), Time::NEVER);
        }
    }

    /// Takes the next step, if its time has come. An error ends the attempt.
    pub(super) fn advance(&mut self, cx: &mut DialContext) -> io::Result<DialEvent> {
        let is_late = self.until <= cx.now;
        match mem::replace(&mut self.step, Step::Delayed) {
            Step::Delayed if is_late => self.begin(cx),
            Step::Resolving(_) if is_late => Err(timed_out("resolving its name")),
            Step::Resolved(addresses) => {
                let none = io::Error::new(ErrorKind::NotFound, "its name has no address");
                self.try_next(addresses?.into_iter(), none, cx)
            }
            Step::Connecting(rest) => match cx.transport.socket().has_connected() {
                Ok(true) => Ok(DialEvent::Connected),
                Ok(false) if !is_late => self.wait(Step::Connecting(rest)),
                Ok(false) => self.try_next(rest, timed_out("connecting"), cx),
                Err(error) => self.try_next(rest, error, cx),
            },
            Step::Retrying { address, at, wait } if at <= cx.now || is_late => {
                match self.connect(&address, Vec::new().into_iter(), cx) {
                    Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
                    Err(_) if is_late => Err(timed_out("waiting for room in its backlog")),
                    Err(_) => self.retry(address, (2 * wait).min(RETRY.1), cx.now),
                    connecting => connecting,
                }
            }
            step => self.wait(step),
        }
    }

    fn begin(&mut self, cx: &mut DialContext) -> io::Result<DialEvent> {
        self.until = cx.now + cx.timeout;
        if let Some(connect) = cx.network {
            let (socket, peer) = connect(cx.endpoint)?;
            *cx.peer = peer;
            cx.transport.begin_connecting(socket, false);
            self.step = Step::Connecting(Vec::new().into_iter());
            return Ok(DialEvent::NewSocket);
        }
        if let Some(address) = cx.endpoint.literal() {
            self.step = Step::Resolved(address.map(|only| vec![only]));
            return self.advance(cx);
        }
        let wanted = Arc::new(());
        let event = DialEvent::Resolve(Arc::downgrade(&wanted));
        self.step = Step::Resolving(wanted);
        Ok(event)
    }

    /// Fails with the last address's error, or with `error` if there is no address left.
    fn try_next(
        &mut self,
        mut rest: vec::IntoIter<SockAddr>,
        mut error: io::Error,
        cx: &mut DialContext,
    ) -> io::Result<DialEvent> {
        self.until = cx.now + cx.timeout;
        while let Some(address) = rest.next() {
            match self.connect(&address, rest.clone(), cx) {
                Err(full) if address.is_unix() && full.kind() == ErrorKind::WouldBlock => {
                    return self.retry(address.into(), RETRY.0, cx.now);
                }
                Err(latest) => error = latest,
                connecting => return connecting,
            }
        }
        Err(error)
    }

    fn connect(
        &mut self,
        address: &SockAddr,
        rest: vec::IntoIter<SockAddr>,
        cx: &mut DialContext,
    ) -> io::Result<DialEvent> {
        *cx.peer = PackedAddress::new(address);
        let socket = Socket::Kernel(sockets::connect(address)?);
        cx.transport.begin_connecting(socket, address.is_unix());
        self.step = Step::Connecting(rest);
        Ok(DialEvent::NewSocket)
    }

    fn retry(
        &mut self,
        address: Box<SockAddr>,
        wait: Duration,
        now: Time,
    ) -> io::Result<DialEvent> {
        let at = now + wait;
        self.wait(Step::Retrying { address, at, wait })
    }

    fn wait(&mut self, step: Step) -> io::Result<DialEvent> {
        self.step = step;
        Ok(DialEvent::Waiting)
    }
}

fn timed_out(what: &str) -> io::Error {
    io::Error::new(
        ErrorKind::TimedOut,
        format!("{what} took longer than timeouts.connect"),
    )
}
