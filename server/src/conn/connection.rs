//! One connection: the parts that it is composed of, and what they say together about its state.
//!
//! Each part keeps its own fields private. What is done to a connection is in `opening`,
//! `receive`, `send`, `timeouts`, `failure` and `closing`.

use super::close_reason::CloseReason;
use super::context::ConnContext;
use super::deadlines::IdleClock;
use super::dial::Dialer;
use super::extras::Extras;
use super::filters::Direction;
use super::flags::{Flags, Pause};
use super::handshake::Handshake;
use super::id::{ConnId, ServiceId};
use super::life_cycle::{LifeCycle, Phase};
use super::link::Link;
use super::listener_config::{ConnLimits, ListenerIndex};
use super::memory::Holding;
use super::output::Output;
use super::reader::Reader;
use super::transport::{Side, Transport};
use super::writer::Writer;
use crate::net::address::{Address, Credentials, PackedAddress};
use crate::net::endpoint::Attempt;
use crate::net::socket::{Readiness, Socket};
use crate::net::tls::TlsSession;
use crate::net::tls_info::TlsInfo;
#[cfg(feature = "upgrade")]
use crate::saved::records::{Close, Details};
use coreloop_loop::Time;
use std::io;
use std::time::Duration;

/// All that an idle connection costs.
pub(crate) struct Connection {
    id: ConnId,
    service: ServiceId,
    listener: ListenerIndex,
    pub(super) peer: PackedAddress,
    pub(super) transport: Transport,
    pub(super) life: LifeCycle,
    pub(super) reader: Reader,
    pub(super) writer: Writer,
    pub(super) idle: IdleClock,
    pauses: Pause,
    pub(super) flags: Flags,
    pub(super) extras: Option<Box<Extras>>,
}

/// # Identity and parts
impl Connection {
    pub(crate) fn inbound(
        (socket, peer): (Socket, PackedAddress),
        listener: ListenerIndex,
        service: ServiceId,
        cx: &mut ConnContext,
        now: Time,
    ) -> Self {
        let mut conn = Self {
            id: ConnId::first(0, 0),
            service,
            listener,
            peer,
            transport: Transport::new(socket, peer.is_unix()),
            life: LifeCycle::default(),
            reader: Reader::default(),
            writer: Writer::default(),
            idle: IdleClock::new(now),
            pauses: Pause::empty(),
            flags: Flags::empty(),
            extras: None,
        };
        conn.apply_settings(cx, now);
        if cx.listener(listener).proxy_protocol {
            let until = now + conn.limits(cx).handshake;
            conn.begin_handshake(Handshake::ProxyHeader { until });
        }
        conn
    }

