//! A connection as a record for the new process of an upgrade, and back.
//!
//! Neither direction reads, writes or changes the socket, so either process can still go on with it.

use super::backlog;
use super::close_reason::CloseReason;
use super::closing;
use super::connection::Connection;
use super::context::ConnContext;
use super::failure;
use super::filters::Direction;
use super::flags::{Flags, Pause};
use super::handshake::Handshake;
use super::id::{ConnId, ServiceId};
use super::life_cycle::Phase;
use super::listener_config::ListenerIndex;
use super::output::{Chunk, Part};
use super::receive;
use super::transport::{Side, Transport};
use crate::error::Result;
use crate::net::address::PackedAddress;
use crate::net::endpoint::{Attempt, Endpoint};
use crate::net::socket::Socket;
use crate::saved::records::{self, Ending, Opening, Segment};
use bytes::Bytes;
use coreloop_config::Priority;
use coreloop_loop::Time;
use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// Sends the parts of the output that several connections may have, each only once.
pub(crate) trait SharedOutput {
    /// Returns the number of a record that ends with `bytes`.
    fn bytes(&mut self, bytes: &[u8]) -> Result<u32>;
    /// Returns the number of the file's descriptor.
    fn file(&mut self, file: &Arc<File>) -> Result<u32>;
}

/// Whether something is under way that cannot be saved, and that may well end soon.
pub(crate) fn is_unsettled(conn: &Connection, now: Time) -> bool {
    let is_dialling =
        matches!(conn.handshake(), Some(Handshake::Dial(dialer)) if !dialer.is_delayed(now));
    let is_held =
        conn.is_open() && conn.is_paused(Pause::SERVICE | Pause::MOVING | Pause::HANDOVER);
    is_dialling || is_held || conn.has_extra(|extras| extras.filters.owes_clear_text())
}

/// Whether a client has connected so recently that its first request may be on its way.
pub(crate) fn is_new_client(conn: &Connection, now: Time) -> bool {
    conn.is_open() && !conn.is_outbound() && now - conn.idle.last() < Duration::from_millis(100)
}

/// Whether the new process could go on with the connection.
pub(crate) fn can_be_kept(conn: &Connection) -> bool {
    let awaits_starttls = conn.tls().is_none()
        && conn.relayed().is_none()
        && conn.has_extra(|extras| {
            extras
                .attempt
                .as_ref()
                .is_some_and(|it| it.endpoint().setup().is_some())
        });
    let tls_cannot_go_on = conn.tls().is_some_and(|session| {
        let is_real = conn.transport.socket().kernel().is_some();
        !is_real || session.has_error() || conn.life.is_broken()
    });
    !(conn.has_ended() && !awaits_sink(conn)
        || conn.pending() > 0
        || conn.is_paused(Pause::HANDOVER)
        || matches!(conn.handshake(), Some(Handshake::Dial(_)))
        || conn.has_extra(|extras| extras.filters.owes_clear_text())
        || awaits_starttls
        || tls_cannot_go_on)
}

/// Whether the connection has failed, and its `on_close` waits until its sink has delivered its input.
fn awaits_sink(conn: &Connection) -> bool {
    conn.has_extra(|extras| extras.link.is_awaiting_sink())
}

/// Whether the connection's service has yet to hear of its end.
pub(crate) fn is_unfinished(conn: &Connection) -> bool {
    !conn.has_ended() || conn.unreported_close().is_some()
}

