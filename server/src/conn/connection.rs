//! One connection's state. Its behaviour is in `receiving`, `sending`, `deadlines` and `life`.

use super::buffers::{Buffers, Pool};
use super::deadlines::Activity;
use super::extras::Extras;
use super::id::ConnId;
use super::reply::ReplyPath;
use super::rules::ConnLimits;
use super::transport::Transport;
use crate::listen::{Accepted, ListenerConfig};
use crate::net::address::{Address, PackedAddress};
use crate::net::endpoint::Endpoint;
use crate::net::socket::Channel;
use crate::shared::environment::Network;
use coreloop_loop::Time;
use std::sync::Arc;

/// What the connections of one worker have in common.
pub(crate) struct Common {
    pub(crate) rules: ConnLimits,
    pub(crate) entrances: Arc<[ListenerConfig]>,
    pub(super) network: Option<Network>,
    pub(super) reply_path: Arc<dyn ReplyPath>,
    pub(crate) draining: bool,
    /// Bytes in and out, ever.
    pub(crate) received: u64,
    pub(crate) sent: u64,
    /// Bytes held by all connections.
    pub(crate) held: usize,
    /// No connection holds more than this.
    pub(crate) most_held: usize,
    pub(crate) pool: Pool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Open,
    /// Open, until the first quiet moment.
    Finishing,
    /// Sending the rest of the output. From here on, input is discarded.
    Closing,
    /// The service has been told. Waiting for the peer to stop, as closing now would reset it.
    Lingering,
    /// To be released at the end of the turn.
    Dead,
}

/// The state of one direction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Open,
    /// Its end is known, but has yet to be passed on: to the service, or to the peer.
    Ending,
    Ended,
}

/// A reason not to read. Reading goes on when none holds.
#[derive(Clone, Copy)]
pub(crate) enum Pause {
    Service = 1,
    Congested = 2,
    Outbox = 4,
    Sink = 8,
    Pending = 16,
    Rate = 32,
    Opening = 64,
    Moving = 128,
}

/// All that an idle connection costs.
pub(crate) struct Connection {
    pub(crate) id: ConnId,
    pub(crate) transport: Transport,
    pub(crate) peer: PackedAddress,
    /// The index of its listener's settings, unless it is outbound.
    pub(super) entrance: u8,
    pub(super) phase: Phase,
    pub(super) input: Side,
    pub(super) output: Side,
    pub(super) pauses: u8,
    /// It has sent something, or let its chance pass.
    pub(super) has_spoken: bool,
    /// In the table's list of connections to attend to.
    pub(super) listed: bool,
    /// Its last review found it open with nothing under way, and only traffic has come since.
    pub(super) routine: bool,
    /// Its output has passed the high-water mark, and not yet fallen to half of it.
    pub(super) congested: bool,
    /// Its own congestion stops its reading.
    pub(super) self_throttled: bool,
    /// Its seat still has a spare.
    pub(crate) has_spare: bool,
    /// It counts toward `max_connections_per_ip`.
    pub(crate) counted: bool,
    /// `on_drain` has run.
    pub(crate) draining: bool,
    /// The service has chosen its worker.
    pub(crate) placed: bool,
    pub(super) high_water: u32,
    pub(super) activity: Activity,
    pub(super) buffers: Option<Box<Buffers>>,
    pub(super) extras: Option<Box<Extras>>,
}

impl Connection {
    pub(super) fn inbound(id: ConnId, accepted: Accepted, rules: &ConnLimits, now: Time) -> Self {
        let transport = Transport::new(accepted.channel, accepted.peer.is_unix());
        let mut conn = Self::new(id, transport, accepted.peer, rules, now);
        (conn.entrance, conn.has_spare) = (accepted.entrance, true);
        conn.replace_rates([None; 2], [rules.read_rate, rules.write_rate], now);
        conn
    }

    /// It begins to connect at `at`.
    pub(super) fn outbound(id: ConnId, to: Endpoint, rules: &ConnLimits, at: Time) -> Self {
        let mut conn = Self::new(
            id,
            Transport::new(Channel::Absent, false),
            PackedAddress::UNKNOWN,
            rules,
            Time::NEVER,
        );
        conn.self_throttled = false;
        conn.dial_at(to, at);
        conn
    }

