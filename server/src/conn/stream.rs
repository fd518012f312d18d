//! The public view of one connection.

use super::close_reason::CloseReason;
use super::closing;
use super::connection::Connection;
use super::context::ConnContext;
use super::deferring;
use super::failure;
use super::filters::Direction;
use super::flags::{Flags, Pause};
use super::id::{ConnId, Missing};
use super::input::Encoder;
use super::opening;
use super::output::Output;
use super::reply::Reply;
use super::send;
use super::table::Table;
use super::timeouts;
use super::transmit::file_too_short;
use crate::error::Result;
use crate::net::address::{Address, Credentials};
use crate::net::listener_id::ListenerId;
use crate::net::tls_info::TlsInfo;
use bytes::Bytes;
use coreloop_config::Priority;
use coreloop_loop::Time;
use std::error::Error;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Up to this size, a copy and one `send` cost less than a `send` and a `sendfile`.
const SMALL_FILE: u64 = 16 << 10;
/// Far more bytes than any file has, and few enough that sums of them cannot overflow.
const LARGEST_FILE: u64 = (usize::MAX >> 16) as u64;

/// A connection's bytes and controls. It is not generic, so protocol code that takes one works
/// with any service. A [`Conn`](crate::Conn) dereferences to it.
///
/// Writing never blocks or fails: bytes are queued, and a turn's writes leave together. Once the
/// connection is closing, they are ignored. Trouble arrives as the reason in
/// [`on_close`](crate::Service::on_close).
///
/// ```
/// fn turn_away(stream: &mut coreloop::Stream) {
///     let peer = stream.peer();
///     writeln!(stream, "sorry, {peer}, we are closed");
///     stream.close();
/// }
/// ```
pub struct Stream<'a> {
    table: &'a mut Table,
    index: usize,
    now: Time,
}

impl<'a> Stream<'a> {
    /// From this size on, a reply is sent as soon as its input is dealt with, while it is still
    /// in the cache. So a reply that lies in the read buffer need not be copied.
    pub(crate) const LARGE: usize = 4096;

    #[inline(always)]
    pub(crate) fn new(table: &'a mut Table, index: usize, now: Time) -> Self {
        Self { table, index, now }
    }

    /// The table, and the connection's index in it.
    #[inline(always)]
    pub(crate) fn slot(&mut self) -> (&mut Table, usize) {
        (self.table, self.index)
    }

    #[inline(always)]
    pub(crate) fn conn(&self) -> &Connection {
        &self.table[self.index]
    }

    #[inline(always)]
    fn mark_dirty(&mut self) -> (&mut Connection, &mut ConnContext) {
        self.table.mark_dirty(self.index)
    }
}

/// # About the connection
impl Stream<'_> {
    /// The id by which another callback or thread can find the connection again.
    #[inline]
    pub fn id(&self) -> ConnId {
        self.conn().id()
    }

    /// The address of the other end. An outbound connection has `0.0.0.0:0` until it tries one,
    /// and a client of a Unix socket has the socket's own.
    pub fn peer(&self) -> Address {
        self.conn().peer_address()
    }

    /// The address of this end. Like [`peer`](Self::peer), it follows a PROXY header.
    pub fn local(&self) -> io::Result<Address> {
        self.conn().local_address()
    }

    /// Who is at the other end of a Unix socket. `None` for any other connection.
    pub fn peer_credentials(&self) -> Option<Credentials> {
        self.conn().peer_credentials()
    }

    /// The listener that accepted the connection, or `None` if it is outbound. Compare with
    /// [`Worker::listener`](crate::Worker::listener).
    pub fn listener(&self) -> Option<ListenerId> {
        let conn = self.conn();
        (!conn.is_outbound()).then(|| self.table.cx().listener(conn.listener()).id)
    }

    /// Whether writes still count: false once the connection is closing or broken, or its output
    /// has been ended.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.conn().takes_output()
    }

    /// Whether the server is shutting down, so that this is a good time to tell the peer to leave.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.table.cx().is_draining
    }
}