/// Fills in all that the connection itself knows, apart from its socket.
pub(crate) fn save(
    conn: &Connection,
    saved: &mut records::Connection,
    shared: &mut dyn SharedOutput,
    now: Time,
) -> Result {
    saved.listener = (!conn.is_outbound()).then(|| conn.listener());
    saved.peer = conn.peer.unpack().map(|peer| peer.to_string());
    saved.opening = conn.handshake().map(|step| match step {
        Handshake::ProxyHeader { .. } => Opening::ProxyHeader,
        _ => Opening::Tls,
    });
    saved.ending = match conn.life.phase() {
        Phase::Finishing { .. } => Some(Ending::WhenQuiet),
        Phase::Closing { reason } => Some(Ending::Closing(
            reason.is_broken().then(|| reason.to_string()),
        )),
        Phase::Broken { error, .. } => Some(Ending::Broken(
            error.raw_os_error().unwrap_or(libc::ECONNRESET),
        )),
        _ => None,
    };
    saved.input = conn.reader.bytes().to_vec().into();
    saved.frame_for = nanos(conn.reader.frame_time(now));
    saved.input_side = save_side(conn.transport.input());
    saved.output_side = save_side(conn.transport.output());
    if awaits_sink(conn) {
        // It fails again in the new process, and goes on waiting there.
        saved.ending = Some(Ending::Broken(libc::ECONNRESET));
        saved.input_side = records::Side::Ended;
    }
    for part in conn.writer.parts() {
        let segment = match (part, saved.output.last_mut()) {
            (Part::Own(bytes), Some(Segment::Bytes(last))) if last.len() < 1 << 20 => {
                last.extend_from_slice(bytes);
                continue;
            }
            (Part::Own(bytes), _) => Segment::Bytes(bytes.to_vec().into()),
            (Part::Shared(bytes), _) => Segment::Shared {
                number: shared.bytes(bytes)?,
                len: bytes.len() as u64,
            },
            (Part::File(file, offset, len), _) => Segment::File {
                descriptor: shared.file(file)?,
                offset,
                len: len as u64,
            },
        };
        saved.output.push(segment);
    }
    saved.congested = conn.is_congested();
    saved.paused = conn.is_paused(Pause::SERVICE);
    saved.has_received = conn.has(Flags::HAS_RECEIVED);
    saved.wants_on_data = conn.has(Flags::WANTS_ON_DATA);
    saved.placed = conn.has(Flags::PLACED);
    saved.reads_while_congested = conn
        .has(Flags::READS_WHILE_CONGESTED | Flags::PAUSES_WHILE_CONGESTED)
        .then(|| conn.has(Flags::READS_WHILE_CONGESTED));
    saved.high_priority = (conn.transport.priority().own()).map(|own| own == Priority::High);
    saved.idle_for = nanos(now - conn.idle.last());
    saved.idle_timeout = conn.idle.own_timeout().map(nanos);
    let Some(extras) = &conn.extras else {
        return Ok(());
    };
    saved.endpoint = extras.attempt.as_ref().map(|it| it.endpoint().to_string());
    let destination = extras.destination.as_ref().and_then(|to| to.unpack());
    saved.destination = destination.map(|to| to.to_string());
    if let Some(read) = &extras.read_timeout {
        saved.read_timeout = read.is_own.then(|| nanos(read.timeout));
        saved.silent_for = nanos(read.clock.spent(now));
    }
    saved.write_high_water = extras.high_water.map(|bytes| bytes as u64);
    saved.max_write_buffer = extras.max_write_buffer.map(|bytes| bytes as u64);
    [saved.read_rate, saved.write_rate] = [Direction::Read, Direction::Write].map(|which| {
        extras
            .filters
            .own_rate(which)
            .map(|rate| rate.unwrap_or(0) as u64)
    });
    saved.sink = extras.link.sink().map(u64::from);
    (saved.relays, saved.is_sink) = (extras.link.relays(), extras.link.is_sink());
    Ok(())
}

/// What the new process has found for the numbers in a connection's record.
pub(crate) struct Resolved<'a> {
    pub(crate) socket: Socket,
    /// `None` for an outbound connection.
    pub(crate) listener: Option<ListenerIndex>,
    pub(crate) service: ServiceId,
    pub(crate) sink: Option<ConnId>,
    pub(crate) shared: &'a [Bytes],
    pub(crate) file: &'a dyn Fn(u32) -> Result<Arc<File>>,
}

