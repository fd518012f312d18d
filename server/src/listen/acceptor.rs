//! Accepts clients, and pauses at the connection limit. The dispatcher or each worker has an
//! acceptor.

use super::limiter::ConnLimiter;
use super::spare_fds::SpareFds;
use crate::conn::ListenerIndex;
use crate::net::activated::EarlyClients;
use crate::net::address::PackedAddress;
use crate::net::socket::Socket;
use crate::observe::log::Throttle;
use coreloop_config::Priority;
use coreloop_loop::{Handler, Interest, Loop};
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};
use tracing::warn;

const ACCEPTS_PER_TURN: usize = 64;
/// The most clients to accept from a listener that closes. This exceeds any likely backlog, yet
/// keeps a flood from holding up a shutdown.
const ACCEPTS_AT_CLOSE: usize = 65_536;
const SHORT_TURN: Duration = Duration::from_micros(100);
/// The wait after the system has refused an accept, as for lack of descriptors.
const RETRY: Duration = Duration::from_millis(50);

/// A listening socket.
pub(crate) struct Listener {
    socket: Arc<socket2::Socket>,
    config: ListenerIndex,
    early_clients: EarlyClients,
    spare_fds: SpareFds,
    is_watched: bool,
}

impl Listener {
    /// `is_activated` says that the socket comes from systemd.
    pub(super) fn new(socket: Arc<socket2::Socket>, config: usize, is_activated: bool) -> Self {
        Self {
            early_clients: match is_activated {
                true => EarlyClients::of(&socket),
                false => EarlyClients::default(),
            },
            socket,
            config: config as ListenerIndex,
            spare_fds: SpareFds::default(),
            is_watched: false,
        }
    }

    /// Reserves `count` descriptors, for clients that come while the process has no others.
    pub(super) fn with_spare_fds(self, count: usize) -> Self {
        Self {
            spare_fds: SpareFds::new(count),
            ..self
        }
    }
}

/// A client that the [`ConnLimiter`] has admitted.
pub(crate) struct Accepted {
    pub(crate) socket: Socket,
    pub(crate) peer: PackedAddress,
    pub(crate) listener: ListenerIndex,
}

/// A loop's handler that owns an [`Acceptor`].
pub(crate) trait Accepts: Handler {
    /// The token under which the listener with this index is watched.
    fn listener_token(index: usize) -> u64;

    fn acceptor(&mut self) -> &mut Acceptor;
}

pub(crate) struct Acceptor {
    listeners: Vec<Listener>,
    /// By `[[listen]]` table.
    priorities: Vec<Priority>,
    limiter: Arc<ConnLimiter>,
    warnings: Throttle,
    /// New clients wait in the backlog, for the process that an upgrade is about to start.
    is_suspended: bool,
}

impl Acceptor {
    /// An acceptor without listeners.
    pub(crate) fn new(limiter: Arc<ConnLimiter>) -> Self {
        Self {
            listeners: Vec::new(),
            priorities: Vec::new(),
            limiter,
            warnings: Throttle::new(1),
            is_suspended: false,
        }
    }

    pub(crate) fn start<H: Accepts>(&mut self, lp: &mut Loop<H>, listeners: Vec<Listener>) {
        self.listeners = listeners;
        self.resume(lp);
    }

    /// Takes the priority of each `[[listen]]` table, and watches the listeners accordingly.
    pub(crate) fn set_priorities<H: Accepts>(&mut self, lp: &mut Loop<H>, new: Vec<Priority>) {
        if mem::replace(&mut self.priorities, new) != self.priorities {
            (0..self.listeners.len()).for_each(|index| self.pause(lp, index));
            self.resume(lp);
        }
    }

    #[inline]
    pub(crate) fn is_high(&self, listener: ListenerIndex) -> bool {
        self.priorities.get(usize::from(listener)) == Some(&Priority::High)
    }

    pub(crate) fn has_high(&self) -> bool {
        self.priorities.contains(&Priority::High)
    }

    /// Watches each listener that was paused, and has room now.
    pub(crate) fn resume<H: Accepts>(&mut self, lp: &mut Loop<H>) {
        for index in 0..self.listeners.len() {
            let interest = match self.is_high(self.listeners[index].config) {
                true => Interest::READ | Interest::HIGH_PRIORITY,
                false => Interest::READ,
            };
            let listener = &mut self.listeners[index];
            if !(listener.is_watched || self.is_suspended) && self.limiter.has_room(listener.config)
            {
                match lp.watch(&listener.socket, H::listener_token(index), interest) {
                    Ok(()) => listener.is_watched = true,
                    Err(error) => self.retry_later(lp, index, &error),
                }
            }
        }
    }