    /// A connection that begins to connect at `at`.
    pub(crate) fn outbound(
        attempt: Attempt,
        at: Time,
        service: ServiceId,
        cx: &mut ConnContext,
    ) -> Self {
        let nobody = (Socket::Absent, PackedAddress::UNKNOWN);
        let mut conn = Self::inbound(nobody, cx.outbound(), service, cx, Time::NEVER);
        conn.extras().attempt = Some(attempt);
        conn.begin_handshake(Handshake::Dial(Dialer::new(at)));
        conn
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> ConnId {
        self.id
    }

    pub(super) fn set_id(&mut self, id: ConnId) {
        self.id = id;
    }

    #[inline(always)]
    pub(crate) fn service(&self) -> ServiceId {
        self.service
    }

    /// The new service gets the input that is waiting, and its own `on_eof` and `on_drain`.
    pub(crate) fn set_service(&mut self, service: ServiceId) {
        self.service = service;
        if let Some(extras) = &mut self.extras {
            extras.elsewhere = Default::default();
        }
        if self.transport.input() == Side::Ended && !self.life.is_ending() {
            self.transport.set_input(Side::Ending);
        }
        self.flags -= Flags::DRAINED | Flags::WANTS_ON_DATA;
        self.resume(Pause::HANDOVER | Pause::BY_SERVICE);
        self.life.stop_finishing();
    }

    pub(crate) fn listener(&self) -> ListenerIndex {
        self.listener
    }

    #[inline(always)]
    pub(crate) fn limits<'a>(&self, cx: &'a ConnContext) -> &'a ConnLimits {
        cx.limits(self.listener)
    }

    /// Applies the listener's settings wherever the service has not made a choice of its own.
    pub(crate) fn apply_settings(&mut self, cx: &mut ConnContext, now: Time) {
        let limits = self.limits(cx);
        (self.transport.priority_mut()).follow_listener(limits.priority);
        let has_rate = limits.read_rate.or(limits.write_rate).is_some();
        if self.extras.is_some() || has_rate || limits.read != Duration::MAX {
            self.extras().apply_read_timeout(limits.read);
            self.extras().filters.apply_rates(limits, now);
            self.follow_read_rate();
        }
        self.flags -= Flags::STEADY;
        if self.writer.has_buffer() {
            self.acquire_output(cx);
            self.check_congestion();
        }
    }

    pub(crate) fn peer(&self) -> PackedAddress {
        self.peer
    }

    /// The client of a Unix socket has no name of its own, and goes by the socket's.
    pub(crate) fn peer_address(&self) -> Address {
        #[cfg(feature = "upgrade")]
        if let Some((_, path)) = self
            .relayed()
            .and_then(|relayed| relayed.paths.as_ref())
            .filter(|_| self.peer.is_unix())
        {
            return Address::of_path(path);
        }
        let of_unix_socket = || self.transport.socket().unix_name(self.is_outbound());
        self.peer.unpack().map_or_else(of_unix_socket, Address::Tcp)
    }

    pub(super) fn local_address(&self) -> io::Result<Address> {
        let stated = self.extra(|extras| extras.destination.as_deref()?.unpack());
        #[cfg(feature = "upgrade")]
        if let Some(relayed) = self.relayed().filter(|_| stated.is_none()) {
            let tcp = relayed
                .local
                .as_ref()
                .and_then(|text| text.parse().ok())
                .map(Address::Tcp);
            let unix = || Some(Address::of_path(&relayed.paths.as_ref()?.0));
            return tcp.or_else(unix).ok_or(io::ErrorKind::NotConnected.into());
        }
        stated.map_or_else(
            || self.transport.socket().local(),
            |to| Ok(Address::Tcp(to)),
        )
    }

    pub(super) fn peer_credentials(&self) -> Option<Credentials> {
        #[cfg(feature = "upgrade")]
        if let Some(relayed) = self.relayed() {
            return relayed
                .credentials
                .map(|(pid, uid, gid)| Credentials { pid, uid, gid });
        }
        let socket = self.transport.socket().kernel();
        Credentials::of_peer(socket.filter(|_| self.transport.is_unix())?)
    }

    pub(super) fn tls_info(&self) -> Option<TlsInfo<'_>> {
        #[cfg(feature = "upgrade")]
        if let Some(relayed) = self.relayed() {
            return relayed.tls.as_ref().map(TlsInfo::of_relayed);
        }
        self.tls()
            .filter(|tls| !tls.is_handshaking())
            .map(TlsInfo::of_session)
    }

    /// Whether the input, which has ended, is that of TLS without `close_notify`.
    pub(super) fn is_truncated(&self) -> bool {
        #[cfg(feature = "upgrade")]
        if let Socket::Relayed(socket) = self.transport.socket() {
            return socket.is_truncated();
        }
        self.has_extra(|extras| extras.filters.is_truncated())
    }

    #[inline(always)]
    pub(crate) fn transport(&self) -> &Transport {
        &self.transport
    }

    #[inline(always)]
    pub(crate) fn has(&self, flag: Flags) -> bool {
        self.flags.intersects(flag)
    }

    /// Returns whether the flag was set before.
    #[inline(always)]
    pub(crate) fn set(&mut self, flag: Flags, value: bool) -> bool {
        let before = self.has(flag);
        self.flags.set(flag, value);
        before
    }

    /// False for a client whose `on_open` has yet to return.
    pub(crate) fn is_known_to_service(&self) -> bool {
        !self.has(Flags::RESERVES_FD)
    }

    pub(crate) fn is_outbound(&self) -> bool {
        self.has_extra(|extras| extras.attempt.is_some())
    }

    pub(super) fn tls(&self) -> Option<&TlsSession> {
        self.extra(|extras| extras.filters.session())
    }

    #[inline(always)]
    pub(super) fn link(&self) -> Option<&Link> {
        self.extra(|extras| Some(&extras.link))
    }

    pub(super) fn link_mut(&mut self) -> &mut Link {
        &mut self.extras.get_or_insert_default().link
    }

    pub(crate) fn is_linked(&self) -> bool {
        self.link().is_some_and(Link::is_linked)
    }

    #[inline(always)]
    pub(crate) fn sink(&self) -> Option<ConnId> {
        self.link()?.sink()
    }

    #[inline(always)]
    pub(crate) fn relays(&self) -> bool {
        self.link().is_some_and(Link::relays)
    }

    /// A link replaces the rule that a connection's own congestion stops its reading.
    pub(super) fn set_sink(&mut self, sink: Option<ConnId>, relays: bool) {
        self.extras().link.set_sink(sink, relays);
        self.resume(Pause::SINK | Pause::CONGESTED);
        self.check_congestion();
    }

    /// For changing one of the extras, which may bring a deadline forward.
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.flags -= Flags::STEADY;
        self.extras.get_or_insert_default()
    }

    #[inline(always)]
    pub(super) fn extra<'a, T>(&'a self, get: impl FnOnce(&'a Extras) -> Option<T>) -> Option<T> {
        self.extras.as_deref().and_then(get)
    }

    #[inline(always)]
    pub(super) fn has_extra(&self, test: impl FnOnce(&Extras) -> bool) -> bool {
        self.extras.as_deref().is_some_and(test)
    }

    #[inline(always)]
    pub(super) fn is_transparent(&self) -> bool {
        self.extras.as_deref().is_none_or(Extras::is_transparent)
    }
}

