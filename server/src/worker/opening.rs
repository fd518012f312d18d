//! From a socket or an endpoint to a connection that the service hears of.

use super::{Host, Service, Worker};
use crate::conn::{CloseReason, Need, Stream};
use crate::listen::Accepted;
use crate::net::endpoint::Endpoint;
use crate::observe::metrics::Activity;
use crate::observe::panics;
use coreloop_loop::{Loop, Refusal, Refused, Time};
use std::io;
use std::sync::Weak;
use tracing::debug;

/// # Outbound connections
impl<S: Service> Worker<'_, S> {
    /// Opens a connection on this worker, with `session` in place of one from `on_open`.
    ///
    /// What you write waits until it is connected. A name is resolved off the loop, and each of its
    /// addresses is tried for `timeouts.connect`. Then [`on_ready`](Service::on_ready) runs, or
    /// else [`on_close`](Service::on_close) with the reason.
    pub fn connect(&mut self, to: &Endpoint, session: S::Session) -> Stream<'_> {
        self.connect_at(self.now(), to, session)
    }

    /// Like [`connect`](Self::connect), after a wait: for calling from `on_close`.
    ///
    /// The wait doubles from one call to the next, as [`Endpoint::backoff`] says, until a connection
    /// has lasted five seconds. Up to half of it is taken off at random, so that clients don't
    /// return in step. Once the server is shutting down, `session` is handed back.
    pub fn reconnect(
        &mut self,
        to: &Endpoint,
        session: S::Session,
    ) -> Result<Stream<'_>, Refused<S::Session>> {
        if self.table.common.draining {
            return Err(Refused {
                value: session,
                why: Refusal::Stopped,
            });
        }
        let delay = to.next_delay(self.now(), self.core.chance.f64());
        Ok(self.connect_at(self.now() + delay, to, session))
    }

    fn connect_at(&mut self, at: Time, to: &Endpoint, session: S::Session) -> Stream<'_> {
        self.core.crew.seats.squeeze_in(self.core.index);
        let index = self.table.insert_outbound(to.clone(), at).index();
        self.core.sessions.resize_with(self.table.slots(), || None);
        self.core.sessions[index] = Some(session);
        self.table.edit(index);
        self.core.vitals.outbound.add(1);
        Stream {
            table: self.table,
            index,
            now: self.lp.now(),
        }
    }
}

impl<S: Service> Host<S> {
    pub(super) fn adopt(&mut self, lp: &mut Loop<Self>, accepted: Accepted) {
        let index = self.table.insert_inbound(accepted, lp.now()).index();
        self.core.sessions.resize_with(self.table.slots(), || None);
        self.core.vitals.accepts.add(1);
        self.publish_connections();
        let (conn, common) = self.table.edit(index);
        let is_proxied = conn.await_header(common, lp.now());
        if self.watch(lp, index) && !is_proxied {
            self.admit(lp, index);
        }
    }

    /// For a client whose address is known.
    fn admit(&mut self, lp: &mut Loop<Self>, index: usize) {
        let (conn, common) = self.table.edit(index);
        if let Some((max, ip)) = common.rules.max_per_ip.zip(conn.peer.ip()) {
            conn.counted = self.core.crew.census.admit(ip, max);
            if !conn.counted {
                return conn.kill(CloseReason::AddressLimit, common);
            }
        }
        if !conn.greet_client(common, lp.now()) {
            self.announce(lp, index);
        } else if common.draining {
            conn.hurry(common, lp.now());
        }
    }

    /// For a connection that is opening.
    #[inline(never)]
    pub(super) fn proceed(&mut self, lp: &mut Loop<Self>, index: usize) {
        let (conn, common) = self.table.edit(index);
        match conn.proceed(common, lp.now()) {
            Need::Nothing => {}
            Need::Resolve(endpoint, wanted) => self.resolve(lp, index, endpoint, wanted),
            Need::Watch => _ = self.watch(lp, index),
            Need::Admit => self.admit(lp, index),
            Need::Announce => self.announce(lp, index),
        }
        // The first words of a handshake, or those that waited for its end.
        self.read_on(lp, index);
    }

    fn announce(&mut self, lp: &mut Loop<Self>, index: usize) {
        let (conn, is_new) = (&self.table[index], self.core.sessions[index].is_none());
        debug!(conn = %conn.id, peer = %conn.peer_address(), "opened");
        match is_new {
            true => self.open(lp, index),
            false => self.call_conn(lp, index, Activity::Ready, S::on_ready),
        }
        self.free_spare(index);
        if self.table.common.draining {
            self.drain_one(lp, index);
        }
    }

    fn resolve(&mut self, lp: &Loop<Self>, index: usize, endpoint: Endpoint, wanted: Weak<()>) {
        let id = self.table[index].id;
        let answer = move |home: coreloop_loop::Handle<Self>, addresses| {
            let _ = home.post(move |host, _| {
                if let Ok(index) = host.table.locate(id) {
                    host.table.edit(index).0.resolved(addresses);
                }
            });
        };
        let queued = self
            .core
            .crew
            .resolvers
            .run(lp.handle().unlimited(), move |home| {
                if wanted.strong_count() > 0 {
                    let addresses = panics::catch(|| endpoint.resolve());
                    answer(
                        home,
                        addresses.unwrap_or_else(|panic| Err(io::Error::other(panic.into_error()))),
                    );
                }
            });
        if let Err(home) = queued {
            answer(
                home,
                Err(io::Error::other("too many names wait to be resolved")),
            );
        }
    }
}