/// # Writing
impl Stream<'_> {
    /// Queues a copy of `bytes`. The `write!` macro works too, and needs no `?`.
    #[inline(always)]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.write_slice(bytes.as_ref());
    }

    #[inline(always)]
    fn write_slice(&mut self, bytes: &[u8]) {
        match bytes.len() {
            0 => {}
            1..Self::LARGE => self.write_with(
                #[inline(always)]
                |output| output.push(bytes),
            ),
            _ => self.write_large(bytes),
        }
    }

    /// Queues copies of both, for the checks of one write.
    #[cfg(feature = "websocket")]
    #[inline(always)]
    pub(crate) fn write_pair(&mut self, head: &[u8], body: &[u8]) {
        self.write_with(
            #[inline(always)]
            |output| {
                output.push(head);
                output.push(body);
            },
        );
    }

    /// The time at which this turn of the loop began.
    #[cfg(feature = "websocket")]
    #[inline(always)]
    pub(crate) fn now(&self) -> Time {
        self.now
    }

    fn write_large(&mut self, bytes: &[u8]) {
        let borrowed = self.table.borrowed_range(self.index, bytes);
        self.write_with(|output| match borrowed {
            Some(range) if output.is_empty() => output.borrow(range),
            _ => output.push(bytes),
        });
    }

    #[inline(always)]
    fn write_with(&mut self, write: impl FnOnce(&mut Output)) {
        let (conn, cx) = self.mark_dirty();
        send::write(conn, cx, write);
    }

    /// Queues one frame. It fails, and queues nothing, if `encoder` cannot express the frame.
    #[inline]
    pub fn write_frame<E: Encoder>(&mut self, mut encoder: E, frame: E::Frame<'_>) -> Result {
        let mut result = Ok(());
        self.write_with(
            #[inline(always)]
            |output| {
                result = encoder.encode(
                    frame,
                    #[inline(always)]
                    |bytes| output.push(bytes),
                )
            },
        );
        result
    }

    /// Queues a large reply without copying it.
    pub fn write_bytes(&mut self, bytes: impl Into<Bytes>) {
        let (conn, cx) = self.mark_dirty();
        send::write_bytes(conn, bytes.into(), cx);
    }

    /// Queues bytes that many connections get. Large ones are shared, and small ones copied, which
    /// costs less than a clone. Shared bytes count once toward `limits.max_buffered`.
    #[inline]
    pub fn write_shared(&mut self, bytes: &Bytes) {
        let (conn, cx) = self.mark_dirty();
        send::write_shared(conn, bytes, cx);
    }

    /// Queues a range of a file. Up to 16 KiB are read at once, and more as it is sent: by
    /// `sendfile`, or under TLS in pieces. If the file turns out shorter, the connection is reset.
    ///
    /// What is not in the page cache is read from the disk while the worker waits. A queued
    /// file counts toward the descriptors that `limits.max_connections` leaves.
    pub fn write_file(&mut self, file: impl Into<Arc<File>>, range: Range<u64>) {
        let (file, mut outcome) = (file.into(), Ok(()));
        match range.end.saturating_sub(range.start) {
            0 => {}
            len @ ..=SMALL_FILE => self
                .write_with(|output| outcome = output.push_copy(&file, range.start, len as usize)),
            len @ ..LARGEST_FILE => {
                let file = self.table.cx().memory.share_file(file);
                self.write_with(|output| output.push_file(file, range.start, len as usize))
            }
            _ => outcome = Err(file_too_short()),
        }
        let (conn, cx) = self.mark_dirty();
        outcome.unwrap_or_else(|error| failure::abort(conn, CloseReason::Io(error), cx));
    }

    /// Queues formatted text. This is what the `write!` macro calls.
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        struct Adapter<'a, 'b>(&'a mut Stream<'b>);

        impl fmt::Write for Adapter<'_, '_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.write(text);
                Ok(())
            }
        }

        fmt::write(&mut Adapter(self), text).expect("a formatting trait returned an error");
    }

    /// The stream as an [`io::Write`], for libraries that write to one. Its calls never fail.
    ///
    /// ```
    /// fn send(stream: &mut coreloop::Stream, mut report: &[u8]) -> std::io::Result<u64> {
    ///     std::io::copy(&mut report, &mut stream.writer())
    /// }
    /// ```
    pub fn writer(&mut self) -> impl io::Write {
        struct Adapter<'a>(Stream<'a>);

        impl io::Write for Adapter<'_> {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.write(bytes);
                Ok(bytes.len())
            }

            /// Many libraries flush after each value, which must not cost a system call each time.
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }

        Adapter(Stream::new(self.table, self.index, self.now))
    }

    /// Sends what is queued as soon as the running callback returns, instead of at the end of the
    /// turn. That lowers the latency of one reply, and costs a system call of its own.
    pub fn flush(&mut self) {
        let (conn, cx) = self.mark_dirty();
        send::request_flush(conn, cx);
    }
}

