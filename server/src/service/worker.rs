//! What a callback can do with its worker. Each method adds the service's type to a call into the engine.

use super::callbacks::Service;
use super::context::{Conn, Worker};
use super::driver::{self, deliver_event, run, with_small_id};
use super::handle::Handle;
use super::jobs;
use super::promise::{Gathering, Promise};
use super::sources as typed;
use crate::conn::{ConnId, Missing, Reply, Stream};
use crate::error::{Dropped, Error, Result};
use crate::executor::{JoinHandle, SpawnError, TaskKind};
use crate::net::endpoint::Endpoint;
use crate::net::listener_id::ListenerId;
use crate::net::udp::UdpPeer;
use crate::observe::metrics::{Activity, Registrar};
use crate::shared::messages::Report;
use crate::shared::serial_queue::SerialQueue;
use crate::shared::topics::TopicError;
use crate::worker::source_table::SourceId;
use crate::worker::{opening, signal, sources, tasks, topics, udp, wall_clock};
use bytes::Bytes;
use coreloop_config::Config;
use coreloop_loop::{
    Idle, IdleId, Interest, Interval, Ready, Refusal, Refused, Time, TimerId, When,
};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

/// # The server
impl<S: Service> Worker<'_, S> {
    /// Which worker this is, from zero.
    #[inline]
    pub fn index(&self) -> usize {
        self.w.state.index
    }

    /// How many workers there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.w.state.outboxes.workers()
    }

    /// The index of the worker that owns `key`. All workers of a process agree on it.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let owner = server.with(0, |_, worker| worker.shard("ann"));
    /// assert_eq!(server.with(1, |_, worker| worker.shard("ann")), owner);
    /// ```
    pub fn shard(&self, key: impl Hash) -> usize {
        match self.count() {
            1 => 0,
            count => BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize % count,
        }
    }

    /// A part of the running callback's input as `Bytes`, to keep or to pass to another thread. A
    /// frame of 64 KiB or more usually keeps the buffer that it arrived in, and so does a forwarded
    /// argument of 4 KiB or more. Anything else is copied.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     if let Some(file) = input.take(1_000_000) {
    ///         let file = conn.worker().to_bytes(file);
    ///         conn.write_bytes(file);
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send(vec![7; 1_000_000]);
    /// assert_eq!(client.read_bytes().len(), 1_000_000);
    /// ```
    pub fn to_bytes(&self, part: &[u8]) -> Bytes {
        self.w.table.cx().shared_input.to_bytes(part)
    }

    /// The id of the listeners of this name, or an error if the settings have none.
    pub fn listener(&self, name: &str) -> Result<ListenerId> {
        let found = ListenerId::find(&self.w.state.shared.config.listen, name);
        found.ok_or_else(|| format!("the settings have no [[listen]] with name = {name:?}").into())
    }

    /// The settings that the server started with, or that it has last reloaded.
    pub fn config(&self) -> Arc<Config> {
        self.w.state.shared.status.config()
    }

    /// A handle through which other threads reach this service on this worker.
    pub fn handle(&self) -> Handle<S> {
        let state = &self.w.state;
        Handle::new(
            &state.workers,
            &state.shared.status,
            state.index,
            self.service,
        )
    }

    /// The [`Registrar`], with which the service adds metrics of its own.
    pub fn registrar(&self) -> Registrar<'_> {
        Registrar::new(self.w.state.shared.status.metrics(), self.index())
    }

    /// Shuts the whole server down gracefully, as SIGTERM does.
    pub fn shutdown(&self) {
        self.w.state.shared.status.report(Report::Shutdown);
    }

    /// Whether this worker has begun to shut down.
    pub fn is_draining(&self) -> bool {
        self.w.table.cx().is_draining
    }

    /// Whether the service is being built in the new process of an [upgrade](crate::Upgrade), and takes
    /// over from the same service in the old process. All workers give the same answer, even if the
    /// new process has more of them. This needs the cargo feature `upgrade`.
    #[cfg(feature = "upgrade")]
    pub fn is_taking_over(&self) -> bool {
        self.w.state.upgrade.taking_over.contains(&self.service)
    }

    /// Whether an upgrade has saved the service, so that a post to it would be lost.
    #[inline(always)]
    pub(super) fn is_handed_over(&self) -> bool {
        #[cfg(feature = "upgrade")]
        if const { S::UPGRADE.hooks.are_any() } {
            return self.w.state.upgrade.handed_over.contains(&self.service);
        }
        false
    }
}

