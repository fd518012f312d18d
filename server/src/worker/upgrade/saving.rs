//! The steps of a worker in the old process: settling, saving, and then committing or rolling back.

use super::outlet::{ItemWriter, Outlet, Passed};
use crate::conn::saving::{self, SharedOutput};
use crate::conn::tls_split::{self, TlsEnd};
use crate::conn::{Connection, Flags, Pause, ServiceId};
use crate::error::{Result, WithSources};
use crate::net::socket::Socket;
use crate::saved::{ids, records, wire};
use crate::worker::state::{Transfer, WorkerContext, WorkerDriver, WorkerLoop, WorkerState};
use crate::worker::subscriptions::WhenBehind;
use crate::worker::{callback, fan_out, review, topics, udp, watch};
use coreloop_loop::Handler;
use rustc_hash::FxHashMap;
use std::fs::File;
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;

/// The most chunks of posts that one step delivers.
const CHUNKS_AT_ONCE: usize = 64;
/// Connections are sent once their input and output have this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// What the two processes have agreed on.
pub(crate) struct Agreement {
    /// The services that go to the new process, by the numbers that records give them.
    pub(crate) services: Vec<Agreed>,
    /// For each listener, whether the new process has one of its name.
    pub(crate) listeners: Vec<bool>,
}

pub(crate) struct Agreed {
    pub(crate) id: ServiceId,
    pub(crate) connections: bool,
    pub(crate) state: bool,
}

impl Agreement {
    fn number(&self, service: ServiceId) -> Option<usize> {
        self.services.iter().position(|agreed| agreed.id == service)
    }

    /// The number of a service whose connections are kept.
    fn keeps(&self, service: ServiceId) -> Option<usize> {
        self.number(service)
            .filter(|&number| self.services[number].connections)
    }
}

/// Stops accepting and reading from clients, and finishes the turn in which the worker has parked.
pub(crate) fn pause(driver: &mut WorkerDriver, lp: &mut WorkerLoop) {
    let w = &mut driver.context(lp);
    w.state.acceptor.suspend(w.lp);
    w.state.datagrams.set_reads_listeners(false);
    pause_clients(w);
    driver.on_turn_end(lp);
}

fn pause_clients(w: &mut WorkerContext) {
    for index in 0..w.table.slots() {
        if let Some(conn) = w.table.get_mut(index)
            && !conn.is_outbound()
            && !awaits_first_request(conn, w.state)
        {
            conn.pause(Pause::UPGRADE);
        }
    }
}

/// A new client of a service that drains is still served. Its request may well hand it to a service
/// that keeps its connections, as HTTP does for a WebSocket.
fn awaits_first_request(conn: &Connection, state: &WorkerState) -> bool {
    !(conn.has(Flags::HAS_RECEIVED) || state.services.driver(conn.service()).upgrade().are_any())
}

fn resume_clients(w: &mut WorkerContext) {
    for index in 0..w.table.slots() {
        if w.table
            .get(index)
            .is_some_and(|conn| conn.is_paused(Pause::UPGRADE))
        {
            w.table.mark_dirty(index).0.resume(Pause::UPGRADE);
        }
    }
}

/// Delivers the posts that are waiting, and runs no timer. False if there were none.
pub(crate) fn deliver_posts(driver: &mut WorkerDriver, lp: &mut WorkerLoop) -> bool {
    let chunks = (0..CHUNKS_AT_ONCE)
        .take_while(|_| lp.deliver_posts(driver))
        .count();
    if chunks > 0 {
        pause_clients(&mut driver.context(lp)); // A post may have brought a client.
        driver.on_turn_end(lp);
    }
    chunks > 0
}

/// Whether nothing is under way that an upgrade would cut short.
pub(crate) fn is_quiet(w: &WorkerContext, agreement: &Agreement) -> bool {
    let is_busy = |conn: &Connection| {
        conn.pending() > 0
            || conn.is_paused(Pause::HANDOVER)
            || awaits_first_request(conn, w.state) && saving::is_new_client(conn, w.lp.now())
            || agreement.number(conn.service()).is_some() && saving::is_unsettled(conn, w.lp.now())
    };
    !has_continuations(w.state) && !w.table.iter().any(is_busy)
}

