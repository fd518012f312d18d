//! Replies that are written later, or elsewhere.

use super::account::{Account, Charge};
use super::id::ConnId;
use super::input::Encoder;
use super::output::{Ticket, WORTH_SHARING};
use bytes::Bytes;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Takes a reply from any thread to the worker that has its connection.
pub(crate) trait ReplyPath: Send + Sync {
    fn deliver(&self, conn: ConnId, answer: Answer);
}

/// A reply on its way to its connection.
pub(crate) struct Answer {
    ticket: Ticket,
    stated_size: Option<usize>,
    /// `None` says that no reply will come.
    bytes: Option<Bytes>,
    _charge: Option<Charge>,
}

impl Answer {
    pub(super) fn into_parts(self) -> (Ticket, Option<usize>, Option<Bytes>) {
        (self.ticket, self.stated_size, self.bytes)
    }
}

/// What the replies of one connection share.
pub(super) struct ReplyRoute {
    worker: usize,
    path: Arc<dyn ReplyPath>,
    account: Account,
    is_wanted: AtomicBool,
}

impl ReplyRoute {
    pub(super) fn new(worker: usize, path: &Arc<dyn ReplyPath>, account: &Account) -> Self {
        Self {
            worker,
            path: path.clone(),
            account: account.clone(),
            is_wanted: true.into(),
        }
    }
}

/// A connection's end of its route. Once this is closed or dropped, the replies are not wanted.
#[derive(Default)]
pub(super) struct OpenRoute(Option<Arc<ReplyRoute>>);

impl OpenRoute {
    /// The route to `worker`, which is another one after the connection has moved.
    pub(super) fn get(
        &mut self,
        worker: usize,
        new: impl FnOnce() -> ReplyRoute,
    ) -> Arc<ReplyRoute> {
        self.0.take_if(|route| route.worker != worker);
        self.0.get_or_insert_with(|| new().into()).clone()
    }

    pub(super) fn close(&mut self) {
        if let Some(route) = self.0.take() {
            route.is_wanted.store(false, Relaxed);
        }
    }

    /// Keeps the route for another connection if no reply refers to it.
    pub(super) fn close_if_used(&mut self) {
        if self
            .0
            .as_ref()
            .is_some_and(|route| Arc::strong_count(route) > 1)
        {
            self.close();
        }
    }
}

impl Drop for OpenRoute {
    fn drop(&mut self) {
        self.close();
    }
}

/// Where a reply goes, and the size that was stated for it.
type Place = (Arc<ReplyRoute>, Ticket, Option<usize>);

/// The answer to one request, to be sent later and from any thread. [`Stream::defer`](crate::Stream::defer) makes it.
///
/// Dropping it closes the connection with [`ReplyDropped`](crate::CloseReason::ReplyDropped), once what
/// comes before it has been sent.
///
/// ```
/// # use doctest::*;
/// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
///     let (request, reply) = (input.take_all().to_vec(), stream.defer());
///     let thread = std::thread::spawn(move || reply.send(request.to_ascii_uppercase()));
/// #   thread.join().unwrap();
///     Ok(())
/// }
///
/// # let server = serve_stream(on_data);
/// let client = server.connect();
/// client.send("hello");
/// assert_eq!(client.read_text(), "HELLO");
/// ```
#[must_use = "dropping it closes the connection"]
pub struct Reply {
    conn: ConnId,
    /// Absent once the reply is sent, or if the connection was closing.
    place: Option<Place>,
}

impl Reply {
    pub(super) fn new(conn: ConnId, place: Option<Place>) -> Self {
        Self { conn, place }
    }

    /// Sends the reply, which may be empty. This never blocks or fails: if the connection has
    /// ended, the bytes are dropped.
    pub fn send(mut self, bytes: impl Into<Bytes>) {
        self.deliver(Some(bytes.into()));
    }

    /// Sends one frame as the reply. If `encoder` cannot express it, the reply is dropped.
    pub fn send_frame<E: Encoder>(self, mut encoder: E, frame: E::Frame<'_>) {
        let mut bytes = Vec::new();
        let encoded = encoder.encode(frame, |part| bytes.extend_from_slice(part));
        if encoded.is_ok() {
            self.send(bytes);
        }
    }

    /// False once the connection has ended or broken, so that work on the reply can stop. A peer
    /// that has only ended its input still wants its replies.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(stream: &mut Stream, input: &mut Input) -> Result {
    ///     input.take_all();
    ///     let reply = stream.defer();
    ///     assert!(reply.is_wanted());
    ///     stream.abort();
    ///     assert!(!reply.is_wanted());
    ///     Ok(())
    /// }
    /// # let server = serve_stream(on_data);
    /// # let client = server.connect();
    /// # client.send("search");
    /// # assert_eq!(client.status(), Status::Reset);
    /// ```
    pub fn is_wanted(&self) -> bool {
        let place = self.place.as_ref();
        place.is_some_and(|(route, ..)| route.is_wanted.load(Relaxed))
    }

    /// The connection that the reply is for.
    pub fn conn(&self) -> ConnId {
        self.conn
    }

    fn deliver(&mut self, bytes: Option<Bytes>) {
        let Some((route, ticket, stated_size)) = self.place.take() else {
            return;
        };
        let large = bytes
            .as_ref()
            .filter(|bytes| bytes.len() >= WORTH_SHARING && bytes.is_unique());
        let _charge = large.map(|bytes| route.account.charge(bytes.len()));
        route.path.deliver(
            self.conn,
            Answer {
                ticket,
                stated_size,
                bytes,
                _charge,
            },
        );
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.deliver(None);
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Reply").field(&self.conn).finish()
    }
}