/// # Other services
impl<S: Service> Worker<'_, S> {
    /// This worker as the service `T` sees it. Through the result, [`post`](Self::post),
    /// [`send`](Self::send) and [`handle`](Self::handle) reach `T` on any worker.
    ///
    /// This fails, and names the type, if the server has no service `T`, or several.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = serve_with_lobby(|_, _| Ok(()));
    /// server.with_service(0, |_: &mut App, worker| -> Result {
    ///     Ok(worker.service::<Lobby>()?.send(1, "ann has logged in".into())?)
    /// })?;
    /// server.with_service(1, |lobby: &mut Lobby, _| assert_eq!(lobby.news, ["ann has logged in"]));
    /// # Result::<()>::Ok(())
    /// ```
    pub fn service<T: Service>(&mut self) -> Result<Worker<'_, T>> {
        let id = driver::reach::<T>(&self.w, self.service)?;
        Ok(Worker::new(&mut self.w, id))
    }

    /// Runs `f` at once on this worker's service `T`.
    ///
    /// This fails as [`service`](Self::service) does, or else with a [`Missing`]. A service is
    /// [`Busy`](Missing::Busy) while one of its own callbacks runs, so `f` answers its caller with a
    /// post. If `f` panics, `T` gets [`on_panic`](Service::on_panic), and this returns an error.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     input.take_all();
    ///     let count = conn.worker().with_service(|lobby: &mut Lobby, _| lobby.news.len())?;
    ///     writeln!(conn, "{count} items of news");
    ///     Ok(())
    /// }
    ///
    /// # let server = serve_with_lobby(on_data);
    /// let client = server.connect();
    /// client.send("?");
    /// assert_eq!(client.read_text(), "0 items of news\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn with_service<T: Service, R>(
        &mut self,
        f: impl FnOnce(&mut T, &mut Worker<T>) -> R,
    ) -> Result<R> {
        let id = driver::reach::<T>(&self.w, self.service)?;
        Ok(driver::call_nested(&mut self.w, id, f)?)
    }
}

/// # Connections
impl<S: Service> Worker<'_, S> {
    /// One of this worker's connections, to write to or control. The connection may belong to any service.
    #[inline]
    pub fn stream(&mut self, id: ConnId) -> Result<Stream<'_>, Missing> {
        let index = self.w.table.locate(id)?;
        Ok(Stream::new(self.w.table, index, self.w.lp.now()))
    }

    /// Runs `f` on one of the service's connections on this worker, and on its session.
    ///
    /// If `f` panics, only that connection closes, and this returns an error.
    /// [`on_panic`](Service::on_panic) runs when the present callback has returned.
    ///
    /// ```
    /// # use doctest::*;
    /// let server = TestServer::new(Config::default(), |_| Ok(Lobby::default()))?;
    /// let client = server.connect();
    /// server.with(0, |_, worker| {
    ///     let id = worker.connections()[0];
    ///     worker.with(id, |conn, name| writeln!(conn, "still there, {name}?"))
    /// })?;
    /// assert_eq!(client.read_text(), "still there, guest?\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn with<R>(
        &mut self,
        id: ConnId,
        f: impl FnOnce(&mut Conn<S>, &mut S::Session) -> R,
    ) -> Result<R, Missing> {
        driver::with_session(&mut self.w, self.service, id, f)
    }

    /// The service's open connections on this worker, outbound ones included. This looks at all the
    /// worker's connections, so keep a set of your own for what is done often.
    pub fn connections(&self) -> Vec<ConnId> {
        let own = self
            .w
            .table
            .iter()
            .filter(|conn| conn.service() == self.service);
        let open = own.filter(|conn| conn.is_open() && conn.is_known_to_service());
        open.map(|conn| conn.id()).collect()
    }

    /// The connection in a slot of this worker's table, whichever service it belongs to.
    #[cfg(feature = "websocket")]
    pub(crate) fn connection_in(&self, slot: usize) -> Option<ConnId> {
        self.w.table.get(slot).map(|conn| conn.id())
    }

    /// Opens a connection on this worker, with `session` in place of one from `on_open`.
    ///
    /// What you write waits until the connection is established. A host name is resolved on another
    /// thread, and each of its addresses is tried for `timeouts.connect`. Then
    /// [`on_ready`](Service::on_ready) runs, or else [`on_close`](Service::on_close) with the reason.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let redis = server.listen("cache:6379");
    /// let endpoint: Endpoint = "cache:6379".parse()?;
    /// server.with(0, |_, worker| worker.connect(&endpoint, ()).write("PING\r\n"));
    /// assert_eq!(redis.accept().unwrap().read_text(), "PING\r\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn connect(&mut self, to: &Endpoint, session: S::Session) -> Stream<'_> {
        let index = opening::connect(&mut self.w, self.service, to);
        self.begin_session(index, session)
    }

    /// Like [`connect`](Self::connect), after a wait. Call this from `on_close`.
    ///
    /// The wait doubles, as [`Endpoint::backoff`] says, each time that the new connection fails or
    /// ends within five seconds. Up to half of the wait is taken off at random, so that many clients don't
    /// reconnect at the same moment. Once the server is shutting down, `session` is handed back.
    ///
    /// ```
    /// # use doctest::*;
    /// # struct Feed { source: Endpoint }
    /// # impl Service for Feed {
    /// # type Session = ();
    /// # type Event = ();
    /// # fn on_open(&mut self, _: &mut Conn<Self>) -> Result { Ok(()) }
    /// # fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result { Ok(()) }
    /// fn on_close(&mut self, worker: &mut Worker<Self>, _: ConnId, session: (), _: CloseReason) {
    ///     let _ = worker.reconnect(&self.source, session);
    /// }
    /// # }
    ///
    /// # let server = TestServer::new(Config::default(), |_| Ok(Feed { source: "prices:9000".parse()? }))?;
    /// let prices = server.listen("prices:9000");
    /// # server.with(0, |feed, worker| _ = worker.connect(&feed.source, ()));
    /// prices.accept().unwrap().reset();
    /// server.advance(Duration::from_secs(1));
    /// assert!(prices.accept().is_some());
    /// # Result::<()>::Ok(())
    /// ```
    pub fn reconnect(
        &mut self,
        to: &Endpoint,
        session: S::Session,
    ) -> Result<Stream<'_>, Refused<S::Session>> {
        if self.is_draining() {
            return Err(Refused {
                value: session,
                why: Refusal::Stopped,
            });
        }
        let index = opening::reconnect(&mut self.w, self.service, to);
        Ok(self.begin_session(index, session))
    }

    fn begin_session(&mut self, index: usize, session: S::Session) -> Stream<'_> {
        driver::sessions::<S>(&mut self.w, self.service).put(index, session);
        Stream::new(self.w.table, index, self.w.lp.now())
    }
}

