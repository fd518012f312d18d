//! An upgrade of a test server. The steps and the records are the real ones.

use super::simulation::Simulation;
use crate::conn::ServiceId;
use crate::error::{Error, Result};
use crate::net::socket::Socket;
use crate::process::handover::giving::{self, Giving};
use crate::process::handover::taking::Taking;
use crate::saved::records::{self, Commit};
use crate::service::ServiceRegistry;
use crate::shared::messages::Report;
use crate::worker::state::WorkerContext;
use crate::worker::thread::{self, MakeService, Takeover};
use crate::worker::upgrade::arrivals::Arrivals;
use crate::worker::upgrade::outlet::{Channel, Outlet, Passed};
use crate::worker::upgrade::parking::{Step, Workers};
use coreloop_config::Config;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

/// Replaces the server by one with these settings and services. After an error the old one serves on.
pub(super) fn upgrade<M: MakeService + ?Sized>(
    old: &mut Simulation,
    config: Config,
    services: &ServiceRegistry<M>,
) -> Result<(), Error> {
    let cannot = |error| Error::cannot("upgrade")(io::Error::other(error));
    if !old.run_partly() {
        return Err(cannot("the server is stopping".into()));
    }
    let mut new = old.successor(config, services)?;
    let outcome = take_over(old, &mut new, &|w: &mut WorkerContext, id| {
        services.make(w, id)
    });
    let counted = if outcome.is_ok() { &new } else { &*old };
    counted
        .shared()
        .status
        .metrics()
        .upgrades()
        .count(outcome.is_ok());
    outcome.map_err(cannot)?;
    old.replace_by(new);
    Ok(())
}

fn take_over(old: &mut Simulation, new: &mut Simulation, make: &dyn MakeService) -> Result {
    let offer = giving::offer(old.shared(), old.routing());
    let taking = offer.and_then(|offer| Taking::new(new.share(), new.routing(), &offer));
    let takeover = taking
        .as_ref()
        .map(Taking::takeover)
        .cloned()
        .unwrap_or_default();
    let mut new = Simulated {
        simulation: new,
        to_build: Some((make, takeover)),
    };
    new.build(false)?;
    let Some(taking) = taking else {
        new.release(|driver, lp| {
            driver
                .context(lp)
                .state
                .shared
                .status
                .report(Report::Started)
        });
        return Ok(());
    };
    let mut accept = Vec::new();
    records::encode(taking.accept(), &mut accept)?;
    let giving = Giving::new(old.share(), old.routing(), records::decode(&accept)?)?;
    let mut old = Simulated {
        simulation: old,
        to_build: None,
    };
    match prepare(&giving, &mut old, &taking, &mut new) {
        Ok(commit) => {
            let forwarder = old.simulation.forwarder();
            giving.commit(&mut old, forwarder);
            giving.drain(&mut old);
            taking.begin(&mut new, commit);
            Ok(())
        }
        Err(error) => {
            // As a process that is killed, the new server lets go of its files first.
            new.release(|driver, lp| driver.context(lp).state.services.drop_all());
            giving.roll_back(&mut old);
            Err(error)
        }
    }
}

fn prepare(
    giving: &Giving,
    old: &mut Simulated,
    taking: &Taking,
    new: &mut Simulated,
) -> Result<Commit> {
    let (sender, records) = mpsc::channel();
    let commit = giving.save(old, Outlet::new(InMemory(sender)))?;
    let mut arrivals = Arrivals::default();
    for (kind, body, sockets) in records.try_iter() {
        arrivals.add(kind, body, sockets)?;
    }
    taking.restore(new, arrivals).map(|()| commit)
}

struct InMemory(mpsc::Sender<(u8, Vec<u8>, Vec<Socket>)>);

impl Channel for InMemory {
    fn send(&mut self, kind: u8, body: Vec<u8>, passed: &[Passed]) -> Result {
        let duplicate = |one: &Passed| match one {
            Passed::Socket(Socket::Memory(socket)) => Ok(socket.duplicate()),
            Passed::Socket(_) => Err(io::ErrorKind::NotConnected.into()),
            Passed::Fd(fd) => fd.try_clone_to_owned().map(|fd| Socket::Kernel(fd.into())),
        };
        let sockets = passed.iter().map(duplicate).collect::<io::Result<_>>()?;
        self.0
            .send((kind, body, sockets))
            .map_err(|_| "the new server has gone".into())
    }
}

/// A test server's workers, which are parked whenever they are given no turn.
struct Simulated<'a> {
    simulation: &'a mut Simulation,
    /// Present in the new server.
    to_build: Option<(&'a dyn MakeService, Takeover)>,
}

impl Simulated<'_> {
    fn build(&mut self, is_late: bool) -> Result {
        let Some((make, takeover)) = &self.to_build else {
            return Ok(());
        };
        self.simulation.workers().try_for_each(|(lp, driver)| {
            let w = &mut driver.context(lp);
            w.state.upgrade.taking_over = takeover.services.clone();
            thread::build_services(w, *make, |id: ServiceId| takeover.is_late(id) == is_late)
        })
    }
}

impl Workers for Simulated<'_> {
    fn each<R: Send + 'static>(&mut self, step: impl Step<R>) -> Result<Vec<R>> {
        let results = self.simulation.workers().map(|(lp, driver)| {
            lp.update_now();
            step(driver, lp)
        });
        Ok(results.collect())
    }

    fn release(&mut self, step: impl Step<()>) {
        let _ = self.each(step); // This cannot fail here.
    }

    fn run_for(&mut self, time: Duration) {
        self.simulation.run_until(self.simulation.now() + time);
    }

    fn build_services(&mut self) -> Result {
        self.build(true)
    }
}
