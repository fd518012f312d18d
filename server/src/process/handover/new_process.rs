//! The new process's side of the talk with the old one.

use super::taking::Taking;
use crate::error::{Error, Result};
use crate::net::socket::Socket;
use crate::process::predecessor::Predecessor;
use crate::saved::records::{Offer, Prepared, Publish, Record};
use crate::saved::wire;
use crate::service::Publisher;
use crate::shared::state::ServerShared;
use crate::worker::thread::{PreparedWorkers, Routing};
use crate::worker::upgrade::arrivals::Arrivals;
use crate::worker::upgrade::parking::Threads;
use bytes::Bytes;
use rustix::net::RecvFlags;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

/// If the old process offers something that this one takes, this has the workers park when they
/// start, and returns the thread that leads them. That thread lasts as long as the old process can publish.
pub(crate) fn take_over(
    predecessor: &Predecessor,
    routing: &Routing,
    workers: &mut PreparedWorkers,
) -> Result<Option<JoinHandle<()>>, Error> {
    let cannot = |error| Error::cannot("take over from the old process")(io::Error::other(error));
    let Some((channel, offer)) = read_offer(predecessor).map_err(cannot)? else {
        return Ok(None);
    };
    let Some(taking) = Taking::new(workers.shared.clone(), routing, &offer) else {
        return Ok(None);
    };
    grow_descriptor_table(&channel, offer.descriptors);
    let orders = workers.builders.iter_mut().map(|builder| {
        let (sender, orders) = mpsc::channel();
        builder.park_for(taking.takeover().clone(), orders);
        sender
    });
    let mut threads = Threads::starting(orders.collect());
    let (predecessor, shared) = (predecessor.clone(), workers.shared.clone());
    let publisher = Publisher::new(&workers.handles, &shared.status);
    let lead = move || match prepare(&taking, &mut threads, &channel, &shared)
        .and_then(|()| wire::receive(&channel)?.expect())
    {
        Ok(commit) => {
            predecessor.note_commit();
            taking.begin(&mut threads, commit);
            crate::sys::release_free_pages();
            publish_forwarded(&channel, &publisher);
        }
        Err(error) => _ = predecessor.tell(&error.to_string()),
    };
    let thread = thread::Builder::new().name("upgrade".into()).spawn(lead);
    thread.map(Some).map_err(Error::cannot("start a thread"))
}

/// The old process writes its offer before it starts this one, so there is nothing to wait for.
fn read_offer(predecessor: &Predecessor) -> Result<Option<(UnixStream, Offer)>> {
    let channel = predecessor.clone_channel()?;
    if wire::peek(&channel, RecvFlags::DONTWAIT).ok().flatten() != Some(Offer::KIND) {
        return Ok(None);
    }
    let offer = wire::receive(&channel)?.expect()?;
    Ok(Some((channel, offer)))
}

/// Each time that the kernel doubles the table of a process with threads, it waits for all cores.
/// So the table grows once, before the pause.
fn grow_descriptor_table(any: &UnixStream, descriptors: u64) {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let highest = descriptors
        .saturating_add(descriptors / 4 + 256)
        .min(limit.unwrap_or(u64::MAX) - 1);
    let _ = rustix::io::fcntl_dupfd_cloexec(any, highest.try_into().unwrap_or(0)); // This only saves time.
}

fn prepare(
    taking: &Taking,
    workers: &mut Threads,
    channel: &UnixStream,
    shared: &ServerShared,
) -> Result {
    workers.await_services()?;
    wire::send(channel, taking.accept())?;
    let mut arrivals = Arrivals::default();
    while arrivals.end.is_none() {
        let message = wire::receive(channel)?;
        let sockets = message
            .descriptors
            .into_iter()
            .map(|fd| Socket::Kernel(fd.into()));
        arrivals.add(message.kind, message.body, sockets.collect())?;
    }
    taking.restore(workers, arrivals)?;
    if shared.status.is_draining() {
        return Err("it was told to stop".into());
    }
    wire::send(channel, &Prepared {})
}

fn publish_forwarded(channel: &UnixStream, publisher: &Publisher) {
    while let Ok(message) = wire::receive(channel) {
        if let Ok(Publish { topic, message }) = message.expect() {
            publisher.publish(topic, Bytes::copy_from_slice(message));
        }
    }
}