/// # Backpressure
impl Stream<'_> {
    /// How many bytes have been written that the kernel has not taken yet.
    #[inline]
    pub fn queued(&self) -> usize {
        self.conn().queued()
    }

    /// Whether output waits because the kernel has refused it: the peer is not keeping up.
    pub fn is_blocked(&self) -> bool {
        self.conn().is_blocked()
    }

    /// Whether queued output has passed the high-water mark, and not yet fallen to half of it.
    /// Output past the mark is offered to the kernel when the running callback returns, so in the
    /// next callback a peer that reads fast is not congested. The mark is lower while memory is tight.
    ///
    /// Meanwhile nothing is read from the connection, unless it is outbound or
    /// [linked](Self::throttle_by). A producer should stop too, and go on in
    /// [`on_writable`](crate::Service::on_writable). So that a producer stops in any case, this is
    /// also true once the connection is no longer [open](Self::is_open).
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.conn().is_congested() && !self.conn().writer.is_relieved() || !self.is_open()
    }

    /// Says whether input is delivered while the connection is congested.
    ///
    /// For a client it is not, so that a reply which `on_writable` keeps up is followed, and not
    /// interrupted, by the next request or the end of input. An endless feed that takes commands
    /// needs `true`. Then only `limits.max_write_buffer` bounds what those commands write.
    pub fn set_reads_while_congested(&mut self, reads: bool) {
        let (conn, _) = self.mark_dirty();
        conn.set(Flags::READS_WHILE_CONGESTED, reads);
        conn.set(Flags::PAUSES_WHILE_CONGESTED, !reads);
        conn.resume(Pause::CONGESTED);
        conn.check_congestion();
    }

    /// Replaces `limits.write_high_water` for this connection.
    pub fn set_write_high_water(&mut self, bytes: usize) {
        let (conn, cx) = self.table.mark_dirty(self.index);
        conn.extras().high_water = Some(bytes);
        conn.apply_settings(cx, self.now);
    }

    /// Replaces `limits.max_write_buffer` for this connection.
    pub fn set_max_write_buffer(&mut self, bytes: usize) {
        self.mark_dirty().0.extras().max_write_buffer = Some(bytes);
    }

    /// Replaces `limits.read_rate` for this connection, in bytes per second: at least one. `None` lifts it.
    pub fn set_read_rate(&mut self, per_second: Option<usize>) {
        let (conn, _) = self.table.mark_dirty(self.index);
        conn.set_rate(Direction::Read, per_second, self.now);
    }

    /// Replaces `limits.write_rate` for this connection, in bytes per second: at least one. `None` lifts it.
    pub fn set_write_rate(&mut self, per_second: Option<usize>) {
        let (conn, _) = self.table.mark_dirty(self.index);
        conn.set_rate(Direction::Write, per_second, self.now);
    }
}

