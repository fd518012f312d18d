//! The new server's steps: from an offer, through restoring, to serving.

use crate::conn::ServiceId;
use crate::error::Result;
use crate::net::listener_id::ListenerId;
use crate::net::relay::{RelayChannel, Role};
use crate::saved::ids::Translation;
use crate::saved::records::{self, Accept, Commit, Offer, VERSION};
use crate::shared::state::ServerShared;
use crate::sys::Mutex;
use crate::worker::thread::{Routing, Takeover};
use crate::worker::upgrade::arrivals::{Arrivals, OldWorker};
use crate::worker::upgrade::parking::Workers;
use crate::worker::upgrade::restoring::{self, Directory};
use coreloop_loop::Time;
use rustc_hash::FxHashMap;
use std::mem;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;
use tracing::{info, warn};

pub(crate) struct Taking {
    shared: Arc<ServerShared>,
    accept: Accept,
    takeover: Takeover,
}

/// A value for each worker, which that worker alone uses during a step.
struct PerWorker<T>(Arc<[Mutex<Vec<T>>]>);

impl<T> PerWorker<T> {
    fn new(workers: usize, values: impl Iterator<Item = (usize, T)>) -> Self {
        let this = Self((0..workers).map(|_| Mutex::default()).collect());
        values.for_each(|(worker, value)| this.of(worker).push(value));
        this
    }