/// # The handshake
impl Connection {
    #[inline]
    pub(crate) fn is_opening(&self) -> bool {
        self.is_paused(Pause::HANDSHAKE)
    }

    pub(super) fn handshake(&self) -> Option<&Handshake> {
        self.extra(|extras| extras.handshake.as_deref())
    }

    pub(super) fn begin_handshake(&mut self, step: Handshake) {
        self.extras().handshake = Some(Box::new(step));
        self.pause(Pause::HANDSHAKE);
    }

    pub(super) fn end_handshake(&mut self) {
        if self.is_opening() {
            self.extras().handshake = None;
            self.resume(Pause::HANDSHAKE);
        }
    }
}

/// # Input
impl Connection {
    #[inline(always)]
    pub(crate) fn note(&mut self, ready: Readiness) {
        self.transport.note(ready);
    }

    #[inline]
    pub(crate) fn pause(&mut self, why: Pause) {
        self.pauses |= why;
    }

    #[inline(always)]
    pub(crate) fn is_paused(&self, why: Pause) -> bool {
        self.pauses.intersects(why)
    }

    /// Unread input is offered again, since the service may have left it because of the pause.
    pub(crate) fn resume(&mut self, why: Pause) {
        self.pauses -= why;
        // A connection waits for memory only after the service has asked for more input.
        if why != Pause::MEMORY {
            self.reader.offer_again();
        }
        self.life.wait_until(Time::NEVER);
    }

    /// Whether input may be passed to the service. A rate holds up reading, but not what has been read.
    #[inline(always)]
    pub(crate) fn delivers(&self) -> bool {
        !self.is_paused(!Pause::RATE) && self.is_open()
    }