/// # UDP
impl<S: Service> Worker<'_, S> {
    /// Queues a datagram. A turn's datagrams leave together, each from the address that its peer
    /// had sent to. A datagram that the network refuses is logged.
    ///
    /// This fails if the datagram is too large for UDP, or if 16 MiB wait for room in the kernel.
    #[inline]
    pub fn send_to(&mut self, peer: &UdpPeer, datagram: impl AsRef<[u8]>) -> io::Result<()> {
        udp::send_to(&mut self.w, peer, datagram.as_ref())
    }

    /// A peer to send to before it has sent anything, from the socket of a `udp:` listener. `None` if
    /// `listener` has no UDP address of the same IP version as `address`.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server_with("[[listen]]\nname = 'gossip'\naddress = 'udp:0.0.0.0:7946'");
    /// let node = server.udp_client("gossip");
    /// server.with(0, |_, worker| -> Result {
    ///     let peer = worker.udp_peer(worker.listener("gossip")?, node.address());
    ///     Ok(worker.send_to(&peer.ok_or("no IPv4 socket")?, "hello")?)
    /// })?;
    /// assert_eq!(node.receive(), Some(b"hello".to_vec()));
    /// # Result::<()>::Ok(())
    /// ```
    pub fn udp_peer(&self, listener: ListenerId, address: SocketAddr) -> Option<UdpPeer> {
        udp::peer(&self.w, listener, address)
    }

    /// Opens a UDP socket on a free port, for talking to `address` alone, as to a DNS or statsd
    /// server. Its answers come to [`on_datagram`](Service::on_datagram) from the peer that this
    /// returns. That peer works only on this worker, until [`close_udp`](Self::close_udp).
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let address = "127.0.0.1:8125".parse()?;
    /// let statsd = server.udp_backend(address);
    /// server.with(0, |_, worker| {
    ///     let peer = worker.connect_udp(address)?;
    ///     worker.send_to(&peer, "starts:1|c")
    /// })?;
    /// assert_eq!(statsd.receive(), Some(b"starts:1|c".to_vec()));
    /// # Result::<()>::Ok(())
    /// ```
    pub fn connect_udp(&mut self, address: SocketAddr) -> io::Result<UdpPeer> {
        udp::connect(&mut self.w, self.service, address)
    }

    /// Closes a socket from [`connect_udp`](Self::connect_udp), after sending what the kernel has
    /// room for. False if this worker has no such socket.
    pub fn close_udp(&mut self, peer: &UdpPeer) -> bool {
        udp::close(&mut self.w, peer)
    }
}

