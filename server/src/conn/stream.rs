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

/// A connection's output and controls. `Stream` is not generic, so protocol code that takes one works
/// with any service. A [`Conn`](crate::Conn) dereferences to it.
///
/// Writing never blocks or fails: bytes are queued, and a turn's writes leave together. Once the
/// connection is closing, writes are ignored. A failure arrives as the reason in
/// [`on_close`](crate::Service::on_close).
///
/// ```
/// # use doctest::*;
/// fn on_data(stream: &mut Stream, _: &mut Input) -> Result {
///     let peer = stream.peer();
///     writeln!(stream, "sorry, {peer}, we are closed");
///     stream.close();
///     Ok(())
/// }
///
/// # let server = serve_stream(on_data);
/// let client = server.connect();
/// client.send("hello");
/// assert_eq!(client.read_text(), format!("sorry, {}, we are closed\n", client.address()));
/// assert_eq!(client.status(), Status::Closed);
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

    /// The address of this end. Behind a PROXY header, this and [`peer`](Self::peer) are the header's addresses.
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
    #[cfg(any(feature = "http", feature = "websocket"))]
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

    /// Queues one frame. This fails, and queues nothing, if `encoder` cannot express the frame.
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
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server_with("threads = 1");
    /// let clients = [server.connect(), server.connect()];
    /// let picture = Bytes::from(vec![0; 100_000]);
    /// server.with(0, |_, worker| -> Result {
    ///     for id in worker.connections() {
    ///         worker.stream(id)?.write_shared(&picture);
    ///     }
    ///     Ok(())
    /// })?;
    /// assert!(clients.iter().all(|client| client.read_bytes() == picture));
    /// # Result::<()>::Ok(())
    /// ```
    #[inline]
    pub fn write_shared(&mut self, bytes: &Bytes) {
        let (conn, cx) = self.mark_dirty();
        send::write_shared(conn, bytes, cx);
    }

    /// Queues a range of a file. A range of up to 16 KiB is read at once. A larger one is read as it is
    /// sent: by `sendfile`, or under TLS in pieces. If the file turns out shorter, the connection is reset.
    ///
    /// What is not in the page cache is read from the disk while the worker waits. A queued
    /// file counts toward the descriptors that `limits.max_connections` leaves.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     input.take_all();
    ///     stream.write_file(std::fs::File::open("greeting.txt")?, 0..5);
    ///     Ok(())
    /// }
    ///
    /// # let (server, _folder) = (serve_stream(on_data), enter_folder());
    /// std::fs::write("greeting.txt", "hello, world")?;
    /// let client = server.connect();
    /// client.send("get");
    /// assert_eq!(client.read_text(), "hello");
    /// # Result::<()>::Ok(())
    /// ```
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
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     std::io::copy(input, &mut stream.writer())?;
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_stream(on_data);
    /// let client = server.connect();
    /// client.send("hello");
    /// assert_eq!(client.read_text(), "hello");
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

    /// Whether queued output has passed `limits.write_high_water`, and has not yet fallen to half of that.
    /// Output past this mark is offered to the kernel when the running callback returns, so in the
    /// next callback a peer that reads fast is not congested. The mark is lower while memory is short.
    ///
    /// Nothing is read from a congested connection, unless it is outbound or
    /// [linked](Self::throttle_by). Code that produces output should stop too, and go on in
    /// [`on_writable`](crate::Service::on_writable), which has an example. This is also true once the
    /// connection is no longer [open](Self::is_open), so that such a loop always ends.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.conn().is_congested() && !self.conn().writer.is_relieved() || !self.is_open()
    }

    /// Sets whether input is delivered while the connection is congested.
    ///
    /// For a client the default is `false`, so that its next request cannot interrupt a long reply that
    /// `on_writable` is still producing. An endless feed that takes commands needs `true`. Then only
    /// `limits.max_write_buffer` bounds what those commands write.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     match input.line(80)? {
    ///         Some(b"play") => {
    ///             stream.set_reads_while_congested(true);
    ///             stream.write(vec![0; 8 << 20]);
    ///         }
    ///         Some(b"stop") => stream.abort(),
    ///         _ => {}
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_stream(on_data);
    /// let client = server.connect();
    /// client.stop_reading();
    /// client.send("play\nstop\n");
    /// assert_eq!(client.status(), Status::Reset);
    /// ```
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
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     let Some(seconds) = input.line(8)? else { return Ok(()) };
    ///     stream.set_read_timeout(Some(Duration::from_secs(str::from_utf8(seconds)?.parse()?)));
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_stream(on_data);
    /// let client = server.connect();
    /// client.send("90\n");
    /// server.advance(Duration::from_secs(90));
    /// assert_eq!(client.status(), Status::Closed);
    /// ```
    pub fn set_read_timeout(&mut self, timeout: Option<Duration>) {
        let (conn, _) = self.mark_dirty();
        timeouts::set_read(conn, timeout.unwrap_or(Duration::MAX));
    }

    /// Stops delivering input, and its end, until [`resume`](Self::resume).
    ///
    /// A paused connection counts as busy: it doesn't time out, and a shutdown waits for it.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let Some(_password) = input.line(80)? else { return Ok(()) };
    ///     conn.write("wrong\n");
    ///     conn.pause(); // One guess a second.
    ///     conn.after(Duration::from_secs(1), |_, conn, _| Ok(conn.resume()));
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("123456\nqwerty\n");
    /// assert_eq!(client.read_text(), "wrong\n");
    /// server.advance(Duration::from_secs(1));
    /// assert_eq!(client.read_text(), "wrong\n");
    /// ```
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
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = serve_stream(|stream, _| Ok(stream.write("on_data was called")));
    /// let client = server.connect();
    /// server.with(0, |_, worker| {
    ///     let id = worker.connections()[0];
    ///     worker.stream(id).map(|mut stream| stream.request_on_data())
    /// })?;
    /// assert_eq!(client.read_text(), "on_data was called");
    /// # Result::<()>::Ok(())
    /// ```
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
/// While a reply is pending, the connection is not idle, and closing waits for it. With
/// `limits.max_pending` replies pending, reading pauses. Reading also pauses when they are likely to bring
/// half of `limits.max_write_buffer`, going by the sizes of recent replies.
impl Stream<'_> {
    /// Keeps the next place in the output for a reply. Later writes and replies wait behind it, so
    /// pipelined requests are answered in order, wherever and whenever each is done.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     input.take_all();
    ///     let (first, second) = (stream.defer(), stream.defer());
    ///     stream.write("three");
    ///     second.send("two ");
    ///     first.send("one ");
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_stream(on_data);
    /// let client = server.connect();
    /// client.send("count");
    /// assert_eq!(client.read_text(), "one two three");
    /// ```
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
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     input.take_all();
    ///     let slow = stream.defer_unordered();
    ///     stream.write("2: done\n");
    ///     slow.send("1: done\n");
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_stream(on_data);
    /// let client = server.connect();
    /// client.send("1: slow\n2: fast\n");
    /// assert_eq!(client.read_text(), "2: done\n1: done\n");
    /// ```
    pub fn defer_unordered(&mut self) -> Reply {
        self.reserve(false, None)
    }

    /// If replies are out, deferred or [forwarded](crate::Conn::forward), this pauses the connection
    /// until all have come, and returns true. Then leave the request in the input, and it is offered
    /// again. This is for a request that must not take effect before the earlier ones.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     if input.peek().starts_with(b"done\n") && conn.pause_until_answered() {
    ///         return Ok(());
    ///     }
    ///     match input.line(80)? {
    ///         Some(b"done") => conn.write("all have run\n"),
    ///         Some(word) => conn.forward((), &[word]),
    ///         None => {}
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("red\ndone\n");
    /// assert_eq!(client.read_text(), "RED\nall have run\n");
    /// ```
    pub fn pause_until_answered(&mut self) -> bool {
        deferring::pause_until_answered(self.mark_dirty().0)
    }

    fn reserve(&mut self, in_order: bool, size: Option<usize>) -> Reply {
        let (conn, cx) = self.table.mark_dirty(self.index);
        deferring::defer(conn, in_order, size, cx, self.now)
    }
}

