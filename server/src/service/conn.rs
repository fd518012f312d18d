//! What a callback can do with its connection, beyond the connection's `Stream`.

use super::callbacks::Service;
use super::context::{Conn, Worker};
use super::driver::{self, call_conn};
use super::shard::{Merge, Shard, forwarder};
use crate::conn::{Encoder, ReplyBuffer, Stream};
use crate::error::Result;
use crate::observe::metrics::Activity;
use crate::shared::topics::TopicError;
use crate::worker::moving::{self, CannotMove};
use crate::worker::state::WorkerContext;
use crate::worker::subscriptions::WhenBehind;
use crate::worker::{callback, topics};
use bytes::Bytes;
use coreloop_loop::{Interval, TimerId, When};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

impl<S: Service> Conn<'_, S> {
    /// The worker that owns the connection.
    #[inline]
    pub fn worker(&mut self) -> Worker<'_, S> {
        Worker {
            service: self.stream.conn().service(),
            w: self.context().0,
            of: PhantomData,
        }
    }

    /// The worker, and the connection's slot.
    #[inline(always)]
    pub(crate) fn context(&mut self) -> (WorkerContext<'_>, usize) {
        let (table, index) = self.stream.slot();
        let (lp, state) = (&mut *self.lp, &mut *self.state);
        (WorkerContext { lp, state, table }, index)
    }

    /// Like [`Worker::after`], but `f` gets this connection, and the timer ends with it.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     input.take_all();
    ///     conn.after(Duration::from_secs(60), |_, conn, _| {
    ///         conn.write("a minute has passed\n");
    ///         Ok(())
    ///     });
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("remind me");
    /// server.advance(Duration::from_secs(60));
    /// assert_eq!(client.read_text(), "a minute has passed\n");
    /// ```
    pub fn after(
        &mut self,
        when: impl Into<When>,
        f: impl FnOnce(&mut S, &mut Conn<S>, &mut S::Session) -> Result + 'static,
    ) -> TimerId {
        let (w, index) = self.context();
        let slot = index as u32; // Leaves room in the same word for a small capture.
        let timer = w.lp.after(when, move |worker, lp| {
            let w = &mut worker.context(lp);
            call_conn(w, slot as usize, Activity::Timer, f);
            callback::end(w);
        });
        w.state.conn_timers.add(w.lp, index, timer);
        timer
    }

    /// Like [`Worker::every`], but `f` gets this connection, and the timer ends with it.
    pub fn every(
        &mut self,
        interval: impl Into<Interval>,
        mut f: impl FnMut(&mut S, &mut Conn<S>, &mut S::Session) -> Result + 'static,
    ) -> TimerId {
        let (w, index) = self.context();
        let timer = w.lp.every(interval, move |worker, lp| {
            let w = &mut worker.context(lp);
            call_conn(w, index, Activity::Timer, &mut f);
            callback::end(w);
        });
        w.state.conn_timers.add(w.lp, index, timer);
        timer
    }

    /// Hands the connection to the service `T` on this worker, with `session` as its session there.
    /// The connection keeps its id, unread input, unsent output, deferred replies, TLS and limits, and the
    /// peer notices nothing. Input that this call leaves is offered to `T`.
    ///
    /// At the end of the turn the connection's timers are cancelled and a pause is ended. This
    /// service gets [`on_close`](Service::on_close) with
    /// [`HandedOver`](crate::CloseReason::HandedOver), and `T` gets [`on_ready`](Service::on_ready)
    /// unless the connection has begun to close. While the connection has both a timer and a deferred
    /// reply, the handover waits for the reply.
    ///
    /// This fails as [`Worker::service`] does, and if the connection is closing, moving or being
    /// handed over already.
    ///
    /// ```
    /// # use doctest::*;
    /// /// The first line is a name, which becomes the session in the lobby.
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let Some(name) = input.line(32)? else { return Ok(()) };
    ///     conn.hand_to::<Lobby>(str::from_utf8(name)?.into())
    /// }
    ///
    /// # let server = serve_with_lobby(on_data);
    /// let client = server.connect();
    /// client.send("ann\nhello\n");
    /// assert_eq!(client.read_text(), "ann: hello\n");
    /// ```
    pub fn hand_to<T: Service>(&mut self, session: T::Session) -> Result {
        let (mut w, index) = self.context();
        driver::hand_over::<T>(&mut w, index, session)
    }

    // The methods below repeat those of `Stream`, so that an argument can use the connection, which `Deref` forbids.

    /// See [`Stream::write`].
    #[inline(always)]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write(bytes);
    }

    /// See [`Stream::write_bytes`].
    pub fn write_bytes(&mut self, bytes: impl Into<Bytes>) {
        self.stream.write_bytes(bytes);
    }

    /// See [`Stream::write_fmt`].
    pub fn write_fmt(&mut self, text: fmt::Arguments) {
        self.stream.write_fmt(text);
    }

    /// See [`Stream::write_frame`].
    #[inline]
    pub fn write_frame<E: Encoder>(&mut self, encoder: E, frame: E::Frame<'_>) -> Result {
        self.stream.write_frame(encoder, frame)
    }
}

