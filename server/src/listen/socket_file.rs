//! The file of a Unix listener.

use crate::net::address::Credentials;
use crate::net::sockets;
use socket2::{SockAddr, Socket};
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

/// Removes the file when dropped, unless another file has taken its place.
pub(super) struct SocketFile {
    path: PathBuf,
    identity: Option<Identity>,
}

/// The device, the inode and the modification time. The time is needed because inode numbers are
/// soon used again.
type Identity = (u64, u64, i64, i64);

impl SocketFile {
    /// Binds `socket` to `path`. An existing file is replaced only if it is a socket that nobody
    /// listens on. The caller listens afterwards, so nobody can connect before the mode is set.
    pub(super) fn bind(socket: &Socket, path: &Path, mode: Option<u32>) -> io::Result<Self> {
        let address = SockAddr::unix(path)?;
        if let Ok(existing) = fs::symlink_metadata(path) {
            if !existing.file_type().is_socket() {
                return Err(io::Error::new(
                    ErrorKind::AlreadyExists,
                    "the path holds something other than a socket",
                ));
            }
            if sockets::connect(&address)
                .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
            {
                fs::remove_file(path)?;
            }
        }
        socket.bind(&address)?;
        Self::adopt(path, mode)
    }

    /// Takes ownership of the file of a socket that is bound already.
    pub(super) fn adopt(path: &Path, mode: Option<u32>) -> io::Result<Self> {
        let file = Self {
            path: path::absolute(path)?,
            identity: Some(identity(path)?),
        };
        mode.map_or(Ok(()), |mode| {
            fs::set_permissions(path, Permissions::from_mode(mode))
        })?;
        Ok(file)
    }

    /// Removes the file of another process's listener, unless the path leads to some other socket by
    /// now. The credentials that a client sees are those of the listener.
    pub(super) fn remove(listener: &Socket, path: &Path) {
        let client = sockets::unix_address(path).and_then(|address| sockets::connect(&address));
        if client
            .is_ok_and(|client| Credentials::of_peer(&client) == Credentials::of_peer(listener))
        {
            drop(Self::adopt(path, None));
        }
    }

    /// Gives up ownership without removing the file.
    pub(super) fn leave(mut self) {
        self.identity = None;
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|present| Some(present) == self.identity) {
            let _ = fs::remove_file(&self.path); // The next start replaces a stale file anyway.
        }
    }
}

fn identity(path: &Path) -> io::Result<Identity> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino(), file.mtime(), file.mtime_nsec()))
}