/// # Linked connections
///
/// Both connections must be on this worker. An outbound connection that a callback opens always is.
impl Stream<'_> {
    /// Reads from this connection only while `sink` is not congested, whatever its own output
    /// does. Use this where `on_data` writes to another connection: the sink is checked after each call
    /// of `on_data`. `None`, or the end of `sink`, undoes this and [`relay_to`](Self::relay_to).
    ///
    /// ```
    /// # use doctest::*;
    /// /// Copies the first client's input to the second client.
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let sink = conn.worker().connections()[1];
    ///     conn.throttle_by(Some(sink))?;
    ///     Ok(conn.worker().stream(sink)?.write(input.take_all()))
    /// }
    ///
    /// # let server = serve(on_data);
    /// # let (source, _on_worker_1, sink) = (server.connect(), server.connect(), server.connect());
    /// sink.stop_reading();
    /// source.send(vec![0; 8 << 20]);
    /// let queued = server.with(0, |_, worker| {
    ///     let sink = worker.connections()[1];
    ///     worker.stream(sink).map(|sink| sink.queued())
    /// })?;
    /// assert!(0 < queued && queued < 2 << 20); // The rest waits in the source's socket.
    /// # Result::<()>::Ok(())
    /// ```
    pub fn throttle_by(&mut self, sink: Option<ConnId>) -> Result<(), Missing> {
        self.link(sink, false)
    }

    /// Writes all further input to `sink`, as fast as `sink` takes it, in place of calling
    /// `on_data`. Large amounts go through `splice`, unless either side has TLS or a rate limit.
    ///
    /// [`on_eof`](crate::Service::on_eof) still runs, and decides how to pass the end on. If this
    /// connection breaks, its `on_close` runs once the sink's peer has all that came before. Input
    /// for a sink that has been closed closes this connection. A shutdown counts a relay as busy.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, _: &mut Input) -> Result {
    ///     let (client, mut worker) = (conn.id(), conn.worker());
    ///     let mut backend = worker.connect(&"backend:80".parse()?, ());
    ///     backend.relay_to(client)?;
    ///     let backend = backend.id();
    ///     Ok(conn.relay_to(backend)?)
    /// }
    ///
    /// # let server = serve(on_data);
    /// let (backend, client) = (server.listen("backend:80"), server.connect());
    /// client.send("question");
    /// let backend = backend.accept().unwrap();
    /// assert_eq!(backend.read_text(), "question");
    /// backend.send("answer");
    /// assert_eq!(client.read_text(), "answer");
    /// ```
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
    /// This fails unless the listener has `tls.starttls = true` or the
    /// [`Endpoint`](crate::Endpoint) was made for it, and while a reply is deferred.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     if input.line(80)? == Some(b"STARTTLS") && stream.can_start_tls() {
    ///         stream.write("220 go ahead\r\n");
    ///         stream.start_tls()?;
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let _folder = enter_folder();
    /// # let mut config = any_tls_port();
    /// # config.listen[0].tls.as_mut().unwrap().starttls = true;
    /// # let server = start_stream(config, on_data);
    /// # let endpoint = server.address().to_string().parse()?;
    /// assert_eq!(ask(&endpoint, "STARTTLS\r\n"), "220 go ahead");
    /// # Result::<()>::Ok(())
    /// ```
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
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     stream.close_when_quiet();
    ///     if let Some(line) = input.line(80)? {
    ///         stream.write(line);
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_stream(on_data);
    /// let client = server.connect();
    /// client.send("half a ");
    /// assert_eq!(client.status(), Status::Open);
    /// client.send("line\n");
    /// assert_eq!((client.read_text(), client.status()), ("half a line".into(), Status::Closed));
    /// ```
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
    /// # use doctest::*;
    /// # let server = server();
    /// let client = server.connect();
    /// server.with(0, |_, worker| {
    ///     let id = worker.connections()[0];
    ///     worker.stream(id).map(|mut stream| stream.abort_with("no keepalive for 90 s"))
    /// })?;
    /// assert_eq!(client.status(), Status::Reset);
    /// # Result::<()>::Ok(())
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