/// Makes the connection of a record. It is not counted in the worker's memory until it has a slot,
/// and [`begin`] must follow.
pub(crate) fn restore(
    saved: &mut records::Connection,
    found: Resolved,
    cx: &mut ConnContext,
    now: Time,
) -> Result<Connection> {
    let peer = saved
        .peer
        .as_deref()
        .map_or(Ok(PackedAddress::UNIX), parse_address)?;
    let is_unix = peer.is_unix() && found.socket.kernel().is_some();
    let listener = found.listener.unwrap_or(cx.outbound());
    let mut conn = Connection::inbound((Socket::Absent, peer), listener, found.service, cx, now);
    conn.end_handshake();
    conn.transport = Transport::new(found.socket, is_unix);
    conn.transport.set_sides(
        restore_side(saved.input_side),
        restore_side(saved.output_side),
    );
    let of_listener = conn.limits(cx).priority;
    match (conn.transport.priority_mut(), saved.high_priority) {
        (priority, Some(true)) => priority.set_own(Priority::High),
        (priority, Some(false)) => priority.set_own(Priority::Normal),
        (priority, None) => priority.follow_listener(of_listener),
    }
    if let Some(endpoint) = &saved.endpoint {
        let mut attempt = Attempt::first(&endpoint.parse::<Endpoint>()?);
        attempt.note_success(now);
        conn.extras().attempt = Some(attempt);
    }
    if let Some(relayed) = saved.relayed.take() {
        conn.extras().relayed = Some(relayed.details.into());
    }
    if let Some(destination) = &saved.destination {
        conn.extras().destination = Some(parse_address(destination)?.into());
    }
    let until = now + conn.limits(cx).handshake;
    match saved.opening {
        Some(Opening::ProxyHeader) => conn.begin_handshake(Handshake::ProxyHeader { until }),
        Some(Opening::Tls) => conn.begin_handshake(Handshake::Relayed { until }),
        None => {}
    }
    let is_admitted = !matches!(saved.opening, Some(Opening::ProxyHeader));
    for (flag, value) in [
        (Flags::HAS_RECEIVED, saved.has_received),
        (Flags::WANTS_ON_DATA, saved.wants_on_data),
        (Flags::PLACED, saved.placed),
        (
            Flags::READS_WHILE_CONGESTED,
            saved.reads_while_congested == Some(true),
        ),
        (
            Flags::PAUSES_WHILE_CONGESTED,
            saved.reads_while_congested == Some(false),
        ),
        (Flags::ADMITTED, found.listener.is_some() && is_admitted),
        (
            Flags::RESERVES_FD,
            found.listener.is_some() && saved.session.is_none(),
        ),
    ] {
        conn.set(flag, value);
    }
    if saved.paused {
        conn.pause(Pause::SERVICE);
    }
    restore_limits(&mut conn, saved, now);
    if found.sink.is_some() {
        conn.set_sink(found.sink, saved.relays);
    }
    if saved.is_sink {
        conn.link_mut().mark_as_sink();
    }
    if !saved.input.is_empty() {
        let growth = receive::growth(&conn, cx);
        (conn.reader).append(&saved.input, growth, &mut cx.input_pool, now);
        conn.reader.set_frame_time(duration(saved.frame_for));
    }
    if saved.congested || !saved.output.is_empty() {
        conn.acquire_output(cx);
        restore_output(&mut conn, saved, (found.shared, found.file), cx)?;
    }
    Ok(conn)
}

