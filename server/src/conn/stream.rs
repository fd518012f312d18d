use super::close_reason::CloseReason;
use super::connection::Pause;
use super::id::ConnId;
use super::output::Output;
use super::table::Table;
use super::wire::file_too_short;
use crate::net::address::{Address, Credentials};
use crate::net::listener_id::ListenerId;
use bytes::Bytes;
use coreloop_loop::Time;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Up to this size, a copy and one `send` cost less than a `send` and a `sendfile`.
const SMALL_FILE: u64 = 16 << 10;
/// Far more than any file has, and few enough that sums of them cannot overflow.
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
    pub(crate) table: &'a mut Table,
    pub(crate) index: usize,
    pub(crate) now: Time,
}

impl Stream<'_> {
    /// From this size on, a reply is sent as soon as its input is dealt with, while it is still
    /// in the cache. So one that lies in the read buffer need not be copied.
    pub(crate) const LARGE: usize = 4096;

    /// Its id, for finding it again from another callback or thread.
    #[inline]
    pub fn id(&self) -> ConnId {
        self.table[self.index].id
    }

    /// The address of the other end. An outbound connection has `0.0.0.0:0` until it tries one,
    /// and a client of a Unix socket has the socket's own.
    pub fn peer(&self) -> Address {
        self.table[self.index].peer_address()
    }

    /// The address of this end. Like [`peer`](Self::peer), it follows a PROXY header.
    pub fn local(&self) -> io::Result<Address> {
        if let Some(stated) = self.table[self.index]
            .extras
            .as_ref()
            .and_then(|extras| extras.destination?.unpack())
        {
            return Ok(Address::Tcp(stated));
        }
        self.table[self.index].transport.channel.local()
    }

    /// Who is at the other end of a Unix socket. `None` for any other connection.
    pub fn peer_credentials(&self) -> Option<Credentials> {
        let transport = &self.table[self.index].transport;
        Credentials::of_peer(transport.channel.socket().filter(|_| transport.is_unix())?)
    }

    /// The listener that accepted it, or `None` if it is outbound. Compare with
    /// [`Worker::listener`](crate::Worker::listener).
    pub fn listener(&self) -> Option<ListenerId> {
        let conn = &self.table[self.index];
        (!conn.is_outbound()).then(|| self.table.common.entrances[usize::from(conn.entrance)].id)
    }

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

    fn write_large(&mut self, bytes: &[u8]) {
        let (borrower, lent) = &self.table.lender;
        let start = bytes.as_ptr().addr();
        let may_borrow =
            *borrower == self.index && lent.start <= start && start + bytes.len() <= lent.end;
        let offset = start.wrapping_sub(lent.start);
        self.write_with(|output| match may_borrow && output.is_empty() {
            true => output.borrow(offset..offset + bytes.len()),
            false => output.push(bytes),
        });
    }

    #[inline(always)]
    fn write_with(&mut self, write: impl FnOnce(&mut Output)) {
        let (conn, common) = self.table.edit(self.index);
        conn.write(common, write);
    }

    /// Queues the parts that `produce` passes on, at the cost of one write. It doesn't run if
    /// writes no longer count.
    #[inline(always)]
    pub(crate) fn write_parts(&mut self, produce: impl FnOnce(Parts)) {
        self.write_with(
            #[inline(always)]
            |output| produce(Parts(output)),
        );
    }

    /// Queues a large reply without copying it.
    pub fn write_bytes(&mut self, bytes: impl Into<Bytes>) {
        self.write_shared(&bytes.into());
    }

    /// Queues bytes that many connections get. Large ones are shared, and small ones copied, which
    /// costs less than a clone.
    #[inline]
    pub fn write_shared(&mut self, bytes: &Bytes) {
        if !bytes.is_empty() {
            self.write_with(|output| output.push_shared(bytes));
        }
    }

    /// Queues a range of a file. Up to 16 KiB are read at once, and more as it is sent: by
    /// `sendfile`, or under TLS in pieces. If the file turns out shorter, the connection is reset.
    ///
    /// What is not in the page cache is read from the disk while the worker waits.
    pub fn write_file(&mut self, file: impl Into<Arc<File>>, range: Range<u64>) {
        let (file, mut outcome) = (file.into(), Ok(()));
        match range.end.saturating_sub(range.start) {
            0 => {}
            len @ ..=SMALL_FILE => self
                .write_with(|output| outcome = output.push_copy(&file, range.start, len as usize)),
            len @ ..LARGEST_FILE => {
                self.write_with(|output| output.push_file(file, range.start, len as usize))
            }
            _ => outcome = Err(file_too_short()),
        }
        let (conn, common) = self.table.edit(self.index);
        outcome.unwrap_or_else(|error| conn.kill(CloseReason::Io(error), common));
        conn.note_congestion();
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

    /// Whether writes still count: false once it is closing, or its output has been ended.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.table[self.index].takes_output()
    }

    /// Whether the server is shutting down, so that this is a good time to tell the peer to leave.
    #[inline]
    pub fn is_draining(&self) -> bool {
        self.table.common.draining
    }

    /// Whether queued output has passed the high-water mark, and not yet fallen to half of it.
    ///
    /// Meanwhile nothing is read from it, unless it is outbound or [linked](Self::throttle_by). A producer should stop too, and go on in
    /// [`on_writable`](crate::Service::on_writable). So that it stops in any case, this is also true
    /// once the connection is no longer [open](Self::is_open).
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.table[self.index].congested || !self.is_open()
    }

    /// Says whether input is delivered while the connection is congested.
    ///
    /// For a client it is not, so that a reply which `on_writable` keeps up is followed, and not
    /// interrupted, by the next request or the end of input. An endless feed that takes commands
    /// needs `true`. Then only `limits.max_write_buffer` bounds what those commands write.
    pub fn set_reads_while_congested(&mut self, reads: bool) {
        self.table.edit(self.index).0.set_self_throttled(!reads);
    }

    /// Replaces `limits.write_high_water` for this connection, up to 4 GiB.
    pub fn set_write_high_water(&mut self, bytes: usize) {
        self.table.edit(self.index).0.high_water = bytes.try_into().unwrap_or(u32::MAX);
    }

    /// Replaces `timeouts.idle` for this connection, counting from now. `None` turns it off.
    pub fn set_idle_timeout(&mut self, timeout: Option<Duration>) {
        let (conn, _) = self.table.edit(self.index);
        if conn.is_open() {
            conn.routine = false;
            conn.activity.restart(timeout.unwrap_or(Duration::MAX));
        }
    }

    /// Stops delivering input, and its end, until [`resume`](Self::resume).
    ///
    /// A paused connection counts as busy: it doesn't time out, and a shutdown waits for it.
    pub fn pause(&mut self) {
        self.table.edit(self.index).0.pause(Pause::Service);
    }

    /// Ends a [`pause`](Self::pause). Input that is waiting is offered again.
    pub fn resume(&mut self) {
        self.table.edit(self.index).0.resume(Pause::Service);
    }

    /// Sends what is queued and then the end of the stream, but goes on reading. The connection
    /// closes when the peer ends its side too.
    pub fn shutdown_write(&mut self) {
        self.table.edit(self.index).0.end_output();
    }

    /// Sends what is queued and closes. No more input is delivered.
    pub fn close(&mut self) {
        let (conn, common) = self.table.edit(self.index);
        conn.close(conn.plain_reason(common), common);
    }

    /// Goes on serving, and closes as soon as the connection is not paused and has no unread
    /// input, partial frame or unsent output. One that is new gets a second to speak.
    pub fn close_when_quiet(&mut self) {
        let (conn, common) = self.table.edit(self.index);
        conn.close_when_quiet(common, self.now);
    }

    /// Drops what is queued and resets the connection.
    pub fn abort(&mut self) {
        let (conn, common) = self.table.edit(self.index);
        conn.kill(CloseReason::Aborted, common);
    }
}

pub(crate) struct Parts<'a>(&'a mut Output);

impl Parts<'_> {
    #[inline(always)]
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        self.0.push(bytes);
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
