//! The trait that a protocol implements.

use super::context::{Conn, Rebalance, Worker};
use crate::conn::{CloseReason, ConnId, Input, Stream};
use crate::error::Result;
use crate::net::udp::UdpPeer;
use crate::shared::messages::DrainReason;
use coreloop_config::Config;
use std::sync::Arc;

/// A protocol. Each worker has its own value, built on its thread, so a service need not be `Send`.
///
/// A service's callbacks never nest, and must not block: the worker's other connections wait meanwhile.
/// When a connection's callback returns `Err`, what it wrote is sent and the connection closes.
/// When a callback panics, what that call wrote is taken back, and only that connection closes.
///
/// ```
/// use coreloop::{Config, Conn, Input, Result, Service, testing::TestServer};
///
/// /// Sends each line back with its number.
/// struct Numbering;
///
/// impl Service for Numbering {
///     type Session = u64;
///     type Event = ();
///
///     fn on_open(&mut self, _: &mut Conn<Self>) -> Result<u64> {
///         Ok(0)
///     }
///
///     fn on_data(&mut self, conn: &mut Conn<Self>, count: &mut u64, input: &mut Input) -> Result {
///         let Some(line) = input.line(1024)? else { return Ok(()) };
///         *count += 1;
///         writeln!(conn, "{count}: {}", line.escape_ascii());
///         Ok(())
///     }
/// }
///
/// let server = TestServer::new(Config::default(), |_| Ok(Numbering))?;
/// let client = server.connect();
/// client.send("a\nb\n");
/// assert_eq!(client.read_text(), "1: a\n2: b\n");
/// # coreloop::Result::<()>::Ok(())
/// ```
#[allow(unused_variables)]
pub trait Service: Sized + 'static {
    /// The state of one connection.
    type Session: 'static;
    /// What other workers and threads send to [`on_event`](Self::on_event).
    type Event: Send + 'static;

    /// Set this to [`Rebalance::ON`] to have connections moved off a worker that is overloaded.
    const REBALANCE: Rebalance<Self> = Rebalance::OFF;

    /// What an upgrade keeps of the service: its connections, its state or both. This needs the cargo
    /// feature `upgrade`.
    #[cfg(feature = "upgrade")]
    const UPGRADE: super::context::Upgrade<Self> = super::context::Upgrade::DRAIN;

    /// The application protocols that TLS offers to this service's clients, the preferred one first, unless
    /// their listener has `tls.alpn`.
    const ALPN: &[&str] = &[];

    /// A client has connected, and finished any TLS handshake. After `Err` there is no session, and so no `on_close`.
    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Self::Session>;

    /// Input has arrived. Take one frame, or nothing if it is incomplete: this is called again
    /// for as long as it takes something and the connection is not paused, congested or closing.
    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Self::Session,
        input: &mut Input,
    ) -> Result;

    /// A connection that already has a session is ready: an [outbound](Worker::connect) one is
    /// established, another service has [handed](Conn::hand_to) one over, or the handshake after
    /// [`start_tls`](Stream::start_tls) is done.
    fn on_ready(&mut self, conn: &mut Conn<Self>, session: &mut Self::Session) -> Result {
        Ok(())
    }

    /// The peer will send no more. This is the last chance to take `rest`, which `on_data` left.
    ///
    /// The default closes once the output and the deferred replies are sent. If your own version does not
    /// close, the connection stays open for writing.
    ///
    /// ```
    /// # use doctest::*;
    /// # struct Length;
    /// # impl Service for Length {
    /// # type Session = ();
    /// # type Event = ();
    /// # fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
    /// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
    /// fn on_eof(&mut self, conn: &mut Conn<Self>, _: &mut (), rest: &mut Input) -> Result {
    ///     writeln!(conn, "{} bytes", rest.take_all().len());
    ///     conn.close();
    ///     Ok(())
    /// }
    /// # }
    ///
    /// # let server = TestServer::new(Config::default(), |_| Ok(Length))?;
    /// let client = server.connect();
    /// client.send("hello");
    /// client.shutdown_write();
    /// assert_eq!(client.read_text(), "5 bytes\n");
    /// # Result::<()>::Ok(())
    /// ```
    fn on_eof(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Self::Session,
        rest: &mut Input,
    ) -> Result {
        conn.close();
        Ok(())
    }

    /// The connection [was congested](Stream::is_congested), and has room again. A long reply goes on here.
    ///
    /// ```
    /// # use doctest::*;
    /// # struct Download;
    /// # impl Service for Download {
    /// # type Session = usize;
    /// # type Event = ();
    /// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut usize, _: &mut Input) -> Result { Ok(()) }
    /// fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<usize> {
    ///     let mut blocks_left = 1000;
    ///     self.on_writable(conn, &mut blocks_left)?;
    ///     Ok(blocks_left)
    /// }
    ///
    /// fn on_writable(&mut self, conn: &mut Conn<Self>, blocks_left: &mut usize) -> Result {
    ///     while *blocks_left > 0 && !conn.is_congested() {
    ///         conn.write([0; 4096]);
    ///         *blocks_left -= 1;
    ///     }
    ///     Ok(())
    /// }
    /// # }
    ///
    /// # let server = TestServer::new(Config::default(), |_| Ok(Download))?;
    /// assert_eq!(server.connect().read_bytes().len(), 1000 * 4096);
    /// # Result::<()>::Ok(())
    /// ```
    fn on_writable(&mut self, conn: &mut Conn<Self>, session: &mut Self::Session) -> Result {
        Ok(())
    }

    /// The worker begins to shut down, for a stop or an upgrade. This runs once, before any
    /// connection's [`on_drain`](Self::on_drain), and is the place to cancel work of the service's own.
    fn on_drain_start(&mut self, worker: &mut Worker<Self>, why: DrainReason) {}

    /// The server is shutting down, and waits up to `timeouts.drain` for this connection to close.
    /// Outbound connections are told last, when all clients have gone.
    ///
    /// The default is [`close_when_quiet`](Stream::close_when_quiet).
    ///
    /// ```
    /// # use doctest::*;
    /// # struct Polite;
    /// # impl Service for Polite {
    /// # type Session = ();
    /// # type Event = ();
    /// # fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
    /// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
    /// fn on_drain(&mut self, conn: &mut Conn<Self>, _: &mut ()) -> Result {
    ///     conn.write("goodbye\n");
    ///     conn.close();
    ///     Ok(())
    /// }
    /// # }
    ///
    /// # let server = TestServer::new(Config::default(), |_| Ok(Polite))?;
    /// let client = server.connect();
    /// server.shutdown();
    /// assert_eq!(client.read_text(), "goodbye\n");
    /// # Result::<()>::Ok(())
    /// ```
    fn on_drain(&mut self, conn: &mut Conn<Self>, session: &mut Self::Session) -> Result {
        conn.close_when_quiet();
        Ok(())
    }

    /// A connection is leaving for another worker, and `id` has ended. The connection gets no `on_close` here.
    ///
    /// If this panics, the connection is closed right after its `on_arrive`.
    fn on_leave(&mut self, worker: &mut Worker<Self>, id: ConnId, session: &mut Self::Session) {}

    /// A connection has [moved](Conn::move_to) here, with a new id in place of `old`, and no timers.
    ///
    /// This also runs for each connection that an upgrade has kept. Then `old` is its present id, as
    /// each id that was saved has its new value already.
    fn on_arrive(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Self::Session,
        old: ConnId,
    ) -> Result {
        Ok(())
    }

    /// The connection has ended. This runs exactly once for each session.
    fn on_close(
        &mut self,
        worker: &mut Worker<Self>,
        id: ConnId,
        session: Self::Session,
        why: CloseReason,
    ) {
    }

    /// A datagram has arrived on a `udp:` listener or an [outbound socket](Worker::connect_udp). Answer with [`Worker::send_to`].
    /// An `Err` is logged, at a limited rate.
    fn on_datagram(&mut self, worker: &mut Worker<Self>, from: UdpPeer, datagram: &[u8]) -> Result {
        Err("the service has no on_datagram".into())
    }

    /// An event has arrived from a [`Worker`] or a [`Handle`](crate::Handle).
    fn on_event(&mut self, worker: &mut Worker<Self>, event: Self::Event) {}

    /// The settings are being reloaded. Take yours with [`Config::app`].
    ///
    /// Worker 0 is asked before anything has changed, and its `Err` calls the whole reload off. So
    /// check the settings first, and change the service last. If a later service refuses, this is called
    /// again with the old settings. On the other workers an `Err` is only logged.
    ///
    /// ```
    /// # use doctest::*;
    /// #[derive(serde::Deserialize)]
    /// struct Settings {
    ///     greeting: String,
    /// }
    ///
    /// # struct Greeter { greeting: String }
    /// # impl Service for Greeter {
    /// # type Session = ();
    /// # type Event = ();
    /// # fn on_open(&mut self, conn: &mut Conn<Self>) -> Result { Ok(conn.write(&self.greeting)) }
    /// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
    /// fn on_reload(&mut self, _: &mut Worker<Self>, config: &Config) -> Result {
    ///     self.greeting = config.app::<Settings>()?.greeting;
    ///     Ok(())
    /// }
    /// # }
    ///
    /// # let server = TestServer::new(Config::default(), |_| Ok(Greeter { greeting: "hi".into() }))?;
    /// let (config, _) = Config::parse_with::<Settings>("app.greeting = 'welcome'")?;
    /// server.reload_with(config)?;
    /// assert_eq!(server.connect().read_text(), "welcome");
    /// # Result::<()>::Ok(())
    /// ```
    fn on_reload(&mut self, worker: &mut Worker<Self>, config: &Config) -> Result {
        Ok(())
    }

    /// A callback panicked, which has been logged. Repair what it may have left half changed, or
    /// return `Err` to stop the server with that error, without this worker's `on_stop`.
    fn on_panic(&mut self, worker: &mut Worker<Self>, message: &str) -> Result {
        Ok(())
    }

    /// All connections have closed, and the worker ends. An `Err` becomes the server's result.
    ///
    /// Services stop in the reverse of the order in which they were added. This may block until two seconds after `timeouts.drain` has run out.
    fn on_stop(self, worker: &mut Worker<Self>) -> Result {
        Ok(())
    }
}

/// The service behind [`Server::serve`](crate::Server::serve).
pub(crate) struct Stateless<F>(pub(crate) Arc<F>);

impl<F: Fn(&mut Stream, &mut Input) -> Result + 'static> Service for Stateless<F> {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        (self.0)(conn, input)
    }
}
