//! The handler of a worker's loop: where events enter, and how a turn ends.

use super::context::Core;
use super::datagrams::FIRST_TOKEN;
use super::reading::ReadBuffer;
use super::{ServerShared, Service, Worker};
use crate::conn::{CloseReason, ConnId, ConnLimits, Pause, Table};
use crate::error::Result;
use crate::listen::{Accepted, Acceptor, Accepts, Listener};
use crate::net::socket::{Channel, Readiness};
use crate::net::udp::UdpSocket;
use crate::observe::log::{self, Throttle};
use crate::observe::metrics::Activity;
use coreloop_loop::{Handler, Loop, Ready};
use std::mem;
use std::sync::Arc;
use std::time::Duration;
use tracing::{debug, warn};

/// What the server's own threads tell a worker.
pub(crate) enum Mail {
    Adopt(Accepted),
    /// All workers have started. With `reuseport`, accept from these.
    Serve(Vec<Listener>, Vec<UdpSocket>),
    Room,
    Shed,
    Drain,
    DrainOutbound,
    /// Post no more to other workers, as they are about to stop.
    StopPosting,
}

pub(crate) struct Host<S: Service> {
    pub(super) service: S,
    pub(super) core: Core<S>,
    pub(super) table: Table,
    /// Out while a connection is being read.
    pub(super) read_buffer: Option<Box<ReadBuffer>>,
    acceptor: Acceptor,
    /// Empty between turns; kept for its capacity.
    attending: Vec<usize>,
    /// How long the last turn took.
    pub(super) last_turn: Duration,
    /// What the ledger says that its connections hold.
    pub(super) published_held: usize,
    pub(super) will_trim: bool,
    close_warnings: Throttle,
}

impl<S: Service> Host<S> {
    pub(crate) fn new(
        lp: &mut Loop<Self>,
        index: usize,
        crew: Arc<ServerShared<S>>,
        udp: Vec<UdpSocket>,
        make: impl FnOnce(&mut Worker<S>) -> Result<S>,
    ) -> Result<Self> {
        let home = Arc::new(lp.handle().unlimited());
        let mut table = Table::new(
            index,
            ConnLimits::new(&crew.config),
            crew.entrances.clone(),
            home.clone(),
            crew.world.network.clone(),
        );
        let acceptor = Acceptor::new(Vec::new(), crew.seats.clone());
        let mut core = Core::new(index, crew, udp, home);
        let service = make(&mut Worker {
            lp,
            core: &mut core,
            table: &mut table,
        })?;
        lp.stay_awake(); // The factory may have posted or logged.

        Ok(Self {
            service,
            core,
            table,
            read_buffer: Some(ReadBuffer::new()),
            acceptor,
            attending: Vec::new(),
            last_turn: Duration::ZERO,
            published_held: 0,
            will_trim: false,
            close_warnings: Throttle::new(10),
        })
    }

    /// False if that failed, which ends the connection.
    pub(super) fn watch(&mut self, lp: &mut Loop<Self>, index: usize) -> bool {
        let (conn, common) = self.table.edit(index);
        let (id, interest) = (conn.id, conn.transport.interest());
        let watching = match &conn.transport.channel {
            Channel::Socket(socket) => lp.watch(socket, id.token(), interest),
            Channel::MemorySocket(cable) => {
                let home = lp.handle().unlimited();
                cable.set_waker(Box::new(move |ready| {
                    _ = home.post(move |host, lp| host.on_channel(lp, id, ready))
                }));
                Ok(())
            }
            Channel::Absent => Ok(()),
        };
        let failure =
            |error| CloseReason::Failed(format!("cannot watch the socket: {error}").into());
        watching
            .map_err(|error| conn.kill(failure(error), common))
            .is_ok()
    }

    #[inline(always)]
    fn on_channel(&mut self, lp: &mut Loop<Self>, id: ConnId, ready: Readiness) {
        if let Some(conn) = self.table.find(id) {
            conn.transport.note(ready);
            self.read(lp, id.index());
        }
    }

    /// Brings one connection up to date with all that the turn did to it.
    #[inline(always)]
    fn attend(&mut self, lp: &mut Loop<Self>, index: usize) {
        let (conn, common) = self.table.edit(index);
        if conn.has_input() {
            self.read_on(lp, index);
        } else {
            conn.flush(&[], common, lp.now());
            if conn.settle_if_routine(common) {
                return;
            }
        }
        self.review(lp, index);
    }

    #[inline(never)]
    pub(super) fn read_on(&mut self, lp: &mut Loop<Self>, index: usize) {
        self.read(lp, index);
        let (conn, common) = self.table.edit(index);
        conn.flush(&[], common, lp.now());
    }

    /// All that a plain request and reply doesn't need.
    #[inline(never)]
    fn review(&mut self, lp: &mut Loop<Self>, index: usize) {
        if self.table[index].is_opening() {
            self.proceed(lp, index);
        }
        if self.table.edit(index).0.review_interest() {
            self.watch(lp, index);
        }
        let (conn, common) = self.table.edit(index);
        let relieved = conn.review_backlog(common);
        if relieved || conn.backlog() == 0 {
            self.table.release_sources(index);
        }
        if relieved {
            self.call_conn(lp, index, Activity::Writable, S::on_writable);
        }
        if self.table[index].is_paused(Pause::Moving) && self.depart(lp, index) {
            return;
        }
        if self.advance(lp, index) {
            self.watch_deadline(lp, index);
            self.table.attended(index);
        }
    }