/// # Topics
///
/// A topic is any name of up to 65,535 bytes, and exists while it has subscribers. A subscription
/// ends with its connection, and goes along when that moves or is handed to another service.
impl<S: Service> Conn<'_, S> {
    /// From now on, each message that is [published](Worker::publish) to `topic` is written to this
    /// connection. False if the connection subscribes already. If it falls too far behind, it is closed.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let Some(name) = input.line(32)? else { return Ok(()) };
    ///     conn.subscribe("room")?;
    ///     conn.publish_to_others("room", format!("{} has come in\n", name.escape_ascii()))?;
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let (ann, bob) = (server.connect(), server.connect());
    /// ann.send("ann\n");
    /// bob.send("bob\n");
    /// assert_eq!(ann.read_text(), "bob has come in\n");
    /// assert_eq!(bob.read_text(), "");
    /// ```
    pub fn subscribe(&mut self, topic: impl AsRef<[u8]>) -> Result<bool, TopicError> {
        self.subscribe_with(topic, WhenBehind::Close)
    }

    /// Like [`subscribe`](Self::subscribe), with a choice of what happens if the connection falls behind.
    pub fn subscribe_with(
        &mut self,
        topic: impl AsRef<[u8]>,
        when_behind: WhenBehind,
    ) -> Result<bool, TopicError> {
        let (mut w, index) = self.context();
        topics::subscribe(&mut w, index, topic.as_ref(), when_behind)
    }

    /// Ends a subscription, and no message of it follows what is written next. False if there was none.
    pub fn unsubscribe(&mut self, topic: impl AsRef<[u8]>) -> bool {
        let (mut w, index) = self.context();
        topics::unsubscribe(&mut w, index, topic.as_ref())
    }

    /// Whether the connection subscribes to `topic`.
    pub fn is_subscribed(&self, topic: impl AsRef<[u8]>) -> bool {
        topics::is_subscribed(self.state, self.stream.conn(), topic.as_ref())
    }

    /// The topics that the connection subscribes to, in no particular order.
    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.state.subscriptions.names(self.id().index())
    }

    /// How many messages the connection has missed under [`WhenBehind::Drop`].
    pub fn dropped_messages(&self) -> u64 {
        self.state.subscriptions.dropped(self.id().index())
    }

    /// Like [`Worker::publish`], but this connection doesn't get the message, and is not counted.
    pub fn publish_to_others(
        &mut self,
        topic: impl AsRef<[u8]>,
        message: impl Into<Bytes>,
    ) -> Result<usize, TopicError> {
        let (mut w, index) = self.context();
        topics::publish(&mut w, topic.as_ref(), message.into(), Some(index))
    }
}

