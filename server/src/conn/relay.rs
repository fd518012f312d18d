//! What involves both connections of a link: pausing the source for its sink, and passing its input on.

use super::close_reason::CloseReason;
use super::flags::Pause;
use super::link::Link;
use super::receive;
use super::send;
use super::stream::Stream;
use super::table::Table;
use coreloop_loop::Time;

/// Pauses a connection if its sink has no room.
pub(crate) fn pause_for_sink(table: &mut Table, index: usize) {
    let (source, relays) = (table[index].id(), table[index].relays());
    let Some(sink) = table[index].sink() else {
        return;
    };
    let Ok(sink) = table.locate(sink) else {
        if !relays {
            table.mark_dirty(index).0.set_sink(None, false);
        }
        return;
    };
    // A relay has no use for a queue: the kernel's buffers are enough.
    if table[sink].is_congested() || relays && table[sink].queued() > 0 && !table[sink].can_send() {
        table.mark_dirty(sink).0.link_mut().add_waiting(source);
        table.mark_dirty(index).0.pause(Pause::SINK);
    }
}

/// Resumes the connections that wait for this one.
#[inline]
pub(crate) fn resume_sources(table: &mut Table, index: usize) {
    if !table[index].link().is_some_and(Link::has_waiting) {
        return;
    }
    for source in table.mark_dirty(index).0.link_mut().take_waiting() {
        if table.find(source).is_some() {
            table.mark_dirty(source.index()).0.resume(Pause::SINK);
        }
    }
}

/// Passes a relay's input on to its sink.
pub(crate) fn forward(table: &mut Table, index: usize, bytes: &[u8], now: Time) {
    let sink = table[index].sink().and_then(|sink| table.find(sink));
    let sink = match sink {
        Some(sink) if sink.takes_output() => sink.id().index(),
        // Closing now would look like a clean end. The service decides, in the sink's `on_close`.
        Some(sink) if sink.has_failed() => return,
        _ => {
            let (source, cx) = table.mark_dirty(index);
            return source.close(cx);
        }
    };
    table.lend(sink, bytes);
    Stream::new(table, sink, now).write(bytes);
    table.lend(sink, &[]);
    if bytes.len() >= Stream::LARGE {
        let (sink, cx) = table.mark_dirty(sink);
        send::flush(sink, bytes, cx, now);
    }
    table.mark_dirty(index).0.link_mut().note_read(bytes.len());
    pause_for_sink(table, index);
}

/// Moves a relay's input from socket to socket. False if nothing was moved. A socket that is still
/// readable then has to be read, which is how its end and urgent data are found.
pub(crate) fn splice(table: &mut Table, index: usize, now: Time) -> bool {
    let sink = table[index].sink().and_then(|sink| table.locate(sink).ok());
    let Some(sink) = sink.filter(|&sink| send::can_bypass_queue(&table[sink])) else {
        return false;
    };
    let spliced = table.with_pipe(|table, pipe| {
        let (source, cx) = table.mark_dirty(index);
        let len = receive::splice(source, pipe, cx, now);
        if len > 0 {
            source.link_mut().note_read(len);
            let (sink, cx) = table.mark_dirty(sink);
            send::splice(sink, pipe, len, cx, now);
            pause_for_sink(table, index);
        }
        len > 0
    });
    spliced.unwrap_or(false)
}

/// Whether the `on_close` of a connection that has ended must wait for its sink.
///
/// A proxy passes a failure on by resetting the sink, which destroys what the sink's peer has not
/// acknowledged. So input that arrived before the failure is delivered to that peer first.
pub(crate) fn awaits_sink(table: &mut Table, index: usize, now: Time) -> bool {
    use CloseReason::{IdleTimeout, Io, ReadTimeout, Tls, Truncated};
    let source = &table[index];
    let (id, timeout) = (source.id(), source.limits(table.cx()).write);
    let Some(sink) = source.sink().and_then(|sink| table.find(sink)) else {
        return false;
    };
    // A sink that merely throttles this connection may have other sources, and never be done.
    let is_pair = source.relays() || sink.sink() == Some(id);
    let is_cut_off = matches!(
        source.unreported_close(),
        Some(Io(_) | Tls(_) | Truncated | IdleTimeout | ReadTimeout)
    );
    if !(is_pair && is_cut_off) {
        return false;
    }
    let (sink, undelivered) = (sink.id().index(), send::undelivered(sink));
    let link = table.mark_dirty(index).0.link_mut();
    let waits = link.awaits_sink(undelivered, timeout, now);
    if let Some(sink) = table.get_mut(sink).filter(|_| waits) {
        sink.link_mut().add_waiting(id);
    }
    waits
}