    #[inline(always)]
    pub(crate) fn reads_for_service(&self) -> bool {
        self.pauses.is_empty() && self.is_open()
    }

    /// Whether the socket is read when it has something. A closing connection is read too, so that
    /// a peer that writes before it reads can get to its reply.
    #[inline(always)]
    pub(super) fn is_reading(&self) -> bool {
        self.transport.input() == Side::Open
            && (self.reads_for_service() || self.reads_without_delivering())
    }

    pub(super) fn reads_without_delivering(&self) -> bool {
        match self.handshake() {
            Some(Handshake::Tls { .. }) => self.tls().is_some_and(TlsSession::is_handshaking),
            Some(_) => false,
            None => self.life.is_closing() || self.life.is_lingering(),
        }
    }

    /// Whether there is something to read or to deliver.
    #[inline(always)]
    pub(crate) fn has_input(&self) -> bool {
        self.can_receive() || self.needs_on_data() || self.has_end_to_report()
    }

    /// Whether `on_data` is due without a read.
    #[inline(always)]
    pub(crate) fn needs_on_data(&self) -> bool {
        (self.reader.has_fresh_input() || self.has(Flags::WANTS_ON_DATA)) && self.delivers()
    }

    /// More is read only when the service has done what it can with the input that is waiting.
    #[inline(always)]
    pub(crate) fn can_receive(&self) -> bool {
        self.transport.is_readable()
            && self.is_reading()
            && !(self.reader.has_fresh_input() && self.delivers())
    }

    #[inline(always)]
    pub(super) fn has_end_to_report(&self) -> bool {
        self.transport.input() == Side::Ending && self.delivers() && !self.needs_on_data()
    }

    pub(super) fn follow_read_rate(&mut self) {
        let is_used_up = self.has_extra(|extras| extras.filters.is_used_up(Direction::Read));
        self.pauses.set(Pause::RATE, is_used_up);
    }

    pub(super) fn set_rate(&mut self, which: Direction, per_second: Option<usize>, now: Time) {
        self.extras().filters.set_own_rate(which, per_second, now);
        self.follow_read_rate();
    }
}

/// # Output
impl Connection {
    /// Bytes that the service has written, and that the kernel has not taken.
    #[inline(always)]
    pub(crate) fn queued(&self) -> usize {
        self.writer.len()
    }

    /// Deferred replies that have yet to come.
    #[inline]
    pub(crate) fn pending(&self) -> usize {
        self.writer.pending()
    }

    /// Whether anything has yet to reach the kernel, deferred replies included.
    #[inline]
    pub(crate) fn owes_output(&self) -> bool {
        self.writer.has(|queue| !queue.is_empty()) || self.has_tls_records()
    }

    /// The bytes that have left the queue, and that the peer has not taken: in the kernel, or as TLS records.
    pub(super) fn unacknowledged(&self) -> usize {
        self.transport.socket().unacknowledged() + self.tls().map_or(0, TlsSession::unsent)
    }

    #[inline(always)]
    pub(super) fn has_tls_records(&self) -> bool {
        self.has_extra(|extras| extras.filters.has_records()) && !self.life.is_broken()
    }

    /// Whether the output refers to the worker's read buffer.
    #[inline(always)]
    pub(crate) fn has_borrowed_output(&self) -> bool {
        self.writer.has(Output::has_borrowed)
    }

    #[inline(always)]
    pub(crate) fn takes_output(&self) -> bool {
        self.is_open() && self.transport.output() == Side::Open
    }

    #[inline(always)]
    pub(super) fn is_congested(&self) -> bool {
        self.writer.is_congested()
    }