/// # Forwarding
///
/// Requests leave at the end of the turn, in one batch for each worker. They run even if the
/// connection closes meanwhile, and a shutdown waits for them. While 8 MiB of requests and of room for
/// their replies are under way, the service's connections on this worker wait their turn.
impl<S: Shard> Conn<'_, S> {
    /// Has [`on_forwarded`](Shard::on_forwarded) run on the worker that owns the first of `args`, which
    /// may be this one. The reply takes the next place in the output. [`Shard`] has an example.
    #[inline]
    pub fn forward(&mut self, request: S::Request, args: &[impl AsRef<[u8]>]) {
        let (mut w, index) = self.context();
        forwarder::forward::<S>(&mut w, index, request, args);
    }

    /// Forwards several requests, each with its arguments, for one reply. Once all have run, `merge`
    /// gets their outcomes in the same order, and writes that reply or its beginning.
    ///
    /// ```
    /// # use doctest::*;
    /// // Here each owner's outcome is the length of its word.
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let Some(line) = input.line(80)? else { return Ok(()) };
    ///     let requests = line.split(|&byte| byte == b' ').map(|word| ((), [word]));
    ///     conn.forward_all(requests, |lengths, reply| {
    ///         writeln!(reply, "{} letters", lengths.iter().sum::<usize>());
    ///         Merge::DropReplies
    ///     });
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("red green\n");
    /// assert_eq!(client.read_text(), "8 letters\n");
    /// ```
    pub fn forward_all<A: AsRef<[u8]>>(
        &mut self,
        requests: impl IntoIterator<Item = (S::Request, impl AsRef<[A]>)>,
        merge: fn(&[S::Outcome], &mut ReplyBuffer) -> Merge,
    ) {
        let (mut w, index) = self.context();
        forwarder::forward_all::<S, A>(&mut w, index, requests.into_iter(), merge);
    }
}

impl<S: Service<Session: Send>> Conn<'_, S> {
    /// Moves the connection to another worker, with its session, its input and output, its TLS, its
    /// subscriptions and its timeouts. The peer notices nothing. Input that this call leaves is offered there.
    ///
    /// The connection leaves at the end of the turn, or once its deferred replies have come. Then
    /// [`on_leave`](Service::on_leave) runs here, its [timers](Self::after) are cancelled, and its
    /// id ends. [`on_arrive`](Service::on_arrive) runs there, with a new id. If the connection is closed or
    /// linked before it leaves, it stays. Naming its present worker calls a move off. Either way,
    /// [rebalancing](crate::Rebalance) leaves the connection alone from now on.
    ///
    /// Panics if `worker` is not below [`count`](crate::Worker::count).
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     if conn.worker().index() != 1 {
    ///         return Ok(conn.move_to(1)?);
    ///     }
    ///     writeln!(conn, "worker 1 got {} bytes", input.take_all().len());
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("hello");
    /// assert_eq!(client.read_text(), "worker 1 got 5 bytes\n");
    /// ```
    ///
    /// ```compile_fail
    /// # use coreloop::{Conn, Service};
    /// fn shift<S: Service<Session = std::rc::Rc<u8>>>(conn: &mut Conn<S>) {
    ///     conn.move_to(1); // An `Rc` cannot change threads.
    /// }
    /// ```
    pub fn move_to(&mut self, worker: usize) -> Result<(), CannotMove> {
        let (mut w, index) = self.context();
        moving::request(&mut w, index, worker, driver::carry::<S>)
    }
}

impl<'a, S: Service> Deref for Conn<'a, S> {
    type Target = Stream<'a>;

    #[inline]
    fn deref(&self) -> &Stream<'a> {
        &self.stream
    }
}

impl<S: Service> DerefMut for Conn<'_, S> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.stream
    }
}

impl<S: Service> fmt::Debug for Conn<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Conn").field(&self.stream).finish()
    }
}