/// # Input
impl Stream<'_> {
    /// Replaces `timeouts.idle` for this connection, counting from now. `None` turns it off.
    pub fn set_idle_timeout(&mut self, timeout: Option<Duration>) {
        let (conn, _) = self.mark_dirty();
        timeouts::set_idle(conn, timeout.unwrap_or(Duration::MAX));
    }

    /// Replaces `timeouts.read` for this connection, counting from now. `None` turns it off.
    ///
    /// This suits a protocol's keepalive: output doesn't restart the clock, and the clock stands
    /// still while the connection is not being read, whoever has paused it.
    pub fn set_read_timeout(&mut self, timeout: Option<Duration>) {
        let (conn, _) = self.mark_dirty();
        timeouts::set_read(conn, timeout.unwrap_or(Duration::MAX));
    }

    /// Stops delivering input, and its end, until [`resume`](Self::resume).
    ///
    /// A paused connection counts as busy: it doesn't time out, and a shutdown waits for it.
    pub fn pause(&mut self) {
        self.mark_dirty().0.pause(Pause::SERVICE);
    }

    /// Ends a [`pause`](Self::pause). Input that is waiting is offered again.
    pub fn resume(&mut self) {
        self.mark_dirty().0.resume(Pause::SERVICE);
    }

    /// Has [`on_data`](crate::Service::on_data) called again soon, even if no input arrives and
    /// none is waiting. This is for a decoder that holds frames of its own, or for long work that
    /// is done in steps. Like input, the call waits while the connection is paused or congested.
    pub fn request_on_data(&mut self) {
        self.mark_dirty().0.set(Flags::WANTS_ON_DATA, true);
    }
}

/// # Priority
impl Stream<'_> {
    /// The priority of the connection's listener, unless [`set_priority`](Self::set_priority) has
    /// replaced it. An outbound connection begins as normal.
    pub fn priority(&self) -> Priority {
        self.conn().transport().priority().get()
    }

    /// Says whether a busy worker serves this connection ahead of others. The choice holds through
    /// a move, a handover, a reload and an upgrade.
    ///
    /// ```
    /// use coreloop::{Priority, Stream};
    ///
    /// /// A replica's heartbeats must not wait behind the clients' requests.
    /// fn on_login_of_replica(stream: &mut Stream) {
    ///     stream.set_priority(Priority::High);
    /// }
    /// ```
    pub fn set_priority(&mut self, priority: Priority) {
        let (conn, _) = self.mark_dirty();
        conn.transport.priority_mut().set_own(priority);
        conn.set(Flags::STEADY, false); // The review watches the socket anew.
    }
}

/// # Deferred replies
///
/// While a reply is out, the connection is not idle, and closing waits for it. With
/// `limits.max_pending` of them out, reading pauses. It also pauses when they are likely to bring
/// half of `limits.max_write_buffer`, going by the sizes of recent replies.
impl Stream<'_> {
    /// Keeps the next place in the output for a reply. Later writes and replies wait behind it, so
    /// pipelined requests are answered in order, wherever and whenever each is done.
    pub fn defer(&mut self) -> Reply {
        self.reserve(true, None)
    }

    /// Like [`defer`](Self::defer), for a reply whose size is known to be about `bytes`. Use this
    /// where a few large replies come among many small ones, so that recent sizes would mislead.
    pub fn defer_sized(&mut self, bytes: usize) -> Reply {
        self.reserve(true, Some(bytes.min(u32::MAX as usize)))
    }

    /// Like [`defer`](Self::defer), for protocols whose replies name their request: this one
    /// goes to the end of the output when it comes, and holds nothing up.
    pub fn defer_unordered(&mut self) -> Reply {
        self.reserve(false, None)
    }

    fn reserve(&mut self, in_order: bool, size: Option<usize>) -> Reply {
        let (conn, cx) = self.table.mark_dirty(self.index);
        deferring::defer(conn, in_order, size, cx, self.now)
    }
}

