//! The steps of a worker in the new process. Only the last has any effect outside of that process.
//!
//! A worker takes over from each old worker whose index leaves its own as the remainder. So what
//! shared a worker before still does.

use super::arrivals::{Descriptors, OldWorker};
use crate::conn::saving::{self, Resolved};
use crate::conn::{ConnId, Flags, ListenerIndex, ServiceId};
use crate::error::{Result, WithSources};
use crate::net::relay::{RelayChannel, RelayedSocket};
use crate::net::socket::Socket;
use crate::saved::ids::Translation;
use crate::saved::{items, records};
use crate::shared::messages::Report;
use crate::worker::state::WorkerContext;
use crate::worker::subscriptions::WhenBehind;
use crate::worker::token::Token;
use crate::worker::{callback, per_ip, topics, watch};
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::mem;
use std::sync::Arc;

/// What the numbers in the old process's records stand for in this one.
pub(crate) struct Directory {
    pub(crate) services: Vec<ServiceId>,
    pub(crate) listeners: Vec<Option<ListenerIndex>>,
    pub(crate) descriptors: Descriptors,
    /// By the numbers of their descriptors.
    pub(crate) channels: FxHashMap<u32, Arc<RelayChannel>>,
}

impl Directory {
    fn service(&self, number: u16) -> Result<ServiceId> {
        let service = self.services.get(usize::from(number)).copied();
        service.ok_or_else(|| format!("a record names the unknown service {number}").into())
    }
}

/// The old and the new value of each id that a worker has given out.
#[derive(Default)]
pub(crate) struct NewIds {
    pub(crate) connections: Vec<(u64, u64)>,
    pub(crate) udp_sockets: Vec<(u32, u32)>,
}

/// Finds a slot for each connection, which is its old one if possible, and takes the UDP sockets.
pub(crate) fn assign_ids(
    w: &mut WorkerContext,
    old: &[OldWorker],
    directory: &Directory,
) -> Result<NewIds> {
    let kept = old
        .iter()
        .flat_map(|old| &old.connections)
        .filter(|saved| saved.is_kept());
    let wanted = Vec::from_iter(kept.map(|saved| saved.id));
    let generations = old.first().map_or(&[][..], |own| &own.record.generations);
    let assigned = w
        .table
        .reserve(generations, &wanted)
        .into_iter()
        .map(u64::from);
    let mut ids = NewIds {
        connections: wanted.into_iter().zip(assigned).collect(),
        udp_sockets: Vec::new(),
    };
    for saved in old.iter().flat_map(|old| &old.record.udp_sockets) {
        let socket = directory.descriptors.take_fd(saved.descriptor)?;
        let peer = w
            .state
            .datagrams
            .add_outbound(socket.into(), directory.service(saved.service)?)?;
        w.state.shared.limiter.add_outbound(w.state.index);
        ids.udp_sockets.push((saved.key, peer.socket));
    }
    Ok(ids)
}

/// Lets clients resume the TLS sessions that they had with the old process.
pub(crate) fn restore_tickets(w: &WorkerContext, tickets: &[(ListenerIndex, records::Tickets)]) {
    for (listener, saved) in tickets {
        if let Some(tls) = &w.table.cx().listener(*listener).tls {
            tls.restore_tickets(saved);
        }
    }
}

/// A run of one service's items, for the worker with this index.
pub(crate) struct Delivery {
    pub(crate) worker: usize,
    service: ServiceId,
    items: Vec<u8>,
}

/// Restores the items that belong to this worker, and returns those of the others.
pub(crate) fn restore_items(
    w: &mut WorkerContext,
    old: &mut [OldWorker],
    directory: &Directory,
) -> Result<Vec<Delivery>> {
    let (mut deliveries, mut open) = (Vec::<Delivery>::new(), FxHashMap::<_, usize>::default());
    for body in old.iter_mut().flat_map(|old| mem::take(&mut old.items)) {
        let records::Items {
            service, mut items, ..
        } = records::decode(&body)?;
        let service = directory.service(service)?;
        while !items.is_empty() {
            let item = items::take(&mut items)?;
            let Some(worker) = restore_item(w, service, item, true)? else {
                continue;
            };
            let has_room = |&place: &usize| deliveries[place].items.len() < items::FULL;
            let place = open.get(&(worker, service)).copied().filter(has_room);
            let place = place.unwrap_or_else(|| {
                let items = Vec::new();
                deliveries.push(Delivery {
                    worker,
                    service,
                    items,
                });
                open.insert((worker, service), deliveries.len() - 1);
                deliveries.len() - 1
            });
            items::push_encoded(&mut deliveries[place].items, item);
        }
    }
    Ok(deliveries)
}

/// Restores the items that other workers have found to be this one's.
pub(crate) fn restore_deliveries(w: &mut WorkerContext, deliveries: Vec<Delivery>) -> Result {
    for delivery in deliveries {
        let mut items = &delivery.items[..];
        while !items.is_empty() {
            restore_item(w, delivery.service, items::take(&mut items)?, false)?;
        }
    }
    Ok(())
}

