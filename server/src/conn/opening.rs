//! The steps before a connection carries the service's bytes: connecting or a PROXY header, and
//! the TLS handshake.

use super::close_reason::CloseReason;
use super::connection::{Common, Connection, Pause, Phase, Side};
use super::transport::Transport;
use crate::net::address::PackedAddress;
use crate::net::endpoint::Endpoint;
use crate::net::socket::Channel;
use crate::net::sockets;
use crate::net::tls::Setup;
use coreloop_loop::Time;
use socket2::SockAddr;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::vec;

/// What a handshake that is under way gets once the server shuts down.
const LAST_CHANCE: Duration = Duration::from_secs(2);

pub(super) struct Opening {
    step: Step,
    until: Time,
}

impl Opening {
    pub(super) fn deadline(&self) -> Time {
        self.until
    }
}

enum Step {
    /// For the PROXY header.
    Header,
    /// For the time to connect.
    Waiting,
    /// The resolver skips its job once this is dropped.
    Resolving(#[expect(dead_code)] Arc<()>),
    Resolved(io::Result<Vec<SockAddr>>),
    /// With the addresses to try next.
    Connecting(vec::IntoIter<SockAddr>),
    /// The service has just asked for TLS, or the socket has just connected.
    BeforeHandshake,
    Handshake,
}

/// What the worker must do for a connection that is opening.
pub(crate) enum Need {
    Nothing,
    /// Find the addresses, unless nobody waits for them by then, and pass them to `resolved`.
    Resolve(Endpoint, Weak<()>),
    /// It has a new socket.
    Watch,
    /// Its client's address is known.
    Admit,
    /// Tell the service that it is ready.
    Announce,
}

impl Connection {
    #[inline]
    pub(crate) fn is_opening(&self) -> bool {
        self.is_paused(Pause::Opening)
    }

    #[inline]
    pub(super) fn awaits_handshake(&self) -> bool {
        self.is_opening() && self.is_handshaking() && matches!(self.step(), Some(Step::Handshake))
    }

    /// Whether its next step waits for no event and no deadline.
    #[inline]
    pub(super) fn can_proceed(&self) -> bool {
        match self.step() {
            Some(Step::BeforeHandshake) => true,
            Some(Step::Handshake) => !self.is_handshaking() || self.input != Side::Open,
            _ => false,
        }
    }

    fn step(&self) -> Option<&Step> {
        Some(&self.extras.as_ref()?.opening.as_ref()?.step)
    }

    fn begin_step(&mut self, step: Step, until: Time) {
        self.extras().opening = Some(Opening { step, until });
        self.pause(Pause::Opening);
    }

    pub(super) fn end_opening(&mut self) {
        self.extras().opening = None;
        self.resume(Pause::Opening);
    }

    pub(super) fn dial_at(&mut self, endpoint: Endpoint, at: Time) {
        self.extras().endpoint = Some(endpoint);
        self.begin_step(Step::Waiting, at);
    }

    /// True if its listener asks for a PROXY header, which it then waits for.
    pub(crate) fn await_header(&mut self, common: &Common, now: Time) -> bool {
        let is_proxied = common.entrances[usize::from(self.entrance)].proxy_protocol;
        if is_proxied {
            self.begin_step(Step::Header, now + common.rules.handshake);
        }
        is_proxied
    }

    pub(super) fn await_handshake(&mut self, until: Time) {
        self.begin_step(Step::BeforeHandshake, until);
    }

    pub(crate) fn resolved(&mut self, addresses: io::Result<Vec<SockAddr>>) {
        if let Some(Step::Resolving(_)) = self.step() {
            self.begin_step(Step::Resolved(addresses), Time::NEVER);
        }
    }

    /// The server is shutting down.
    pub(crate) fn hurry(&mut self, common: &mut Common, now: Time) {
        match &mut self.extras().opening {
            Some(Opening {
                step: Step::Waiting,
                until,
            }) if *until > now => self.kill(CloseReason::Shutdown, common),
            Some(Opening {
                step: Step::Header | Step::BeforeHandshake | Step::Handshake,
                until,
            }) => *until = (now + LAST_CHANCE).min(*until),
            _ => {}
        }
    }