/// # Timers and idle work
impl<S: Service> Worker<'_, S> {
    /// The time at which this turn of the loop began.
    #[inline]
    pub fn now(&self) -> Time {
        self.w.lp.now()
    }

    /// Runs `f` once, never before `when`. Equal deadlines fire in the order set or reset.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| worker.after(Duration::from_secs(5), |app, _| app.count += 1));
    /// server.advance(Duration::from_secs(5));
    /// assert_eq!(server.with(0, |app, _| app.count), 1);
    /// ```
    #[inline]
    pub fn after(
        &mut self,
        when: impl Into<When>,
        f: impl FnOnce(&mut S, &mut Worker<S>) + 'static,
    ) -> TimerId {
        with_small_id!(self.service, id => self.w.lp.after(when, move |worker, lp| {
            run(worker, lp, id(), Activity::Timer, f);
        }))
    }

    /// Runs `f` repeatedly: forever for a `Duration`, or as an [`Interval`] says. If `f` panics, the
    /// timer still runs at its next tick.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let timer = server.with(0, |_, worker| worker.every(Duration::from_secs(1), |app, _| app.count += 1));
    /// server.advance(Duration::from_millis(3500));
    /// server.with(0, |_, worker| worker.cancel(timer));
    /// server.advance(Duration::from_secs(60));
    /// assert_eq!(server.with(0, |app, _| app.count), 3);
    /// ```
    pub fn every(
        &mut self,
        interval: impl Into<Interval>,
        mut f: impl FnMut(&mut S, &mut Worker<S>) + 'static,
    ) -> TimerId {
        let id = self.service;
        self.w.lp.every(interval, move |worker, lp| {
            run(worker, lp, id, Activity::Timer, &mut f);
        })
    }

    /// Moves the next run of one of this worker's timers to `when`. False if the timer has ended.
    #[inline]
    pub fn reset(&mut self, timer: TimerId, when: impl Into<When>) -> bool {
        self.w.lp.reset(timer, when)
    }

    /// Cancels one of this worker's timers, even if it is due in this turn. False if the timer has ended.
    #[inline]
    pub fn cancel(&mut self, timer: TimerId) -> bool {
        self.w.lp.cancel(timer)
    }

    /// Runs `work` when the worker has nothing else to do, until `work` returns `Break` or panics, or
    /// `how` ends it.
    ///
    /// ```
    /// # use doctest::*;
    /// use std::ops::ControlFlow;
    ///
    /// # let server = server();
    /// server.with(0, |_, worker| {
    ///     worker.idle(Idle::forever(), |app, _| {
    ///         app.count += 1; // One short step of a long job.
    ///         if app.count < 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    ///     })
    /// });
    /// server.advance(Duration::from_secs(1));
    /// assert_eq!(server.with(0, |app, _| app.count), 10);
    /// ```
    pub fn idle(
        &mut self,
        how: Idle,
        mut work: impl FnMut(&mut S, &mut Worker<S>) -> ControlFlow<()> + 'static,
    ) -> IdleId {
        let id = self.service;
        self.w.lp.idle(how, move |worker, lp| {
            worker.context(lp).state.stats.idle_runs.add(1);
            run(worker, lp, id, Activity::Idle, &mut work).unwrap_or(ControlFlow::Break(()))
        })
    }

    /// Cancels work from [`idle`](Self::idle). False if that work has ended already.
    pub fn cancel_idle(&mut self, id: IdleId) -> bool {
        self.w.lp.cancel_idle(id)
    }
}