    fn new(
        id: ConnId,
        transport: Transport,
        peer: PackedAddress,
        rules: &ConnLimits,
        now: Time,
    ) -> Self {
        Self {
            id,
            transport,
            peer,
            entrance: 0,
            phase: Phase::Open,
            input: Side::Open,
            output: Side::Open,
            pauses: 0,
            has_spoken: false,
            listed: false,
            routine: false,
            congested: false,
            self_throttled: true,
            counted: false,
            has_spare: false,
            placed: false,
            draining: false,
            high_water: rules.high_water(),
            activity: Activity::new(now, rules.idle),
            buffers: None,
            extras: None,
        }
    }

    /// Follows a reload wherever the service has not chosen for itself.
    pub(crate) fn change_rules(&mut self, old: &ConnLimits, new: &ConnLimits, now: Time) {
        self.routine = false;
        if self.high_water == old.high_water() {
            self.high_water = new.high_water();
        }
        if self.is_open() {
            self.activity.replace_timeout(old.idle, new.idle);
        }
        if !self.is_outbound() {
            self.replace_rates(
                [old.read_rate, old.write_rate],
                [new.read_rate, new.write_rate],
                now,
            );
        }
    }

    /// Begins the TLS handshake that its listener asks for. True if there is one.
    pub(crate) fn greet_client(&mut self, common: &mut Common, now: Time) -> bool {
        let setup = common.entrances[usize::from(self.entrance)].tls.clone();
        self.greet(setup.as_ref(), common, now)
    }

    /// The client of a Unix socket has no name of its own, and goes by the socket's.
    pub(crate) fn peer_address(&self) -> Address {
        let of_socket = || {
            let socket = self.transport.channel.socket()?;
            let name = if self.is_outbound() {
                socket.peer_addr()
            } else {
                socket.local_addr()
            };
            Some(Address::of_stream(&name.ok()?))
        };
        match self.peer.unpack() {
            Some(address) => Address::Tcp(address),
            None => of_socket().unwrap_or(Address::Unix(Default::default())),
        }
    }

    /// Whether the service still gets callbacks for it, other than `on_close`.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.phase <= Phase::Finishing
    }

    #[inline(always)]
    pub(super) fn buffers(&mut self, common: &mut Common) -> &mut Buffers {
        self.buffers.get_or_insert_with(|| common.pool.take())
    }

    /// Bytes that count toward `max_buffered`.
    pub(crate) fn held(&self) -> usize {
        self.buffers.as_ref().map_or(0, |buffers| buffers.counted)
    }

    /// Open both ways, unpaused and with nothing under way.
    #[inline]
    pub(super) fn is_at_rest(&self) -> bool {
        let is_open =
            (self.phase == Phase::Open) & (self.input == Side::Open) & (self.output == Side::Open);
        is_open & (self.pauses == 0) & !self.congested & self.transport.is_at_rest()
            && self.extras.as_deref().is_none_or(Extras::is_at_rest)
            && self
                .buffers
                .as_ref()
                .is_none_or(|buffers| !buffers.is_needed())
    }

    /// Ends the turn of a connection that was at rest before it, and is again. Its deadline can
    /// only have moved later, and it holds nothing, so no review is needed.
    #[inline]
    pub(crate) fn settle_if_routine(&mut self, common: &mut Common) -> bool {
        if !(self.routine && self.is_at_rest()) {
            return false;
        }
        if let Some(spare) = self.buffers.take() {
            common.pool.give(spare);
        }
        self.listed = false;
        true
    }

    /// Updates the worker's count of held bytes, and returns buffers that are not needed.
    #[inline]
    pub(super) fn account(&mut self, common: &mut Common) {
        let Some(buffers) = &mut self.buffers else {
            return;
        };
        let held = if buffers.is_needed() {
            buffers.held()
        } else {
            0
        };
        common.held = common.held + held - buffers.counted;
        common.most_held = common.most_held.max(held);
        buffers.counted = held;
        let phase_needs_them =
            !matches!(self.phase, Phase::Open | Phase::Dead) || buffers.reason.is_some();
        if let Some(spare) = self
            .buffers
            .take_if(|buffers| !buffers.is_needed() && !phase_needs_them)
        {
            common.pool.give(spare);
        }
    }
}
