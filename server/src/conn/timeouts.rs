//! A connection's deadlines: when the next one is, and what happens then.

use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::deadlines::InputClock;
use super::extras::Extras;
use super::failure;
use super::flags::{Flags, Pause};
use super::life_cycle::Phase;
use super::link::Link;
use super::transport::Side;
use coreloop_loop::Time;
use std::time::Duration;

pub(super) fn set_idle(conn: &mut Connection, timeout: Duration) {
    if conn.is_open() {
        conn.flags -= Flags::STEADY;
        conn.idle.replace_timeout(Some(timeout));
    }
}

pub(super) fn set_read(conn: &mut Connection, timeout: Duration) {
    conn.extras().set_read_timeout(timeout, true);
}

/// Turns the timeouts for idleness and for input off, while the peer waits for the service.
#[cfg(feature = "http")]
pub(crate) fn suspend(conn: &mut Connection) {
    set_idle(conn, Duration::MAX);
    if read_clock(conn).is_some() {
        set_read(conn, Duration::MAX);
    }
}

/// Has the settings' timeouts for idleness and for input apply, with `fallback` if the first is off.
#[cfg(feature = "http")]
pub(crate) fn restore(conn: &mut Connection, cx: &ConnContext, fallback: Option<Duration>) {
    let limits = conn.limits(cx);
    if conn.is_open() {
        conn.flags -= Flags::STEADY;
        conn.idle
            .replace_timeout(fallback.filter(|_| limits.idle == Duration::MAX));
    }
    if read_clock(conn).is_some() {
        conn.extras().read_timeout = None;
        conn.extras().apply_read_timeout(limits.read);
    }
}

/// How long the settings let a peer be silent, with `fallback` for a `timeouts.idle` that is off.
#[cfg(feature = "http")]
pub(crate) fn for_silence(conn: &Connection, cx: &ConnContext, fallback: Duration) -> Duration {
    let limits = conn.limits(cx);
    let idle = Some(limits.idle).filter(|&idle| idle != Duration::MAX);
    idle.unwrap_or(fallback).min(limits.read)
}

/// Whether a silent peer is closed after some time.
#[cfg(any(feature = "futures-io", feature = "tokio"))]
pub(crate) fn limits_silence(conn: &Connection, cx: &ConnContext) -> bool {
    conn.idle.timeout(conn.limits(cx).idle) != Duration::MAX
        || conn.has_extra(|extras| extras.read_timeout.is_some())
}

/// Notes that the peer has sent something.
#[inline(always)]
pub(super) fn note_input(conn: &mut Connection, now: Time) {
    conn.idle.touch(now);
    if let Some(clock) = read_clock(conn) {
        *clock = InputClock::default();
    }
}

#[inline(always)]
fn read_clock(conn: &mut Connection) -> Option<&mut InputClock> {
    Some(&mut conn.extras.as_mut()?.read_timeout.as_mut()?.clock)
}

/// Starts or stops each clock, as the connection's state now requires.
#[inline]
pub(super) fn run_clocks(conn: &mut Connection, now: Time) {
    let is_reading = conn.reads_for_service();
    let awaits_input = is_reading && conn.transport.input() == Side::Open;
    // A service that has asked for another call may have left whole frames for later.
    conn.reader
        .run_clock(awaits_input && !conn.has(Flags::WANTS_ON_DATA), now);
    if let Some(clock) = read_clock(conn) {
        clock.run(awaits_input, now);
    }
    if let Some(extras) = &mut conn.extras {
        extras.run_record_clock(awaits_input, now);
    }
    let is_sending = conn.writer.is_stalled() || conn.owes_output();
    let is_idle = !is_sending && (is_reading || conn.life.is_lingering());
    conn.idle.run(is_idle, now);
}

/// Moves the time of the last traffic from the start of a turn to its end.
pub(crate) fn restamp(conn: &mut Connection, start: Time, end: Time) {
    if conn.idle.last() == start {
        conn.idle.touch(end);
    }
}

/// When [`expire`] next has something to judge.
#[inline]
pub(crate) fn deadline(conn: &Connection, cx: &ConnContext) -> Time {
    if conn.life.is_closed() {
        return conn.link().map_or(Time::NEVER, Link::deadline);
    }
    let limits = conn.limits(cx);
    (conn.extras.as_deref().map_or(Time::NEVER, Extras::deadline))
        .min(conn.life.deadline())
        .min(conn.idle.deadline(limits.idle))
        .min(frame_deadline(conn, limits.frame))
        .min(conn.writer.deadline(limits.write))
        .min(match conn.is_paused(Pause::PENDING) {
            true => conn.writer.window_deadline(),
            false => Time::NEVER,
        })
}

/// When the unfinished frame, or the unfinished TLS record, has taken too long.
#[inline]
fn frame_deadline(conn: &Connection, timeout: Duration) -> Time {
    let of_record = conn.extra(|extras| Some(extras.record_clock.as_ref()?.deadline(timeout)));
    (conn.reader.deadline(timeout)).min(of_record.unwrap_or(Time::NEVER))
}

/// Acts on the deadlines that have passed. Try reading and writing once more before this.
pub(crate) fn expire(conn: &mut Connection, cx: &mut ConnContext, now: Time) {
    conn.flags -= Flags::STEADY;
    run_clocks(conn, now);
    let limits = *conn.limits(cx);
    match conn.life.phase() {
        Phase::Closed { .. } => return,
        _ if conn.life.deadline() > now => {}
        Phase::Finishing { .. } => conn.life.finish(None),
        // The connection is broken, and its error stays the reason.
        _ => return failure::abort(conn, CloseReason::WriteTimeout, cx),
    }
    if frame_deadline(conn, limits.frame) <= now {
        return conn.close_for(CloseReason::FrameTimeout);
    }
    if conn.has_extra(|extras| extras.read_deadline() <= now) {
        // A peer that neither sends nor reads has gone, and its service should hear of that now.
        return match conn.is_blocked() {
            true => failure::abort(conn, CloseReason::ReadTimeout, cx),
            false => conn.close_for(CloseReason::ReadTimeout),
        };
    }
    let is_idle = conn.idle.deadline(limits.idle) <= now;
    if !is_idle && conn.writer.deadline(limits.write) > now {
        return;
    }
    // A peer that is still taking a reply from the kernel is not idle.
    let unacknowledged = conn.unacknowledged();
    if unacknowledged > 0 || conn.has_output_to_send() {
        conn.acquire_output(cx);
        let stall = conn.writer.stall(now);
        if stall.is_some_and(|stall| stall.sample(unacknowledged, now) >= limits.write)
            // Only the process that has the true socket sees a slow peer's progress.
            && !conn.transport.socket().is_relayed()
        {
            failure::abort(conn, CloseReason::WriteTimeout, cx);
        }
    } else if !is_idle {
        conn.writer.end_stall();
    } else if conn.life.is_lingering() {
        conn.life.end();
    } else {
        conn.close_for(CloseReason::IdleTimeout);
    }
}