/// # Sources
///
/// Other things that a worker can wait for, with no further thread. A source belongs to the worker
/// that added it, so add one that the server needs only once where [`index`](Self::index) is 0.
impl<S: Service> Worker<'_, S> {
    /// Runs `f` in each turn in which `fd` is ready, such as an inotify instance, a pipe or a device.
    /// The worker owns `fd` from now on, and lends it to `f`. One read of a ready descriptor does
    /// not block, but for more than one, and for writing, make it non-blocking.
    ///
    /// The source ends, and `fd` is dropped, when `f` returns an error or panics, and after `f` has
    /// been called for a descriptor whose input has ended and that has nothing left to read. A socket
    /// that is half-closed stays watched for as long as its interest has [`WRITE`](Interest::WRITE).
    ///
    /// This fails for a regular file, which is always ready, and for a descriptor that is watched already.
    ///
    /// ```
    /// # use doctest::*;
    /// use std::io::{Read, Write};
    ///
    /// let (pipe, mut writer) = std::io::pipe()?;
    /// let (sender, received) = std::sync::mpsc::channel();
    /// # let server = Server::new(any_port()).start(|_| Ok(App::default()))?;
    /// server.workers()[0].post(move |_, worker| {
    ///     let on_ready = move |_: &mut App, _: &mut Worker<App>, pipe: &mut std::io::PipeReader, _| {
    ///         Ok(sender.send(pipe.read(&mut [0; 4096])?)?)
    ///     };
    ///     worker.watch(pipe, Interest::READ, on_ready).unwrap();
    /// })?;
    /// writer.write_all(b"hello")?;
    /// assert_eq!(received.recv()?, 5);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn watch<F: AsFd + 'static>(
        &mut self,
        fd: F,
        interest: Interest,
        f: impl FnMut(&mut S, &mut Worker<S>, &mut F, Ready) -> Result + 'static,
    ) -> Result<SourceId, Error> {
        sources::watch(
            &mut self.w,
            typed::descriptor(self.service, fd, f),
            interest,
        )
    }

    /// Changes what a descriptor from [`watch`](Self::watch) is watched for. False if the source has ended.
    pub fn set_interest(&mut self, id: SourceId, interest: Interest) -> bool {
        sources::set_interest(&mut self.w, id, interest)
    }

    /// Runs `f` after the process has got a [`signal`](crate::signal). Several that come before `f`
    /// runs count as one. From now on the signal no longer has its default action, even after the
    /// source is cancelled. While there is a source for SIGUSR1, that signal does not reopen the log.
    ///
    /// This fails for a signal that cannot be caught, and under [`Server::run`](crate::Server::run)
    /// for those that the server acts on: SIGTERM, SIGINT, SIGHUP and SIGUSR2.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| worker.watch_signal(signal::SIGWINCH, |app, _| app.count += 1))?;
    /// server.signal(signal::SIGWINCH);
    /// assert_eq!(server.with(0, |app, _| app.count), 1);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn watch_signal(
        &mut self,
        signal: i32,
        mut f: impl FnMut(&mut S, &mut Worker<S>) + 'static,
    ) -> Result<SourceId, Error> {
        let id = self.service;
        signal::watch(&mut self.w, signal, move |w| {
            driver::call(w, id, Activity::Source, &mut f);
        })
    }

    /// Runs `f` once `child` has ended, with its status. Take the pipes that you need out of `child`
    /// first. If the source is cancelled, the child is still waited for. A shutdown does not wait
    /// for the child: end it in [`on_drain_start`](Service::on_drain_start) if need be. This needs Linux 5.3.
    ///
    /// ```
    /// # use doctest::*;
    /// let (sender, ended) = std::sync::mpsc::channel();
    /// # let server = Server::new(any_port()).start(|_| Ok(App::default()))?;
    /// server.workers()[0].post(move |_, worker| {
    ///     let child = coreloop::unpinned(|| std::process::Command::new("true").spawn()).unwrap();
    ///     worker.watch_child(child, move |_, _, status| _ = sender.send(status)).unwrap();
    /// })?;
    /// assert!(ended.recv()??.success());
    /// # Result::<()>::Ok(())
    /// ```
    pub fn watch_child(
        &mut self,
        child: Child,
        f: impl FnOnce(&mut S, &mut Worker<S>, io::Result<ExitStatus>) + 'static,
    ) -> Result<SourceId, Error> {
        let source = typed::child_exit(self.service, child, f)?;
        sources::watch(&mut self.w, source, Interest::READ)
    }

    /// The time on the wall clock. Unlike `SystemTime::now`, this follows a test server's clock.
    pub fn wall_clock(&self) -> SystemTime {
        self.w.state.shared.env.wall_clock()
    }

    /// Runs `f` once, when the wall clock has reached `time`. Unlike [`after`](Self::after), this
    /// follows the clock when that is set, forward or back.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let tomorrow = server.with(0, |_, worker| worker.wall_clock()) + Duration::from_secs(86_400);
    /// server.with(0, |_, worker| worker.at(tomorrow, |app, _| app.count += 1))?;
    /// server.set_wall_clock(tomorrow);
    /// assert_eq!(server.with(0, |app, _| app.count), 1);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn at(
        &mut self,
        time: SystemTime,
        f: impl FnOnce(&mut S, &mut Worker<S>) + 'static,
    ) -> Result<SourceId, Error> {
        wall_clock::add(&mut self.w, time, typed::date(self.service, f))
    }

    /// Runs `f` at each time of a [`Schedule`](crate::Schedule). If the clock jumps over several of
    /// those times, `f` runs once. If `f` panics, it still runs at the next time. This needs the cargo
    /// feature `calendar`.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let nightly = "0 3 * * * Europe/Berlin".parse()?;
    /// server.with(0, |_, worker| worker.schedule(&nightly, |app, _| app.count += 1))?;
    /// server.advance(Duration::from_secs(7 * 86_400));
    /// assert_eq!(server.with(0, |app, _| app.count), 7);
    /// # Result::<()>::Ok(())
    /// ```
    #[cfg(feature = "calendar")]
    pub fn schedule(
        &mut self,
        schedule: &crate::worker::schedule::Schedule,
        f: impl FnMut(&mut S, &mut Worker<S>) + 'static,
    ) -> Result<SourceId, Error> {
        typed::add_schedule(&mut self.w, self.service, schedule, f)
    }

    /// Ends a source, also from its own callback. False if it has ended already.
    pub fn cancel_source(&mut self, id: SourceId) -> bool {
        sources::cancel(&mut self.w, id)
    }
}