    #[inline(never)] // This runs once in a turn, but its call is in every write.
    pub(super) fn acquire_output(&mut self, cx: &mut ConnContext) {
        let bytes = self
            .high_water(cx)
            .min(cx.memory.allowance().per_connection);
        let files = cx.memory.files_high_water();
        self.writer.acquire(&mut cx.output_pool, (bytes, files));
    }

    #[inline]
    pub(crate) fn high_water(&self, cx: &ConnContext) -> usize {
        let own = self.extra(|extras| extras.high_water);
        own.unwrap_or_else(|| self.limits(cx).write_high_water)
    }

    #[inline]
    pub(crate) fn max_write_buffer(&self, cx: &ConnContext) -> usize {
        let own = self.extra(|extras| extras.max_write_buffer);
        own.unwrap_or_else(|| self.limits(cx).max_write_buffer)
    }

    /// Whether some of the service's output waits for nothing but the socket.
    #[inline]
    pub(super) fn has_sendable_output(&self) -> bool {
        self.writer.has(Output::can_send)
            && (self.extras.as_deref())
                .is_none_or(|extras| extras.filters.admit_output(extras.handshake.is_none()))
    }

    /// Whether anything waits for nothing but the socket.
    #[inline]
    pub(super) fn has_output_to_send(&self) -> bool {
        self.has_sendable_output() || self.has_tls_records()
    }

    #[inline]
    pub(super) fn can_send(&self) -> bool {
        self.has_output_to_send() && self.transport.is_writable()
    }

    /// Whether output waits because the kernel has refused it.
    pub(crate) fn is_blocked(&self) -> bool {
        self.has_output_to_send() && !self.transport.is_writable()
    }

    /// Notes congestion, which stops a client's reading unless it is linked or the service says otherwise.
    #[inline(never)]
    pub(super) fn check_congestion(&mut self) {
        self.writer.check_congestion();
        let pauses = self.has(Flags::PAUSES_WHILE_CONGESTED)
            || !(self.has(Flags::READS_WHILE_CONGESTED)
                || self.is_outbound()
                || self.sink().is_some());
        if pauses && self.is_congested() {
            self.pause(Pause::CONGESTED);
        }
    }
}

/// # Closing
impl Connection {
    /// Whether the service still gets callbacks for the connection, other than `on_close`.
    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.life.is_open()
    }

    /// Whether the connection's timers still run. After a close, one of them may hold a reply.
    #[inline(always)]
    pub(crate) fn is_served(&self) -> bool {
        self.is_open() || self.life.is_closing() && self.pending() > 0
    }

    /// Whether the connection has no more output to send, so that its id should find nothing.
    #[inline(always)]
    pub(super) fn has_ended(&self) -> bool {
        self.life.is_ending() && (self.life.is_lingering() || self.life.is_closed())
    }

    /// Whether the connection is ending for a failure that the service has yet to hear of.
    pub(crate) fn has_failed(&self) -> bool {
        match self.life.phase() {
            Phase::Broken { .. } => true,
            Phase::Closing { reason } => reason.is_broken(),
            _ => self.unreported_close().is_some_and(CloseReason::is_broken),
        }
    }

    /// Whether the socket is to be closed now.
    #[inline]
    pub(crate) fn is_released(&self) -> bool {
        matches!(self.life.phase(), Phase::Closed { unreported: None })
    }

    /// The reason, from when the connection has ended until the service is told.
    #[inline]
    pub(crate) fn unreported_close(&self) -> Option<&CloseReason> {
        self.life.unreported()
    }

    pub(crate) fn take_close_reason(&mut self, now: Time) -> Option<CloseReason> {
        let reason = self.life.take_unreported()?;
        #[cfg(feature = "upgrade")]
        let reason = match reason {
            CloseReason::Io(_) => self.close_of_relay().unwrap_or(reason),
            other => other,
        };
        if let Some(extras) = &mut self.extras {
            extras.link.stop_awaiting_sink();
            extras
                .attempt
                .iter()
                .for_each(|attempt| attempt.note_end(now));
        }
        Some(reason)
    }

    pub(super) fn end_output(&mut self) {
        self.transport.end_output();
    }

    /// Closes once the output has been sent, because the service is done.
    pub(crate) fn close(&mut self, cx: &ConnContext) {
        self.close_for(match self.transport.input() {
            Side::Ended => CloseReason::PeerClosed,
            _ if cx.is_draining => CloseReason::Shutdown,
            _ => CloseReason::Closed,
        });
    }

    /// Closes once the output has been sent. The first failure stays the reason.
    pub(crate) fn close_for(&mut self, reason: CloseReason) {
        self.life.close(reason);
        self.reader.take();
    }
}

