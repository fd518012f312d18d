//! Accepting, and pausing it when there is no room. The dispatcher or each worker has one of these.

use super::limiter::ConnLimiter;
use crate::net::activated::EarlyClients;
use crate::net::address::PackedAddress;
use crate::net::socket::Channel;
use crate::observe::log::Throttle;
use coreloop_loop::{Handler, Interest, Loop};
use socket2::Socket;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};
use tracing::warn;

const ACCEPTS_PER_TURN: usize = 64;
/// More than any backlog that is likely, so that a flood cannot hold up a shutdown.
const ACCEPTS_AT_CLOSE: usize = 65_536;
const SHORT_TURN: Duration = Duration::from_micros(100);
const RETRY: Duration = Duration::from_millis(50);

pub(crate) struct Listener {
    pub(super) socket: Arc<Socket>,
    /// The index of its settings.
    pub(super) entrance: u8,
    pub(super) early_clients: EarlyClients,
}

/// A socket that has a seat.
pub(crate) struct Accepted {
    pub(crate) channel: Channel,
    pub(crate) peer: PackedAddress,
    /// The index of its listener's settings.
    pub(crate) entrance: u8,
}

/// A listener's token is its index.
pub(crate) struct Acceptor {
    listeners: Vec<Listener>,
    seats: Arc<ConnLimiter>,
    watching: bool,
    warnings: Throttle,
}

/// Why accepting cannot go on.
enum Obstacle {
    NoSeat,
    System(io::Error),
}

impl Acceptor {
    /// It starts paused.
    pub(crate) fn new(listeners: Vec<Listener>, seats: Arc<ConnLimiter>) -> Self {
        Self {
            listeners,
            seats,
            watching: false,
            warnings: Throttle::new(1),
        }
    }

    fn accept(&self, index: usize) -> Result<Option<Accepted>, Obstacle> {
        let Some(listener) = self.listeners.get(index) else {
            return Ok(None);
        };
        if !self.seats.take() {
            return Err(Obstacle::NoSeat);
        }
        let accepted = listener
            .socket
            .accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
            .inspect(|(socket, _)| listener.early_clients.prepare(socket))
            .map(|(socket, peer)| Accepted {
                channel: Channel::Socket(socket),
                peer: PackedAddress::new(&peer),
                entrance: listener.entrance,
            });
        accepted.map(Some).or_else(|error| {
            self.seats.give_back();
            if concerns_one_connection(&error) {
                Ok(None)
            } else {
                Err(Obstacle::System(error))
            }
        })
    }

    fn pause<H: Handler>(&mut self, lp: &mut Loop<H>) {
        if mem::take(&mut self.watching) {
            for (listener, token) in self.listeners.iter().zip(0..) {
                let _ = lp.unwatch(&listener.socket, token); // Fails if watching it had failed.
            }
        }
    }
}

/// Linux passes on the network errors of the connection that it was about to return. The listener
/// is level-triggered, so those behind it are reported again.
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

/// A loop's handler that owns an [`Acceptor`].
pub(crate) trait Accepts: Handler {
    fn acceptor(&mut self) -> &mut Acceptor;

    fn on_accept(&mut self, lp: &mut Loop<Self>, accepted: Accepted);

    /// Starts accepting, or goes on after a pause.
    fn resume_accepting(&mut self, lp: &mut Loop<Self>) {
        let acceptor = self.acceptor();
        if mem::replace(&mut acceptor.watching, true) {
            return;
        }
        let mut listeners = acceptor.listeners.iter().zip(0..);
        if let Err(error) = listeners
            .try_for_each(|(listener, token)| lp.watch(&listener.socket, token, Interest::READ))
        {
            back_off(self, lp, Obstacle::System(error));
        }
    }

    /// For a listener that is ready. An accept that finds nothing costs more than a short turn,
    /// so while turns are short, each takes one connection and epoll says if there is another.
    fn accept_from(&mut self, lp: &mut Loop<Self>, token: u64, last_turn: Duration) {
        let most = if last_turn < SHORT_TURN {
            1
        } else {
            ACCEPTS_PER_TURN
        };
        if let Err(obstacle) = accept_up_to(self, lp, token as usize, most) {
            back_off(self, lp, obstacle);
        }
    }

    /// Closes the listeners. That resets whoever waits in their queues, so those are taken first.
    fn stop_accepting(&mut self, lp: &mut Loop<Self>) {
        for index in 0..self.acceptor().listeners.len() {
            let _ = accept_up_to(self, lp, index, ACCEPTS_AT_CLOSE);
        }
        self.acceptor().pause(lp);
        self.acceptor().listeners.clear();
    }
}

fn accept_up_to<H: Accepts>(
    owner: &mut H,
    lp: &mut Loop<H>,
    index: usize,
    most: usize,
) -> Result<(), Obstacle> {
    for _ in 0..most {
        let Some(accepted) = owner.acceptor().accept(index)? else {
            break;
        };
        owner.on_accept(lp, accepted);
    }
    Ok(())
}

fn back_off<H: Accepts>(owner: &mut H, lp: &mut Loop<H>, obstacle: Obstacle) {
    let acceptor = owner.acceptor();
    acceptor.pause(lp);
    let speak = acceptor.warnings.admit(lp.now()).is_some();
    match obstacle {
        Obstacle::NoSeat if speak => {
            warn!(
                max = acceptor.seats.max(),
                "at limits.max_connections; new clients wait until one leaves"
            );
        }
        Obstacle::NoSeat => {}
        Obstacle::System(error) => {
            if speak {
                warn!(%error, "cannot accept; new clients wait until there is room");
            }
            lp.after(RETRY, |owner: &mut H, lp| owner.resume_accepting(lp));
        }
    }
}
