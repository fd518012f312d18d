//! The new process's view of the one that it upgrades.

use super::upgrade::{FROM_SYSTEMD, READY};
use crate::error::Result;
use crate::listen::{BoundBy, Inherited};
use crate::sys::Mutex;
use crate::sys::{self, UPGRADE_VARIABLE};
use socket2::Socket;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, MutexGuard};

/// The process that this one upgrades.
#[derive(Clone)]
pub(crate) struct Predecessor {
    channel: Arc<Mutex<Option<Socket>>>,
    parent: Option<Arc<Socket>>,
    /// The old process has handed its connections over, and waits for no message.
    has_committed: Arc<AtomicBool>,
}

impl Predecessor {
    /// Finds the old process and takes its sockets. Only that process's own child finds it, and
    /// only once.
    pub(crate) fn find() -> Result<(Option<Self>, Vec<Inherited>)> {
        let Some((description, parent)) = sys::take_upgrade_variables() else {
            return Ok((None, Vec::new()));
        };
        let mut parts = description.split(',').skip(1);
        let take = |fd: &str| -> Result<Socket> { Ok(sys::inherit(fd.parse()?)?.into()) };
        let channel = take(parts.next().unwrap_or_default())?;
        let sockets = parts.map(|part| match part.splitn(3, '=').collect::<Vec<_>>()[..] {
            [fd, FROM_SYSTEMD, name] => Ok(Inherited::new(take(fd)?, name, BoundBy::Systemd)?),
            [fd, _, name] => Ok(Inherited::new(take(fd)?, name, BoundBy::Predecessor)?),
            _ => Err(format!("{UPGRADE_VARIABLE} is malformed").into()),
        });
        let this = Self {
            channel: Arc::new(Some(channel).into()),
            has_committed: Arc::default(),
            parent: take(&parent).ok().map(Arc::new),
        };
        Ok((Some(this), sockets.collect::<Result<_>>()?))
    }

    /// The socket that leads to the process which stays as the parent of all later ones, if one does.
    pub(super) fn parent(&self) -> Option<Arc<Socket>> {
        self.parent.clone()
    }

    /// Tells the old process that this one serves. Fails if the upgrade has been cancelled.
    pub(crate) fn notify_ready(self) -> io::Result<()> {
        match self.has_committed.load(SeqCst) {
            true => Ok(()),
            false => self.tell(READY),
        }
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn clone_channel(&self) -> io::Result<std::os::unix::net::UnixStream> {
        Ok(self
            .channel()
            .as_ref()
            .ok_or(ErrorKind::NotConnected)?
            .try_clone()?
            .into())
    }

    #[cfg(feature = "upgrade")]
    pub(super) fn note_commit(&self) {
        self.has_committed.store(true, SeqCst);
        self.channel().take();
    }

    /// Sends a message to the old process and closes the channel, so only the first message counts.
    pub(crate) fn tell(&self, message: &str) -> io::Result<()> {
        let channel = self.channel().take().ok_or(ErrorKind::NotConnected)?;
        channel.send_with_flags(message.as_bytes(), libc::MSG_NOSIGNAL)?;
        channel.shutdown(Shutdown::Write)
    }

    fn channel(&self) -> MutexGuard<'_, Option<Socket>> {
        self.channel.lock()
    }
}
