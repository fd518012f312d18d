//! The echo servers that compete. Each prints `listen=127.0.0.1:PORT` once it listens.

pub mod coreloop;
pub mod local_runtime;
mod running;
pub mod tokio;

use std::time::Duration;

pub use running::{Server, address, folder};

use crate::harness::{Contender, Role};

// The same as in peers/echo.h.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
pub const READ_SIZE: usize = 64 * 1024;
const BACKLOG: u32 = 4096;

pub const ANY_PORT: &str = "127.0.0.1:0";

/// The contenders, in the order of their turns. The control is the farthest from the floor, so that
/// it shows the largest effect that a place in the order can have.
pub const ALL: [Contender; 10] = [
    FLOOR, READABLE, CORELOOP, SERVICES, ADMIN, REUSEPORT, LIBUV, LIBEVENT, TUTORIAL, CONTROL,
];

pub const FLOOR: Contender = Contender::bare("floor", "floor.c");

pub const CONTROL: Contender = FLOOR.control();

pub const READABLE: Contender = Contender::server("tokio-readable", Role::Peer, tokio::serve);

pub const TUTORIAL: Contender =
    Contender::server("tokio-tutorial", Role::Peer, tokio::serve_as_tutorial);

const LIBUV: Contender = Contender::c_peer("libuv", "libuv.c", "libuv");

const LIBEVENT: Contender = Contender::c_peer("libevent", "libevent.c", "libevent_core");

pub const CORELOOP: Contender = Contender::server("coreloop", Role::Subject, coreloop::serve);

pub const SERVICES: Contender = Contender::server(
    "coreloop-services",
    Role::Subject,
    coreloop::serve_among_services,
);

pub const ADMIN: Contender =
    Contender::server("coreloop-admin", Role::Subject, coreloop::serve_with_admin);

pub const REUSEPORT: Contender = Contender::server(
    "coreloop-reuseport",
    Role::Subject,
    coreloop::serve_with_reuseport,
);