/// # Other workers
///
/// Posts leave in batches, and arrive in the order in which this worker made them, in a later turn
/// even if the worker posts to itself. A post that is accepted is not lost while its target runs, and
/// a shutdown waits for the posts under way.
///
/// A connection is paused while the posts that its input has caused number 8,192, or stand for 8 MiB
/// of that input. Posts that those lead to on any worker count too. Other sources of posts, such as
/// timers, cannot be paused: when a worker is 1,048,576 posts behind, posts to it are refused.
///
/// These calls panic if `worker` is not below [`count`](Self::count).
impl<S: Service> Worker<'_, S> {
    /// Sends an event to the service's [`on_event`](Service::on_event) on a worker.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| worker.send(1, "hello".into()))?;
    /// server.with(1, |app, _| assert_eq!(app.received, ["hello"]));
    /// # Result::<()>::Ok(())
    /// ```
    #[inline]
    pub fn send(&mut self, worker: usize, event: S::Event) -> Result<(), Refused<S::Event>> {
        if self.is_handed_over() {
            return Err(Refused {
                value: event,
                why: Refusal::Stopped,
            });
        }
        with_small_id!(self.service, id => self.w.state.outboxes.offer(worker, event, move |worker, lp, event| {
            deliver_event::<S>(worker, lp, id(), event)
        }))
    }

    /// Sends an event to every worker, this one included. `make` is called once for each. If one worker
    /// has no room, none gets an event.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| worker.broadcast(|| "flush".into()))?;
    /// for index in 0..2 {
    ///     server.with(index, |app, _| assert_eq!(app.received, ["flush"]));
    /// }
    /// # Result::<()>::Ok(())
    /// ```
    pub fn broadcast(&mut self, mut make: impl FnMut() -> S::Event) -> Result<(), Refusal> {
        self.w.state.outboxes.all_have_room()?;
        (0..self.count())
            .try_for_each(|worker| self.send(worker, make()).map_err(|refused| refused.why))
    }

    /// Runs `f` on a worker, with that worker's service.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| worker.post(1, |app, _| app.count += 1))?;
    /// assert_eq!(server.with(1, |app, _| app.count), 1);
    /// # Result::<()>::Ok(())
    /// ```
    #[inline]
    pub fn post<F>(&mut self, worker: usize, f: F) -> Result<(), Refused<F>>
    where
        F: FnOnce(&mut S, &mut Worker<S>) + Send + 'static,
    {
        if self.is_handed_over() {
            return Err(Refused {
                value: f,
                why: Refusal::Stopped,
            });
        }
        with_small_id!(self.service, id => self.w.state.outboxes.offer(worker, f, move |worker, lp, f| {
            run(worker, lp, id(), Activity::Post, f);
        }))
    }
}