/// # The end of a turn, and deadlines
impl Connection {
    /// What has been counted for the connection in its worker's total.
    #[inline]
    pub(crate) fn holding(&self) -> Holding {
        let mut holding = self.writer.counted();
        holding.bytes +=
            self.reader.counted() + self.extras.as_deref().map_or(0, Extras::tls_counted);
        holding
    }

    /// Whether the connection is open both ways, unpaused, and has nothing under way.
    #[inline(always)]
    pub(super) fn is_at_rest(&self) -> bool {
        let is_plain = !self.life.is_ending()
            & self.pauses.is_empty()
            & !self.has(Flags::WANTS_ON_DATA)
            & self.transport.is_at_rest()
            & !self.reader.has_buffer();
        is_plain
            && self.writer.is_at_rest()
            && self.extras.as_deref().is_none_or(Extras::is_at_rest)
    }

    /// Ends the turn of a connection that was at rest before it, and is again. Its deadline can
    /// only have moved later, and it holds nothing, so it needs no review. False for any other.
    #[inline(always)]
    pub(crate) fn skip_review(&mut self, cx: &mut ConnContext) -> bool {
        let is_steady = self.has(Flags::STEADY) && self.is_at_rest();
        if is_steady {
            self.writer.release(&mut cx.output_pool);
            self.flags -= Flags::DIRTY;
        }
        is_steady
    }

    /// Whether work is left that no event will announce.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        self.has_input()
            || self.can_send()
            || self.writer.is_relieved()
            || self.can_advance_handshake()
    }

    pub(super) fn can_advance_handshake(&self) -> bool {
        let handshake = self.handshake();
        handshake.is_some_and(|step| step.can_advance(self.tls(), &self.transport))
    }

    /// Has the next read and write ask the kernel, even though no event has come.
    pub(crate) fn assume_ready(&mut self) {
        self.transport.assume_ready();
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl Connection {
    /// Present if an earlier process has the true socket and the TLS session.
    pub(crate) fn relayed(&self) -> Option<&Details> {
        self.extra(|extras| extras.relayed.as_deref())
    }

    /// Why the process at the other end of a relay has closed the connection, if it has.
    fn close_of_relay(&self) -> Option<CloseReason> {
        let Socket::Relayed(socket) = self.transport.socket() else {
            return None;
        };
        Some(match socket.close_of_peer()? {
            Close::Clean => CloseReason::PeerClosed,
            Close::Reset(why) => {
                CloseReason::Io(io::Error::new(io::ErrorKind::ConnectionReset, why))
            }
            Close::Tls(why) => CloseReason::Tls(why.into()),
            Close::HandshakeTimeout => CloseReason::HandshakeTimeout,
            Close::WriteTimeout => CloseReason::WriteTimeout,
        })
    }

    /// Whether the earlier process has finished the handshake.
    pub(super) fn take_relayed_handshake(&mut self) -> Result<bool, CloseReason> {
        let established = match self.transport.socket() {
            Socket::Relayed(socket) => socket.take_established(),
            _ => None,
        };
        let Some(tls) = established else {
            return self.close_of_relay().map_or(Ok(false), Err);
        };
        self.extras().relayed.get_or_insert_default().tls = Some(tls);
        Ok(true)
    }
}