    fn of(&self, worker: usize) -> MutexGuard<'_, Vec<T>> {
        self.0[worker].lock()
    }

    fn share(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Taking {
    /// `None` if this server has none of the services that are offered.
    pub(crate) fn new(shared: Arc<ServerShared>, routing: &Routing, offer: &Offer) -> Option<Self> {
        let (mut services, mut takeover) = (Vec::new(), Takeover::default());
        for theirs in &offer.services {
            let ours = routing
                .upgradable()
                .find(|(_, ours)| ours.name == theirs.name);
            if theirs.state && !ours.as_ref().is_some_and(|(_, ours)| ours.state) {
                warn!(
                    service = theirs.name,
                    "this program takes no state for a service that has some"
                );
            }
            if let Some((id, ours)) = ours {
                takeover.services.push(id);
                if theirs.state {
                    takeover.first_late = Some(
                        takeover
                            .first_late
                            .map_or(id, |first: ServiceId| first.min(id)),
                    );
                }
                services.push(ours);
            }
        }
        let listeners = shared
            .config
            .listen
            .iter()
            .map(|listen| listen.name.clone());
        let accept = Accept {
            version: offer.version.min(VERSION),
            services,
            listeners: listeners.collect(),
        };
        (!accept.services.is_empty()).then_some(Self {
            shared,
            accept,
            takeover,
        })
    }

    pub(crate) fn accept(&self) -> &Accept {
        &self.accept
    }

    pub(crate) fn takeover(&self) -> &Takeover {
        &self.takeover
    }

    /// Builds the remaining services, and restores all that has come.
    pub(crate) fn restore(&self, workers: &mut impl Workers, mut arrivals: Arrivals) -> Result {
        let (count, end) = (
            self.shared.workers(),
            arrivals.end.take().unwrap_or_default(),
        );
        let absent = arrivals
            .workers
            .iter()
            .skip(count)
            .map(|old| records::Worker {
                udp_sockets: Vec::new(),
                ..old.record.clone()
            });
        self.shared
            .status
            .upgrade()
            .set_absent_workers(absent.collect());
        let old = mem::take(&mut arrivals.workers).into_iter().enumerate();
        let old = PerWorker::new(count, old.map(|(index, old)| (index % count, old)));
        let directory = Arc::new(self.directory(arrivals, &end)?);
        let ids = Arc::new(self.assign_ids(workers, &old, &directory, &end)?);
        let tickets = end.listeners.into_iter().zip(directory.listeners.clone());
        let tickets = Vec::from_iter(tickets.filter_map(|(old, new)| new.zip(old.tickets)));
        workers
            .each(move |driver, lp| restoring::restore_tickets(&driver.context(lp), &tickets))?;
        workers.build_services()?;

        let (own, names, translation) = (old.share(), directory.clone(), ids.clone());
        let deliveries = workers.each(move |driver, lp| {
            let w = &mut driver.context(lp);
            translation.apply(|| restoring::restore_items(w, &mut own.of(w.state.index), &names))
        })?;
        let deliveries = deliveries.into_iter().collect::<Result<Vec<_>>>()?;
        let deliveries = PerWorker::new(
            count,
            deliveries
                .into_iter()
                .flatten()
                .map(|one| (one.worker, one)),
        );
        let restored = workers.each(move |driver, lp| {
            let w = &mut driver.context(lp);
            let index = w.state.index;
            ids.apply(|| {
                restoring::restore_deliveries(w, mem::take(&mut deliveries.of(index)))?;
                restoring::restore_connections(w, mem::take(&mut old.of(index)), &directory, &ids)
            })
        })?;
        restored.into_iter().collect()
    }

    fn directory(&self, arrivals: Arrivals, end: &records::End) -> Result<Directory> {
        let listen = &self.shared.config.listen;
        let listener = |old: &records::Listener| {
            let same = listen
                .iter()
                .position(|new| (&new.name, &new.address) == (&old.name, &old.address));
            let same = same.map(|index| index as u16);
            same.or(ListenerId::find(listen, &old.name).map(ListenerId::first_index))
        };
        let mut channels = FxHashMap::default();
        for relay in arrivals.relays {
            let number = relay.descriptor;
            let channel =
                RelayChannel::start(arrivals.descriptors.take_fd(number)?, relay, Role::Service)?;
            self.shared.status.upgrade().add_channel(&channel);
            channels.insert(number, channel);
        }
        Ok(Directory {
            services: self.takeover.services.clone(),
            listeners: end.listeners.iter().map(listener).collect(),
            descriptors: arrivals.descriptors,
            channels,
        })
    }

    fn assign_ids(
        &self,
        workers: &mut impl Workers,
        old: &PerWorker<OldWorker>,
        directory: &Arc<Directory>,
        end: &records::End,
    ) -> Result<Translation> {
        let (old, directory) = (old.share(), directory.clone());
        let assigned = workers.each(move |driver, lp| {
            let w = &mut driver.context(lp);
            let ids = restoring::assign_ids(w, &old.of(w.state.index), &directory);
            (ids, w.state.datagrams.addresses())
        })?;
        let (mut connections, mut udp_sockets) = (FxHashMap::default(), FxHashMap::default());
        for (address, key) in end.udp_addresses.iter().zip(0..) {
            let new = assigned[0].1.iter().position(|new| new == address);
            udp_sockets.extend(new.map(|new| (key, new as u32)));
        }
        for (ids, _) in assigned {
            let ids = ids?;
            connections.extend(ids.connections);
            udp_sockets.extend(ids.udp_sockets);
        }
        let listen = &self.shared.config.listen;
        let listener = |old: &records::Listener| {
            ListenerId::find(listen, &old.name).map(ListenerId::first_index)
        };
        Ok(Translation {
            workers: self.shared.workers(),
            connections,
            listeners: end.listeners.iter().map(listener).collect(),
            udp_sockets: self.shared.env.is_real().then_some(udp_sockets),
            unknown: Mutex::default(),
        })
    }

    /// Begins to serve, now that the old server has committed.
    pub(crate) fn begin(self, workers: &mut impl Workers, commit: Commit) {
        self.shared.status.upgrade().resume();
        // A worker that fails here ends the server, which reports that itself.
        let _ = workers.each(|driver, lp| restoring::begin(&mut driver.context(lp)));
        workers.release(|_, _| ());
        let Commit {
            kept,
            drained,
            paused_at,
        } = commit;
        let pause =
            self.shared.env.clock.now() - (Time::default() + Duration::from_nanos(paused_at));
        self.shared
            .status
            .metrics()
            .note_takeover(kept, drained, pause);
        info!(kept, drained, ?pause, "took over the connections");
    }
}