/// Whether a closure waits for a promise or a task.
fn has_continuations(state: &WorkerState) -> bool {
    !state.continuations.is_empty() || Rc::strong_count(&state.continued_tasks) > 1
}

/// Has the services save their state, and let go of their files.
pub(crate) fn save_state(w: &mut WorkerContext, agreement: &Agreement, outlet: &Outlet) -> Result {
    w.state.upgrade.handed_over = agreement.services.iter().map(|agreed| agreed.id).collect();
    // In reverse, as at a stop, since a service may need those that were added before it.
    for id in w.state.services.ids().rev() {
        let hooks = w.driver(id).upgrade().state;
        let Some((number, hooks)) = agreement.number(id).zip(hooks) else {
            continue;
        };
        let outlet = agreement.services[number].state.then_some(outlet);
        let mut items = ItemWriter::new(outlet, w.state.index, number);
        let mut sockets = mem::take(&mut w.state.upgrade.udp_sockets);
        w.state.upgrade.must_resume.push(id);
        let saved = ids::collect_udp_sockets(&mut sockets, || (hooks.save)(w, id, &mut items));
        w.state.upgrade.udp_sockets = sockets;
        callback::end(w);
        saved.and_then(|()| items.finish()).map_err(|error| {
            let error = WithSources(&*error);
            format!(
                "{} cannot save its state: {error}",
                w.driver(id).service_type().1
            )
        })?;
    }
    Ok(())
}

/// Sends the connections, and returns how many of them are kept, and how many will drain.
pub(crate) fn save_connections(
    w: &mut WorkerContext,
    agreement: &Agreement,
    outlet: &Outlet,
) -> Result<(u64, u64)> {
    fan_out::deliver(w);
    let mut batch = Batch {
        outlet,
        worker: w.state.index as u32,
        records: Vec::new(),
        bytes: 0,
        shared: FxHashMap::default(),
        shared_count: 0,
        files: FxHashMap::default(),
    };
    let mut sockets = mem::take(&mut w.state.upgrade.udp_sockets);
    ids::collect_udp_sockets(&mut sockets, || {
        for index in 0..w.table.slots() {
            let conn = w
                .table
                .get(index)
                .filter(|conn| saving::is_unfinished(conn));
            if let Some(number) = conn.and_then(|conn| agreement.keeps(conn.service())) {
                save_connection(w, index, number, agreement, &mut batch)?;
            }
        }
        batch.send(w)
    })?;
    let mut worker = records::Worker {
        index: batch.worker,
        generations: w.table.generations(),
        udp_sockets: Vec::new(),
    };
    for key in sockets {
        if let Some((socket, owner)) = w.state.datagrams.outbound(key)
            && let Some(service) = agreement.number(owner)
        {
            worker.udp_sockets.push(records::UdpSocket {
                key,
                service: service as u16,
                descriptor: outlet.pass(&[Passed::Fd(socket.as_fd())])?,
            });
        }
    }
    outlet.send(&worker)?;
    let kept = w.state.upgrade.kept.len();
    let all = w
        .table
        .iter()
        .filter(|conn| saving::is_unfinished(conn))
        .count();
    Ok((kept as u64, (all - kept) as u64))
}