/// Returns the item's worker instead, if the item `may_go_on` and that is another one.
fn restore_item(
    w: &mut WorkerContext,
    service: ServiceId,
    item: &[u8],
    may_go_on: bool,
) -> Result<Option<usize>> {
    let driver = w.driver(service);
    let hooks = driver
        .upgrade()
        .state
        .ok_or("items have come for a service without state")?;
    let restored = (hooks.restore)(w, service, item, may_go_on);
    callback::end(w);
    restored.map_err(|error| {
        let error = WithSources(&*error);
        format!(
            "{} cannot restore its state: {error}",
            driver.service_type().1
        )
        .into()
    })
}

/// Puts the connections in their slots. No callback may run between this and [`begin`].
pub(crate) fn restore_connections(
    w: &mut WorkerContext,
    old: Vec<OldWorker>,
    directory: &Directory,
    ids: &Translation,
) -> Result {
    for old in old {
        for mut saved in old.connections {
            let (service, id) = (
                directory.service(saved.service)?,
                ConnId::translate(saved.id, Some(ids)),
            );
            let driver = w.driver(service);
            let hooks = driver
                .upgrade()
                .sessions
                .ok_or("connections have come for a service that keeps none")?;
            let unreadable = |error| {
                format!(
                    "cannot read a session of {}: {error}",
                    driver.service_type().1
                )
            };
            if saved.is_kept() {
                restore_connection(w, &mut saved, (id, service), &old.shared, directory, ids)?;
                if let Some(session) = &saved.session {
                    (hooks.restore)(w, service, id.index(), session).map_err(unreadable)?;
                }
            } else if let Some(session) = &saved.session {
                let report = (hooks.left_behind)(service, id, session).map_err(unreadable)?;
                w.state.upgrade.left_behind.push(report);
            }
        }
    }
    Ok(())
}

fn restore_connection(
    w: &mut WorkerContext,
    saved: &mut records::Connection,
    (id, service): (ConnId, ServiceId),
    shared: &[Bytes],
    directory: &Directory,
    ids: &Translation,
) -> Result {
    let listener = saved.listener.map(|old| {
        let new = directory.listeners.get(usize::from(old)).copied().flatten();
        new.ok_or("a connection has come for an unknown listener")
    });
    let socket = match &mut saved.relayed {
        Some(relayed) => {
            let channel = directory
                .channels
                .get(&relayed.channel)
                .ok_or("a relay has not come")?;
            Socket::Relayed(RelayedSocket::new(
                channel,
                relayed.number,
                mem::take(&mut relayed.stream),
            ))
        }
        None => directory
            .descriptors
            .take_socket(saved.descriptor.unwrap_or(u32::MAX))?,
    };
    let found = Resolved {
        socket,
        listener: listener.transpose()?,
        service,
        sink: saved.sink.map(|sink| ConnId::translate(sink, Some(ids))),
        shared,
        file: &|number| directory.descriptors.file(number),
    };
    let mut conn = saving::restore(saved, found, w.table.cx_mut(), w.lp.now())?;
    if let Some(socket) = conn.transport().socket().kernel() {
        w.lp.watch(socket, Token::Conn(id).into(), conn.transport().interest())?;
    }
    let (shared, reserves_fd) = (&w.state.shared, conn.has(Flags::RESERVES_FD));
    per_ip::recount(&mut conn, w.table.cx(), &shared.per_ip);
    shared
        .limiter
        .add_inherited(w.state.index, conn.listener(), reserves_fd);
    w.table.insert_as(id, conn);
    for subscription in &saved.subscriptions {
        let when_behind = match subscription.may_drop {
            true => WhenBehind::Drop,
            false => WhenBehind::Close,
        };
        topics::resubscribe(w, id.index(), &subscription.topic, when_behind);
    }
    if saved.dropped_messages > 0 {
        w.state
            .subscriptions
            .count_dropped(id.index(), saved.dropped_messages);
        w.table
            .mark_dirty(id.index())
            .0
            .set(Flags::SUBSCRIBED, true);
    }
    w.state
        .upgrade
        .arrivals
        .push((id.index(), saved.ending.take()));
    Ok(())
}

/// Begins to serve, now that the old process has committed.
pub(crate) fn begin(w: &mut WorkerContext) {
    w.state.shared.status.report(Report::Started);
    w.publish_connections();
    let upgrade = mem::take(&mut w.state.upgrade);
    let slots = Vec::from_iter(upgrade.arrivals.iter().map(|&(index, _)| index));
    for (index, ending) in upgrade.arrivals {
        let (conn, cx) = w.table.mark_dirty(index);
        saving::begin(conn, ending, cx, w.lp.now());
        if conn.transport().socket().kernel().is_none() {
            watch::watch(w, index);
        }
    }
    for index in slots {
        if let Some(hooks) = w.driver_of(index).upgrade().sessions {
            (hooks.arrive)(w, index);
            callback::end(w);
        }
    }
    for report in upgrade.left_behind {
        report(w);
        callback::end(w);
    }
    w.lp.stay_awake();
}