/// # Topics
///
/// Connections [subscribe](Conn::subscribe) to topics, which all workers and services share.
impl<S: Service> Worker<'_, S> {
    /// Sends `message` to each subscriber of `topic`, on any worker, and returns the number of
    /// subscribers. The message is stored once, and is written to them unchanged after the running
    /// callback has returned.
    ///
    /// Each subscriber gets a publisher's messages in order. If the faster half of the subscribers
    /// falls behind, the connection whose input has led to this call is paused. A timer cannot be
    /// paused, so its messages are refused while the server is at `limits.max_buffered`.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = serve(|conn, input| Ok(_ = conn.subscribe(input.take_all())?));
    /// # let subscriber = server.connect();
    /// # subscriber.send("news");
    /// let count = server.with(1, |_, worker| worker.publish("news", "it rains\n"))?;
    /// assert_eq!(count, 1);
    /// assert_eq!(subscriber.read_text(), "it rains\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn publish(
        &mut self,
        topic: impl AsRef<[u8]>,
        message: impl Into<Bytes>,
    ) -> Result<usize, TopicError> {
        topics::publish(&mut self.w, topic.as_ref(), message.into(), None)
    }

    /// How many subscribers `topic` has, on all workers.
    pub fn subscriber_count(&self, topic: impl AsRef<[u8]>) -> usize {
        self.w
            .state
            .shared
            .status
            .topics()
            .subscribers(topic.as_ref())
    }
}

/// # Results from elsewhere
///
/// These calls take a *continuation*, `then`, which gets the result. A continuation runs exactly once,
/// on this worker and in a later turn, so it need not be `Send`. A shutdown waits for it, and passes
/// it an error once `timeouts.drain` is over. Only a continuation that is set up later still never runs.
impl<S: Service> Worker<'_, S> {
    /// Makes a promise, to hand to another thread or worker. `then` gets its value.
    pub fn promise<T: Send + 'static>(
        &mut self,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<T, Dropped>) + 'static,
    ) -> Promise<T> {
        let id = self.service;
        Promise::new(&mut self.w, move |w, value| {
            driver::call(w, id, Activity::Continuation, |service, worker| {
                then(service, worker, value)
            });
        })
    }

    /// Runs `ask` on every worker, this one included, and passes their answers to `then`, by
    /// index. Each `ask` is a post, and keeps its order with this worker's other posts.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// let _clients = [server.connect(), server.connect(), server.connect()];
    /// server.with(0, |_, worker| {
    ///     worker.gather(
    ///         |_, worker| worker.connections().len() as u64,
    ///         |app, _, counts| app.count = counts.unwrap_or_default().iter().sum(),
    ///     )
    /// });
    /// assert_eq!(server.with(0, |app, _| app.count), 3);
    /// ```
    pub fn gather<T: Send + 'static>(
        &mut self,
        ask: impl FnOnce(&mut S, &mut Worker<S>) -> T + Clone + Send + 'static,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<Vec<T>, Dropped>) + 'static,
    ) {
        let gathering = Arc::new(Gathering::new(self.count(), self.promise(then)));
        for index in 0..self.count() {
            let (ask, gathering) = (ask.clone(), gathering.clone());
            // A post that is refused leaves its answer missing.
            let _ = self.post(index, move |service, worker| {
                gathering.answer(index, || ask(service, worker));
            });
        }
    }

    /// Runs `work` on an unpinned thread where it may block, and passes its result to `then`.
    ///
    /// The server has up to `limits.blocking_threads` such threads, and lets 65,536 jobs wait.
    /// Connections take turns, so that one with many jobs holds up no other.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| {
    ///     worker.spawn_blocking(
    ///         || std::fs::read("/proc/loadavg"),
    ///         |app, _, result| app.count += u64::from(matches!(result, Ok(Ok(_)))),
    ///     )
    /// });
    /// assert_eq!(server.with(0, |app, _| app.count), 1);
    /// ```
    pub fn spawn_blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<T, Dropped>) + 'static,
    ) {
        let promise = self.promise(then);
        jobs::spawn_blocking::<S, T>(&mut self.w, work, promise);
    }

    /// Like [`spawn_blocking`](Self::spawn_blocking), for a job whose only purpose is to send `reply`.
    /// The job is skipped if the reply is no longer [wanted](Reply::is_wanted) when its turn comes, so
    /// don't use this for work that must be done in any case. If the pool is full, `reply` is handed back.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let (request, reply) = (input.take_all().to_vec(), conn.defer());
    ///     let slow_work = move |reply: Reply| reply.send(request.to_ascii_uppercase());
    ///     if let Err(reply) = conn.worker().spawn_reply(reply, slow_work) {
    ///         reply.send("busy");
    ///     }
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("hello");
    /// assert_eq!(client.read_text(), "HELLO");
    /// ```
    pub fn spawn_reply(
        &mut self,
        reply: Reply,
        work: impl FnOnce(Reply) + Send + 'static,
    ) -> Result<(), Reply> {
        jobs::spawn_reply::<S>(&mut self.w, reply, work)
    }

    /// Like [`spawn_blocking`](Self::spawn_blocking), but `work` begins only when the earlier jobs of
    /// `queue` have ended, and gets the queue's value. The continuations run in that order too.
    /// A queue lets 65,536 jobs wait. [`SerialQueue`] has an example.
    pub fn spawn_serial<V: Send + 'static, T: Send + 'static>(
        &mut self,
        queue: &SerialQueue<V>,
        work: impl FnOnce(&mut V) -> T + Send + 'static,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<T, Dropped>) + 'static,
    ) {
        let promise = self.promise(then);
        jobs::spawn_serial::<S, V, T>(&mut self.w, queue, work, promise);
    }
}

