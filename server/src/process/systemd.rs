//! systemd's protocols: socket activation, and notices about the server's state.

use crate::listen::{BoundBy, Inherited};
use crate::net::sockets;
use crate::sys;
use sd_notify::NotifyState;
use socket2::{Domain, Socket, Type};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

/// How long a notice waits for room in systemd's queue. A lost notice may get the server killed,
/// but the dispatcher accepts no client while it waits.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(1);

/// The sockets that systemd has passed to this process. Only the first call gets them.
pub(crate) fn activated_sockets() -> io::Result<Vec<Inherited>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(Vec::new());
    }
    let inherit =
        |(fd, name): (_, String)| Inherited::new(sys::inherit(fd)?.into(), &name, BoundBy::Systemd);
    sd_notify::listen_fds_with_names()?.map(inherit).collect()
}

/// Does nothing unless systemd has asked for notices.
///
/// `sd_notify::notify` cannot reach an abstract socket, and has no timeout.
pub(crate) fn send_notice(states: &[NotifyState]) -> io::Result<()> {
    let Some(path) = env::var_os("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let notice: String = states.iter().map(|state| format!("{state}\n")).collect();
    let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    socket.set_write_timeout(Some(NOTICE_TIMEOUT))?;
    socket
        .send_to(notice.as_bytes(), &sockets::unix_address(path.as_ref())?)
        .map(drop)
}