/// # Linked connections
///
/// Both must be on this worker, as an outbound one is that the callback has just made.
impl Stream<'_> {
    /// Reads from this connection only while `sink` is not congested, whatever its own output
    /// does. `None`, or the end of `sink`, undoes this and [`relay_to`](Self::relay_to).
    pub fn throttle_by(&mut self, sink: Option<ConnId>) -> Result<(), Missing> {
        self.link(sink, false)
    }

    /// Writes all further input to `sink`, as fast as that takes it, in place of calling
    /// `on_data`. Bulk goes through `splice` unless either side has TLS or a rate.
    ///
    /// [`on_eof`](crate::Service::on_eof) still runs, and decides how to pass the end on. If this
    /// connection breaks, its `on_close` runs once the sink's peer has all that came before. Input
    /// for a sink that has been closed closes this connection. A shutdown counts a relay as busy.
    pub fn relay_to(&mut self, sink: ConnId) -> Result<(), Missing> {
        self.link(Some(sink), true)
    }

    fn link(&mut self, sink: Option<ConnId>, relays: bool) -> Result<(), Missing> {
        if let Some(sink) = sink {
            let sink = self.table.locate(sink)?;
            self.table.mark_dirty(sink).0.link_mut().mark_as_sink();
        }
        self.mark_dirty().0.set_sink(sink, relays);
        Ok(())
    }
}

/// # TLS
impl Stream<'_> {
    /// What the handshake agreed on, if the connection has finished one.
    pub fn tls(&self) -> Option<TlsInfo<'_>> {
        self.conn().tls_info()
    }

    /// Whether the connection is in the clear, and its listener or endpoint is set up for
    /// [`start_tls`](Self::start_tls). A server offers STARTTLS only then.
    pub fn can_start_tls(&self) -> bool {
        opening::can_start_tls(self.conn(), self.table.cx())
    }

    /// Switches to TLS, as a protocol's STARTTLS command asks. What has been written leaves in the
    /// clear, what follows is encrypted, and [`on_ready`](crate::Service::on_ready) runs after the
    /// handshake. Input that was sent behind the command closes the connection.
    ///
    /// It fails unless the listener has `tls.starttls = true` or the
    /// [`Endpoint`](crate::Endpoint) was made for it, and while a reply is deferred.
    pub fn start_tls(&mut self) -> Result {
        let (conn, cx) = self.table.mark_dirty(self.index);
        opening::start_tls(conn, cx, self.now)
    }
}

/// # Closing
impl Stream<'_> {
    /// Sends what is queued and then the end of the stream, but goes on reading. The connection
    /// closes when the peer ends its side too.
    pub fn shutdown_write(&mut self) {
        self.mark_dirty().0.end_output();
    }

    /// Sends what is queued and closes. No more input is delivered.
    pub fn close(&mut self) {
        let (conn, cx) = self.mark_dirty();
        conn.close(cx);
    }

    /// Goes on serving, and closes as soon as the connection is not paused and has no unread
    /// input, partial frame or unsent output. A peer that has sent nothing yet is given a second.
    pub fn close_when_quiet(&mut self) {
        let (conn, _) = self.table.mark_dirty(self.index);
        closing::when_quiet(conn, self.now);
    }

    /// Sends what is queued and closes, as when one of this connection's callbacks returns `error`.
    pub fn fail(&mut self, error: impl Into<Box<dyn Error + Send + Sync>>) {
        let reason = CloseReason::from_error(error.into());
        self.mark_dirty().0.close_for(reason);
    }

    /// Drops what is queued and resets the connection. A Unix socket cannot be reset, so its peer
    /// sees an ordinary end of the stream.
    pub fn abort(&mut self) {
        let (conn, cx) = self.mark_dirty();
        failure::abort(conn, CloseReason::Aborted, cx);
    }

    /// Like [`abort`](Self::abort), with `error` as the reason that is logged and passed to
    /// `on_close`. Use this for a peer that has stopped answering, which would not take its output.
    ///
    /// ```
    /// fn on_missed_keepalive(stream: &mut coreloop::Stream) {
    ///     stream.abort_with("no keepalive for 90 s");
    /// }
    /// ```
    pub fn abort_with(&mut self, error: impl Into<Box<dyn Error + Send + Sync>>) {
        let reason = CloseReason::from_error(error.into());
        let (conn, cx) = self.mark_dirty();
        failure::abort(conn, reason, cx);
    }
}

impl fmt::Debug for Stream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Stream")
            .field("id", &self.id())
            .field("peer", &self.peer())
            .finish()
    }
}