fn save_connection(
    w: &mut WorkerContext,
    index: usize,
    service: usize,
    agreement: &Agreement,
    batch: &mut Batch,
) -> Result {
    let (id, owner) = (w.table[index].id(), w.table[index].service());
    let driver = w.driver(owner);
    let hooks = driver
        .upgrade()
        .sessions
        .expect("the service keeps its connections");
    let session = (hooks.save)(w, owner, index).map_err(|error| {
        format!(
            "cannot save a session of {}: {error}",
            driver.service_type().1
        )
    })?;
    let mut saved = records::Connection {
        id: id.into(),
        service: service as u16,
        session: session.map(Into::into),
        ..Default::default()
    };
    let conn = &w.table[index];
    // The work behind such a pause may be done here, and must not be asked for again there.
    let may_await_promise = conn.is_paused(Pause::SERVICE) && has_continuations(w.state);
    let has_listener = conn.is_outbound() || agreement.listeners[usize::from(conn.listener())];
    let has_session = saved.session.is_some() || conn.is_opening();
    if may_await_promise || !(has_listener && has_session && saving::can_be_kept(conn)) {
        batch
            .records
            .extend(saved.session.is_some().then_some((saved, None)));
        return Ok(());
    }
    saving::save(conn, &mut saved, batch, w.lp.now())?;
    saved.paused &= !w.state.conn_timers.any(w.lp, index);
    saved.dropped_messages = w.state.subscriptions.dropped(index);
    for (topic, when_behind) in w.state.subscriptions.of_connection(index) {
        saved.subscriptions.push(records::Subscription {
            topic: topic.to_vec().into(),
            may_drop: when_behind == WhenBehind::Drop,
        });
    }
    if let Socket::Relayed(socket) = conn.transport().socket() {
        saved.relayed = Some(Box::new(records::Relayed {
            details: conn.relayed().cloned().unwrap_or_default(),
            ..socket.save(|channel| batch.outlet.pass(&[Passed::Fd(channel)]))?
        }));
    } else if tls_split::has_tls_session(conn) {
        let (_, channel) = match &mut w.state.upgrade.relay {
            Some(relay) => relay,
            none => none.insert(new_relay(batch.outlet)?),
        };
        saved.relayed = Some(tls_split::describe(conn, *channel).into());
    }
    w.state.upgrade.kept.push(index);
    batch.bytes += saved.input.len() + conn.holding().bytes;
    let socket = saved.relayed.is_none().then_some(index);
    batch.records.push((saved, socket));
    match batch.records.len() >= wire::MAX_DESCRIPTORS || batch.bytes >= BATCH_BYTES {
        true => batch.send(w),
        false => Ok(()),
    }
}

/// Returns this process's end of a new channel, and the number of the other end's descriptor.
fn new_relay(outlet: &Outlet) -> Result<(OwnedFd, u32)> {
    let (ours, theirs) = UnixStream::pair()?;
    let descriptor = outlet.pass(&[Passed::Fd(theirs.as_fd())])?;
    outlet.send(&records::Relay {
        descriptor,
        ..Default::default()
    })?;
    Ok((ours.into(), descriptor))
}

/// The connections that have yet to be sent, and the shared output that has been.
struct Batch<'a> {
    outlet: &'a Outlet,
    worker: u32,
    /// Each with the slot of the socket that it needs.
    records: Vec<(records::Connection, Option<usize>)>,
    bytes: usize,
    /// The number and length of a record, by the address at which its bytes end. Connections have
    /// sent different parts of a message, but all have its end.
    shared: FxHashMap<usize, (u32, usize)>,
    shared_count: u32,
    files: FxHashMap<*const File, u32>,
}

impl Batch<'_> {
    fn send(&mut self, w: &WorkerContext) -> Result {
        let slots = self.records.iter().filter_map(|&(_, slot)| slot);
        let sockets =
            Vec::from_iter(slots.map(|slot| Passed::Socket(w.table[slot].transport().socket())));
        let mut numbers = self.outlet.pass(&sockets)?..;
        let number = |(mut saved, slot): (records::Connection, Option<usize>)| {
            saved.descriptor = slot.and_then(|_| numbers.next());
            saved
        };
        self.bytes = 0;
        self.outlet.send(&records::Connections {
            worker: self.worker,
            connections: self.records.drain(..).map(number).collect(),
        })
    }
}