    #[cfg(feature = "upgrade")]
    pub(crate) fn suspend<H: Accepts>(&mut self, lp: &mut Loop<H>) {
        self.is_suspended = true;
        (0..self.listeners.len()).for_each(|index| self.pause(lp, index));
    }

    pub(crate) fn end_suspension<H: Accepts>(&mut self, lp: &mut Loop<H>) {
        self.is_suspended = false;
        self.resume(lp);
    }

    /// How many clients to take from a listener that is ready. An accept that finds nothing costs
    /// more than a short turn, so while turns are short, each turn accepts one client, and epoll
    /// reports the listener again for the next.
    pub(crate) fn batch_size(last_turn: Duration) -> usize {
        if last_turn < SHORT_TURN {
            1
        } else {
            ACCEPTS_PER_TURN
        }
    }

    /// The next client of a listener. If there is no room for one, the listener is paused.
    pub(crate) fn accept<H: Accepts>(
        &mut self,
        lp: &mut Loop<H>,
        index: usize,
    ) -> Option<Accepted> {
        let listener = self.listeners.get_mut(index)?;
        let config = listener.config;
        if !self.limiter.admit(config) {
            if self.warnings.admit(lp.now()).is_some() {
                let max = self.limiter.max(config);
                let listen = listener
                    .socket
                    .local_addr()
                    .ok()
                    .and_then(|address| address.as_socket());
                warn!(
                    max,
                    listen = listen.map(tracing::field::display),
                    "at limits.max_connections; new clients wait until one leaves"
                );
            }
            self.pause(lp, index);
            return None;
        }
        let accepted = listener.spare_fds.accept(&listener.socket, |socket| {
            socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
        });
        match accepted.inspect(|(socket, _)| listener.early_clients.prepare(socket)) {
            Ok((socket, peer)) => Some(Accepted {
                socket: Socket::Kernel(socket),
                peer: PackedAddress::new(&peer),
                listener: config,
            }),
            Err(error) => {
                self.limiter.cancel(config);
                if !concerns_one_connection(&error) {
                    self.retry_later(lp, index, &error);
                }
                None
            }
        }
    }

    /// Takes back the spare descriptors that clients have used. Call this right after closing a
    /// socket, before another thread takes its descriptor.
    #[inline]
    pub(crate) fn refill_spare_fds(&mut self) {
        for listener in &mut self.listeners {
            listener.spare_fds.refill();
        }
    }

    /// Closes the listeners. That resets the clients in their backlogs, so those are accepted
    /// first, and returned. After a suspension they are left to the new process.
    pub(crate) fn stop<H: Accepts>(&mut self, lp: &mut Loop<H>) -> Vec<Accepted> {
        let mut last = Vec::new();
        for index in 0..self.listeners.len() {
            let most = if self.is_suspended {
                0
            } else {
                ACCEPTS_AT_CLOSE
            };
            last.extend((0..most).map_while(|_| self.accept(lp, index)));
            self.pause(lp, index);
        }
        self.listeners.clear();
        last
    }

    fn pause<H: Accepts>(&mut self, lp: &mut Loop<H>, index: usize) {
        let listener = &mut self.listeners[index];
        if mem::take(&mut listener.is_watched) {
            let _ = lp.unwatch(&listener.socket, H::listener_token(index)); // Cannot fail.
        }
    }

    fn retry_later<H: Accepts>(&mut self, lp: &mut Loop<H>, index: usize, error: &io::Error) {
        self.pause(lp, index);
        if self.warnings.admit(lp.now()).is_some() {
            warn!(%error, "cannot accept; new clients wait until there is room");
        }
        lp.after(RETRY, |owner: &mut H, lp| owner.acceptor().resume(lp));
    }
}

/// Whether an error of `accept` leaves the listener usable. Linux passes on the network errors of
/// the connection that it was about to return. The listener is level-triggered, so epoll reports
/// the remaining clients again.
fn concerns_one_connection(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(
        error.kind(),
        WouldBlock
            | Interrupted
            | ConnectionAborted
            | NetworkDown
            | NetworkUnreachable
            | HostUnreachable
    ) || matches!(
        error.raw_os_error(),
        Some(libc::EPROTO | libc::ENOPROTOOPT | libc::EHOSTDOWN | libc::ENONET | libc::EOPNOTSUPP)
    )
}