/// # Tasks
///
/// A [task](crate::task) runs on this worker, between callbacks. If it panics, this service gets
/// [`on_panic`](Service::on_panic).
impl<S: Service> Worker<'_, S> {
    /// Like [`task::spawn`](crate::task::spawn). The task is first polled at the end of this turn.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let (request, reply) = (input.take_all().to_vec(), conn.defer());
    ///     conn.worker().spawn(async move {
    ///         task::sleep(Duration::from_secs(1)).await;
    ///         reply.send(request);
    ///     })?;
    ///     Ok(())
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("later");
    /// assert_eq!(client.read_text(), "");
    /// server.advance(Duration::from_secs(1));
    /// assert_eq!(client.read_text(), "later");
    /// ```
    pub fn spawn<F: Future + 'static>(
        &mut self,
        future: F,
    ) -> Result<JoinHandle<F::Output>, SpawnError> {
        let info = jobs::task_info(&self.w, self.service, TaskKind::Plain);
        tasks::spawn(&mut self.w, future, info)
    }

    /// Like [`spawn`](Self::spawn), for a task that a shutdown should not wait for, such as an endless loop.
    pub fn spawn_daemon<F: Future + 'static>(
        &mut self,
        future: F,
    ) -> Result<JoinHandle<F::Output>, SpawnError> {
        let info = jobs::task_info(&self.w, self.service, TaskKind::Daemon);
        tasks::spawn(&mut self.w, future, info)
    }

    /// Like [`spawn`](Self::spawn), and passes the task's result to `then`. Unless this call fails, `then`
    /// runs exactly once.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = server();
    /// server.with(0, |_, worker| {
    ///     worker.spawn_then(async { 6 * 7 }, |app, _, answer| app.count = answer.unwrap_or(0))
    /// })?;
    /// assert_eq!(server.with(0, |app, _| app.count), 42);
    /// # Result::<()>::Ok(())
    /// ```
    pub fn spawn_then<F: Future + 'static>(
        &mut self,
        future: F,
        then: impl FnOnce(&mut S, &mut Worker<S>, Result<F::Output, Dropped>) + 'static,
    ) -> Result<(), SpawnError> {
        jobs::spawn_then(&mut self.w, self.service, future, then)
    }

    /// Runs `future` on the worker's tokio runtime, and blocks until it is done. This is for connecting to
    /// a database in the function that builds the service, and for closing it in
    /// [`on_stop`](Service::on_stop). The calls of [`task`](crate::task) don't work in `future`. This
    /// needs the cargo feature `tokio`.
    ///
    /// This fails anywhere else, and unless the server runs [`with_tokio`](crate::Server::with_tokio).
    ///
    /// ```
    /// # use doctest::*;
    /// # let config = any_port();
    /// # let database = std::net::TcpListener::bind("127.0.0.1:0")?;
    /// # let address = database.local_addr()?;
    /// let server = Server::new(config).with_tokio().start(move |worker| {
    ///     let database = worker.block_on(tokio::net::TcpStream::connect(address))??;
    ///     assert_eq!(database.peer_addr()?, address);
    ///     Ok(App::default())
    /// })?;
    /// # Result::<()>::Ok(())
    /// ```
    #[cfg(feature = "tokio")]
    pub fn block_on<F: IntoFuture>(&mut self, future: F) -> Result<F::Output> {
        let why = "block_on works only in a factory or in on_stop, and only after Server::with_tokio; \
            in a callback, use Worker::spawn_then";
        Ok(crate::worker::tokio_host::block_on(&mut self.w, future.into_future()).ok_or(why)?)
    }
}

impl<S: Service> fmt::Debug for Worker<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Worker")
            .field("index", &self.index())
            .finish_non_exhaustive()
    }
}