impl SharedOutput for Batch<'_> {
    fn bytes(&mut self, bytes: &[u8]) -> Result<u32> {
        let end = bytes.as_ptr_range().end.addr();
        if self
            .shared
            .get(&end)
            .is_none_or(|&(_, len)| len < bytes.len())
        {
            let worker = self.worker;
            self.outlet.send(&records::Shared { worker, bytes })?;
            self.shared.insert(end, (self.shared_count, bytes.len()));
            self.shared_count += 1;
        }
        Ok(self.shared[&end].0)
    }

    fn file(&mut self, file: &Arc<File>) -> Result<u32> {
        let key = Arc::as_ptr(file);
        if !self.files.contains_key(&key) {
            self.files
                .insert(key, self.outlet.pass(&[Passed::Fd(file.as_fd())])?);
        }
        Ok(self.files[&key])
    }
}

/// The last record, which is the same on all workers.
pub(crate) fn describe_listeners(w: &WorkerContext) -> records::End {
    let listeners = w
        .state
        .shared
        .config
        .listen
        .iter()
        .zip(&*w.table.cx().listeners);
    let describe = listeners.map(|(listen, in_force)| records::Listener {
        name: listen.name.clone(),
        address: listen.address.clone(),
        tickets: in_force.tls.as_ref().and_then(|tls| tls.save_tickets()),
    });
    records::End {
        listeners: describe.collect(),
        udp_addresses: w.state.datagrams.addresses(),
    }
}

/// Takes the services up again, once the new process has gone.
pub(crate) fn roll_back(w: &mut WorkerContext) {
    let upgrade = mem::take(&mut w.state.upgrade);
    for &id in upgrade.must_resume.iter().rev() {
        let driver = w.driver(id);
        if let Some(Err(error)) = driver.upgrade().state.map(|hooks| (hooks.resume)(w, id)) {
            let name = driver.service_type().1;
            let error = WithSources(&*error);
            let error = format!("{name} cannot resume after a failed upgrade: {error}");
            w.state.failure.get_or_insert(error.into());
            // Without its files, the service must not serve another request.
            w.state.services.remove(id);
            w.lp.stop();
        }
        callback::end(w);
    }
    resume_clients(w);
    if !w.table.cx().is_draining {
        w.state.datagrams.set_reads_listeners(true);
        w.state.acceptor.end_suspension(w.lp);
    }
    w.lp.stay_awake();
}

/// Lets go of the connections that the new process has. Returns this process's end of the relay's
/// channel, with the TLS sessions for it, if there are any.
pub(crate) fn commit(w: &mut WorkerContext) -> Option<(OwnedFd, Vec<TlsEnd>)> {
    let mut ends = Vec::new();
    for index in mem::take(&mut w.state.upgrade.kept) {
        topics::unsubscribe_all(w, index);
        w.state.conn_timers.cancel_all(w.lp, index);
        let mut conn = None;
        review::release(w, index, |released| conn = Some(released));
        let conn = conn.expect("the closure has run");
        watch::unwatch(w, &conn);
        if tls_split::has_tls_session(&conn) {
            ends.push(TlsEnd::of(conn));
        }
    }
    w.table.forget_vacant();
    w.state
        .upgrade
        .relay
        .take()
        .map(|(channel, _)| (channel, ends))
}

/// Drops the services that the new process has, and lets the rest drain.
pub(crate) fn drop_services(w: &mut WorkerContext) {
    let services = w.state.upgrade.handed_over.clone();
    for index in 0..w.table.slots() {
        let Some(conn) = w.table.get(index) else {
            continue;
        };
        let is_promised = matches!(w.state.transfers.get(&conn.id()),
            Some(Transfer::Handover { to, .. }) if services.contains(to));
        if is_promised || services.contains(&conn.service()) {
            w.state.transfers.remove(&conn.id());
            let (conn, cx) = w.table.mark_dirty(index);
            saving::leave_behind(conn, cx);
        }
    }
    for &id in services.iter().rev() {
        for peer in w.state.datagrams.outbound_peers(id) {
            udp::close(w, &peer);
        }
        let (service, none) = (w.state.services.remove(id), w.driver(id).new_sessions());
        let sessions = w.state.services.replace_sessions(id, none);
        // The new process is serving, whatever a destructor does.
        let _ = crate::observe::panics::catch(|| drop((sessions, service)));
    }
    resume_clients(w);
    w.lp.stay_awake();
}