    /// Takes the next step, if its time has come.
    pub(crate) fn proceed(&mut self, common: &mut Common, now: Time) -> Need {
        let opening = self.extras().opening.take();
        let Some(Opening { step, until }) = opening.filter(|_| self.phase != Phase::Dead) else {
            return Need::Nothing;
        };
        let is_late = until <= now;
        match step {
            Step::Header => match self.take_proxy_header() {
                Ok(true) => {
                    self.end_opening();
                    return Need::Admit;
                }
                Ok(false) if is_late => self.kill(CloseReason::HandshakeTimeout, common),
                Ok(false) => self.begin_step(Step::Header, until),
                Err(reason) => self.kill(reason, common),
            },
            Step::Waiting if is_late => return self.look_up(common, now),
            Step::Resolving(_) if is_late => self.give_up(timed_out("resolving its name"), common),
            Step::Resolved(Err(error)) => self.give_up(error, common),
            Step::Resolved(Ok(addresses)) => {
                let none = io::Error::new(ErrorKind::NotFound, "its name has no address");
                return self.try_next(addresses.into_iter(), none, common, now);
            }
            Step::Connecting(rest) => match self.transport.channel.has_connected() {
                Ok(true) => return self.connected(common, now),
                Ok(false) if !is_late => self.begin_step(Step::Connecting(rest), until),
                Ok(false) => return self.try_next(rest, timed_out("connecting"), common, now),
                Err(error) => return self.try_next(rest, error, common, now),
            },
            Step::BeforeHandshake if self.has_unread() => {
                self.kill(
                    CloseReason::Tls("plain text was sent behind STARTTLS".into()),
                    common,
                );
            }
            Step::BeforeHandshake => self.begin_step(Step::Handshake, until),
            Step::Handshake if !self.is_handshaking() => return self.opened(now),
            Step::Handshake if self.input != Side::Open => {
                let gone = io::Error::new(ErrorKind::UnexpectedEof, "closed in the TLS handshake");
                self.kill(CloseReason::Io(gone), common);
            }
            Step::Handshake if is_late => self.kill(CloseReason::HandshakeTimeout, common),
            step => self.begin_step(step, until),
        }
        Need::Nothing
    }

    fn endpoint(&mut self) -> Endpoint {
        self.extras()
            .endpoint
            .clone()
            .expect("only outbound connections dial")
    }

    fn look_up(&mut self, common: &mut Common, now: Time) -> Need {
        let (endpoint, wanted) = (self.endpoint(), Arc::new(()));
        match common.network.as_ref().map(|connect| connect(&endpoint)) {
            None => {}
            Some(Ok((channel, peer))) => {
                (self.transport, self.peer) = (Transport::connecting(channel, false), peer);
                self.begin_step(
                    Step::Connecting(Vec::new().into_iter()),
                    now + common.rules.connect,
                );
                return Need::Watch;
            }
            Some(Err(error)) => {
                self.give_up(error, common);
                return Need::Nothing;
            }
        }
        if let Some(address) = endpoint.literal() {
            self.begin_step(Step::Resolved(address.map(|only| vec![only])), Time::NEVER);
            return self.proceed(common, now);
        }
        let need = Need::Resolve(endpoint, Arc::downgrade(&wanted));
        self.begin_step(Step::Resolving(wanted), now + common.rules.connect);
        need
    }

    fn try_next(
        &mut self,
        mut rest: vec::IntoIter<SockAddr>,
        mut error: io::Error,
        common: &mut Common,
        now: Time,
    ) -> Need {
        while let Some(address) = rest.next() {
            self.peer = PackedAddress::new(&address);
            match sockets::connect(&address) {
                Ok(socket) => {
                    self.transport =
                        Transport::connecting(Channel::Socket(socket), address.is_unix());
                    self.begin_step(Step::Connecting(rest), now + common.rules.connect);
                    return Need::Watch;
                }
                Err(latest) => error = latest,
            }
        }
        self.give_up(error, common);
        Need::Nothing
    }

    fn give_up(&mut self, error: io::Error, common: &mut Common) {
        let named = io::Error::new(
            error.kind(),
            format!("cannot connect to {}: {error}", self.endpoint()),
        );
        self.kill(CloseReason::ConnectFailed(named), common);
    }

    fn connected(&mut self, common: &mut Common, now: Time) -> Need {
        let endpoint = self.endpoint();
        if self.greet(endpoint.setup(), common, now) {
            return self.proceed(common, now);
        }
        self.opened(now)
    }

    /// Begins a handshake if `setup` asks for one at the start. True if it does.
    pub(super) fn greet(&mut self, setup: Option<&Setup>, common: &mut Common, now: Time) -> bool {
        match setup.filter(|setup| !setup.starttls).map(Setup::session) {
            Some(Ok(session)) => self.secure(session, 0, common, now),
            Some(Err(error)) => self.kill(CloseReason::Tls(error), common),
            None => return false,
        }
        true
    }

    fn opened(&mut self, now: Time) -> Need {
        if let Some(endpoint) = &self.extras().endpoint {
            endpoint.note_success(now);
        }
        self.end_opening();
        Need::Announce
    }
}

fn timed_out(what: &str) -> io::Error {
    io::Error::new(
        ErrorKind::TimedOut,
        format!("{what} took longer than timeouts.connect"),
    )
}