    /// Moves a connection toward its end, if it has one coming. False once its slot is free.
    #[inline]
    pub(super) fn advance(&mut self, lp: &mut Loop<Self>, index: usize) -> bool {
        let (conn, common) = self.table.edit(index);
        let fate = conn.advance(common, lp.now());
        if let Some(why) = fate.closed {
            self.report_close(lp, index, why);
        }
        if fate.release {
            self.free_spare(index);
            let conn = self.table.remove(index);
            if conn.is_paused(Pause::Moving) {
                self.core.departures.remove(&conn.id);
            }
            if let Some(ip) = conn.peer.ip().filter(|_| conn.counted) {
                self.core.crew.census.release(ip);
            }
            drop(conn); // Its descriptor is free before its seat is.
            self.publish_connections();
            self.core.crew.seats.vacate(self.core.index);
        }
        !fate.release
    }

    pub(super) fn free_spare(&mut self, index: usize) {
        if mem::take(&mut self.table.edit(index).0.has_spare) {
            self.core.crew.seats.free_spare();
        }
    }

    pub(super) fn publish_connections(&self) {
        self.core.vitals.inbound.set(self.table.inbound() as u64);
        self.core.vitals.outbound.set(self.table.outbound() as u64);
    }

    #[inline]
    fn publish_vitals(&self, lp: &Loop<Self>) {
        let (vitals, common) = (&self.core.vitals, &self.table.common);
        vitals.received.set(common.received);
        vitals.sent.set(common.sent);
        vitals.buffered.set(common.held as u64);
        vitals.timers.set(lp.timers() as u64);
        vitals.dropped_lines.set(log::dropped_on_this_thread());
        vitals.end_turn(self.last_turn);
    }

    fn report_close(&mut self, lp: &mut Loop<Self>, index: usize, why: CloseReason) {
        self.core.vitals.count_close(&why);
        self.table.release_sources(index);
        let (conn, id) = (&self.table[index], self.table[index].id);
        match why
            .deserves_warning()
            .then(|| self.close_warnings.admit(lp.now()))
            .flatten()
        {
            Some(suppressed) => {
                warn!(conn = %id, peer = %conn.peer_address(), reason = %why, suppressed, "closed")
            }
            None => debug!(conn = %id, peer = %conn.peer_address(), reason = %why, "closed"),
        }
        self.core.conn_timers.cancel_all(lp, index);
        if let Some(session) = self.core.sessions[index].take() {
            self.call(lp, Activity::Close, |service, worker| {
                service.on_close(worker, id, session, why)
            });
        }
    }
}

impl<S: Service> Handler for Host<S> {
    type Event = Mail;

    #[inline]
    fn on_ready(&mut self, lp: &mut Loop<Self>, token: u64, ready: Ready) {
        let Some(id) = ConnId::from_token(token) else {
            return match token {
                ..FIRST_TOKEN => self.accept_from(lp, token, self.last_turn),
                _ => self.on_datagrams(lp, token),
            };
        };
        self.on_channel(lp, id, ready.into());
    }

    fn on_event(&mut self, lp: &mut Loop<Self>, mail: Mail) {
        match mail {
            Mail::Adopt(accepted) => self.adopt(lp, accepted),
            Mail::Serve(listeners, udp) => {
                self.core.datagrams.start_reading(lp, udp);
                self.acceptor = Acceptor::new(listeners, self.core.crew.seats.clone());
                self.resume_accepting(lp);
            }
            Mail::Room => self.resume_accepting(lp),
            Mail::Shed => self.shed(),
            Mail::Drain => self.drain(lp),
            Mail::StopPosting => self.hush(),
            Mail::DrainOutbound => self.drain_outbound(lp),
        }
    }

    fn on_turn_end(&mut self, lp: &mut Loop<Self>) {
        let mut attending = mem::take(&mut self.attending);
        self.table.swap_listed(&mut attending);
        for &index in &attending {
            self.core
                .begin(Activity::Output, Some(self.table[index].id));
            self.attend(lp, index);
        }
        self.core.datagrams.flush(lp);
        self.time_turn(lp, &attending);
        attending.clear();
        self.attending = attending;
        self.publish_vitals(lp);
        self.rebalance(lp);
        self.publish_memory();
        self.trim_pool_later(lp);
        if self.table.common.draining {
            self.publish_drain();
        }
        self.core
            .outboxes
            .flush(&self.core.crew, self.table.common.draining);
        log::flush_when_idle(lp);
        if self.table.has_listed() {
            lp.stay_awake();
        }
    }
}

impl<S: Service> Accepts for Host<S> {
    fn acceptor(&mut self) -> &mut Acceptor {
        &mut self.acceptor
    }

    fn on_accept(&mut self, lp: &mut Loop<Self>, accepted: Accepted) {
        self.core.crew.seats.assign(self.core.index);
        self.adopt(lp, accepted);
    }
}
