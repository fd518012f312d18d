//! The old server's steps: from an offer, through the pause, to its decision.

use crate::conn::tls_split::TlsEnd;
use crate::error::Result;
use crate::saved::records::{self, Accept, Commit, Offer, VERSION};
use crate::shared::state::ServerShared;
use crate::shared::topics::Forwarder;
use crate::worker::thread::Routing;
use crate::worker::upgrade::outlet::Outlet;
use crate::worker::upgrade::parking::Workers;
use crate::worker::upgrade::saving::{self, Agreed, Agreement};
use coreloop_loop::Time;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

/// How long the workers run between two looks at whether they are quiet.
const LOOK_EVERY: Duration = Duration::from_millis(1);
/// How long the blocking jobs of a service with state may outlast `timeouts.settle`. Such a job may
/// write to a file that the new process is about to read, so the upgrade cannot go on without it.
const TIME_FOR_JOBS: Duration = Duration::from_secs(5);
/// How often all workers deliver their posts for one look, and before they save. A longer chain of
/// posts is taken to be endless.
const ROUNDS: (usize, usize) = (16, 2048);

/// What a server could hand over. `None` if none of its services has opted in.
pub(crate) fn offer(shared: &ServerShared, routing: &Routing) -> Option<Offer> {
    let services = Vec::from_iter(routing.upgradable().map(|(_, service)| service));
    (!services.is_empty()).then(|| Offer {
        version: VERSION,
        services,
        descriptors: shared.limiter.connections() as u64,
    })
}

pub(crate) struct Giving {
    shared: Arc<ServerShared>,
    agreement: Arc<Agreement>,
}

impl Giving {
    pub(crate) fn new(
        shared: Arc<ServerShared>,
        routing: &Routing,
        accept: Accept,
    ) -> Result<Self> {
        if !(1..=VERSION).contains(&accept.version) {
            return Err(format!("version {} of the format was not offered", accept.version).into());
        }
        let agree = |theirs: &records::Service| {
            let (id, ours) = routing
                .upgradable()
                .find(|(_, ours)| ours.name == theirs.name)?;
            Some(Agreed {
                id,
                connections: ours.connections && theirs.connections,
                state: ours.state && theirs.state,
            })
        };
        let services: Option<_> = accept.services.iter().map(agree).collect();
        let listeners = shared
            .config
            .listen
            .iter()
            .map(|own| accept.listeners.contains(&own.name));
        let agreement = Agreement {
            services: services.ok_or("a service was accepted that was not offered")?,
            listeners: listeners.collect(),
        };
        Ok(Self {
            shared,
            agreement: agreement.into(),
        })
    }

    /// Pauses the server and sends all that is kept. The workers stay parked, also after an error,
    /// until [`commit`](Self::commit) or [`roll_back`](Self::roll_back).
    pub(crate) fn save(&self, workers: &mut impl Workers, outlet: Outlet) -> Result<Commit> {
        let paused_at = self.shared.env.clock.now();
        self.settle(workers, paused_at)?;
        let outlet = Arc::new(outlet);
        let (agreement, out) = (self.agreement.clone(), outlet.clone());
        let saved = workers.each(move |driver, lp| {
            saving::save_state(&mut driver.context(lp), &agreement, &out)
        })?;
        saved.into_iter().collect::<Result>()?;
        let (agreement, out) = (self.agreement.clone(), outlet.clone());
        let counts = workers.each(move |driver, lp| {
            saving::save_connections(&mut driver.context(lp), &agreement, &out)
        })?;
        let counts = counts.into_iter().collect::<Result<Vec<_>>>()?;

        let status = self.shared.status.upgrade();
        for relay in status
            .channels()
            .iter()
            .filter_map(|channel| channel.save())
        {
            outlet.send(&relay)?;
        }
        (status.absent_workers().iter()).try_for_each(|worker| outlet.send(worker))?;
        let mut ends =
            workers.each(|driver, lp| saving::describe_listeners(&driver.context(lp)))?;
        outlet.send(&ends.swap_remove(0))?;
        Ok(Commit {
            kept: counts.iter().map(|&(kept, _)| kept).sum(),
            drained: counts.iter().map(|&(_, drained)| drained).sum(),
            paused_at: (paused_at - Time::default()).as_nanos() as u64,
        })
    }

    /// Lets all but the clients run, until nothing is under way or `timeouts.settle` is over.
    fn settle(&self, workers: &mut impl Workers, start: Time) -> Result {
        let status = self.shared.status.upgrade();
        let limit = self.shared.status.config().timeouts.settle;
        loop {
            workers.each(saving::pause)?;
            let has_no_posts = self.deliver_posts(workers, ROUNDS.0)?;
            let agreement = self.agreement.clone();
            let quiet = workers
                .each(move |driver, lp| saving::is_quiet(&driver.context(lp), &agreement))?;
            let waited = self.shared.env.clock.now() - start;
            if (has_no_posts && !quiet.contains(&false) || waited >= limit) && !status.has_jobs() {
                status.pause();
                if !self.deliver_posts(workers, ROUNDS.1)? {
                    return Err(
                        "the workers never stop posting, and a post cannot be handed over; \
                        use a timer for work that never ends"
                            .into(),
                    );
                }
                // A job posts its result before it counts as done, so a last delivery must follow.
                if !status.has_jobs() && self.deliver_posts(workers, 1)? {
                    return Ok(());
                }
                status.resume();
            }
            if waited >= limit.saturating_add(TIME_FOR_JOBS) {
                return Err(
                    "the blocking jobs or spawn_then tasks of a service with state have not ended"
                        .into(),
                );
            }
            workers.run_for(LOOK_EVERY);
        }
    }

    /// True once a round has found no post on any worker, and none can be on its way.
    fn deliver_posts(&self, workers: &mut impl Workers, rounds: usize) -> Result<bool> {
        for _ in 0..rounds {
            let had_calls = self.shared.status.upgrade().has_calls();
            if !workers.each(saving::deliver_posts)?.contains(&true) && !had_calls {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives up what has been saved. Returns each relay's channel with its TLS sessions. The workers
    /// stay parked until [`drain`](Self::drain).
    pub(crate) fn commit(
        &self,
        workers: &mut impl Workers,
        forwarder: Forwarder,
    ) -> Vec<(OwnedFd, Vec<TlsEnd>)> {
        self.shared.status.topics().forward_to(forwarder);
        let services = self.agreement.services.iter().map(|agreed| agreed.id);
        self.shared.status.upgrade().commit(services.collect());
        let relays = workers.each(|driver, lp| saving::commit(&mut driver.context(lp)));
        relays.into_iter().flatten().flatten().collect()
    }

    pub(crate) fn drain(self, workers: &mut impl Workers) {
        workers.release(|driver, lp| saving::drop_services(&mut driver.context(lp)));
    }

    /// Serves on. The new process must have ended, so that its files are free.
    pub(crate) fn roll_back(self, workers: &mut impl Workers) {
        self.shared.status.upgrade().resume();
        workers.release(|driver, lp| saving::roll_back(&mut driver.context(lp)));
    }
}