fn restore_limits(conn: &mut Connection, saved: &records::Connection, now: Time) {
    if let Some(timeout) = saved.idle_timeout {
        conn.idle.replace_timeout(Some(duration(timeout)));
    }
    let since_start = (now - Time::default()).saturating_sub(duration(saved.idle_for));
    conn.idle.touch(Time::default() + since_start);
    if let Some(timeout) = saved.read_timeout {
        conn.extras().set_read_timeout(duration(timeout), true);
    }
    if let Some(read) = conn.extras.as_mut().and_then(|it| it.read_timeout.as_mut()) {
        read.clock.set_spent(duration(saved.silent_for));
    }
    if saved.write_high_water.or(saved.max_write_buffer).is_some() {
        conn.extras().high_water = saved.write_high_water.map(|bytes| bytes as usize);
        conn.extras().max_write_buffer = saved.max_write_buffer.map(|bytes| bytes as usize);
    }
    for (which, rate) in [
        (Direction::Read, saved.read_rate),
        (Direction::Write, saved.write_rate),
    ] {
        if let Some(rate) = rate {
            conn.set_rate(which, Some(rate as usize).filter(|&rate| rate > 0), now);
        }
    }
}

type SharedParts<'a> = (&'a [Bytes], &'a dyn Fn(u32) -> Result<Arc<File>>);

fn restore_output(
    conn: &mut Connection,
    saved: &mut records::Connection,
    (shared, file): SharedParts,
    cx: &mut ConnContext,
) -> Result {
    let output = conn
        .writer
        .queue()
        .expect("the caller has acquired a buffer");
    for segment in std::mem::take(&mut saved.output) {
        match segment {
            Segment::Bytes(bytes) => output.push(&bytes),
            Segment::Shared { number, len } => {
                let whole = shared
                    .get(number as usize)
                    .filter(|whole| whole.len() as u64 >= len);
                let whole = whole.ok_or("a connection's output names unknown bytes")?;
                output.push_chunk(Chunk::shared(whole, &mut cx.memory).last(len as usize));
            }
            Segment::File {
                descriptor,
                offset,
                len,
            } => output.push_file(
                cx.memory.share_file(file(descriptor)?),
                offset,
                len as usize,
            ),
        }
    }
    // The old process has admitted these bytes, so they alone don't make a slow consumer.
    conn.writer.exempt(conn.writer.in_memory());
    if saved.congested {
        conn.writer.set_congested();
    }
    conn.check_congestion();
    Ok(())
}

/// The rest of [`restore`], for when the old process has committed.
pub(crate) fn begin(
    conn: &mut Connection,
    ending: Option<Ending>,
    cx: &mut ConnContext,
    now: Time,
) {
    match ending {
        Some(Ending::WhenQuiet) => closing::when_quiet(conn, now),
        Some(Ending::Closing(None)) => conn.close(cx),
        Some(Ending::Closing(Some(why))) => conn.close_for(CloseReason::Failed(why.into())),
        Some(Ending::Broken(number)) => {
            failure::socket_failed(conn, io::Error::from_raw_os_error(number), cx)
        }
        None => {}
    }
    backlog::recount(conn, cx);
}

/// Ends a connection whose service has gone to the new process without it. Its deferred replies and
/// its output are still sent, unless the stream would then look whole although it isn't.
pub(crate) fn leave_behind(conn: &mut Connection, cx: &mut ConnContext) {
    conn.resume(Pause::MOVING | Pause::HANDOVER);
    match conn.is_opening() || conn.is_linked() && conn.is_open() {
        true => failure::abort(conn, CloseReason::LeftBehind, cx),
        false => conn.close_for(CloseReason::Shutdown),
    }
}

fn save_side(side: Side) -> records::Side {
    match side {
        Side::Open => records::Side::Open,
        Side::Ending => records::Side::Ending,
        Side::Ended => records::Side::Ended,
    }
}

fn restore_side(side: records::Side) -> Side {
    match side {
        records::Side::Open => Side::Open,
        records::Side::Ending => Side::Ending,
        records::Side::Ended => Side::Ended,
    }
}

fn parse_address(text: &str) -> Result<PackedAddress> {
    Ok(PackedAddress::new(&text.parse::<SocketAddr>()?.into()))
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn duration(nanos: u64) -> Duration {
    match nanos {
        u64::MAX => Duration::MAX,
        nanos => Duration::from_nanos(nanos),
    }
}
