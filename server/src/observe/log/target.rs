//! The file or standard error.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send, sockopt};
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};
use std::fs::{File, FileType};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

pub(super) struct Target {
    path: Option<PathBuf>,
    file: File,
    /// Device and inode.
    identity: (u64, u64),
    kind: FileType,
}

impl Target {
    pub(super) fn open(path: Option<&Path>) -> io::Result<Self> {
        let file = match path {
            Some(path) => File::options().append(true).create(true).open(path)?,
            None => io::stderr().as_fd().try_clone_to_owned()?.into(),
        };
        let metadata = file.metadata()?;
        let path = path.map(std::path::absolute).transpose()?;
        Ok(Self {
            path,
            file,
            identity: (metadata.dev(), metadata.ino()),
            kind: metadata.file_type(),
        })
    }

    /// `None` is standard error.
    pub(super) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    pub(super) fn is_regular(&self) -> bool {
        self.kind.is_file()
    }

    /// A pipe may have other writers, and keeps only small writes in one piece.
    pub(super) fn write_limit(&self) -> usize {
        if self.is_regular() {
            usize::MAX
        } else {
            libc::PIPE_BUF
        }
    }

    /// Switches to `next`, or opens the path again. True if that is another file.
    pub(super) fn reopen(&mut self, next: Option<Self>) -> io::Result<bool> {
        let before = self.identity;
        // `next` may have been rotated away since it was opened, so it is only the fallback.
        let fresh = Self::open(next.as_ref().unwrap_or(self).path.as_deref());
        *self = fresh.or_else(|error| next.ok_or(error))?;
        Ok(self.identity != before)
    }

    /// One write from the start of `lines`.
    pub(super) fn write_some(&mut self, lines: &[u8]) -> io::Result<usize> {
        let limit = lines.len().min(self.write_limit());
        let piece = &lines[..whole_lines(&lines[..limit]).unwrap_or(limit)];
        let result = if self.kind.is_socket() {
            self.send(piece)
        } else {
            self.file.write(piece)
        };
        match result {
            // Whoever read standard error has gone, and cannot come back.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && self.path.is_none() => {
                Ok(lines.len())
            }
            result => result,
        }
    }

    /// The kernel wakes a blocked sender only when much of the socket's buffer is free, which makes
    /// a slow reader such as journald look stuck. A send that does not block takes any room.
    fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        let attempt = || send(&self.file, bytes, SendFlags::DONTWAIT);
        match attempt() {
            Err(Errno::AGAIN) if is_writable_within(&self.file, 50) => Ok(attempt()?),
            result => Ok(result?),
        }
    }
}

/// Makes room in standard error, if that is a pipe or a socket. The log's last lines then fit even
/// if the reader is slow or stuck, and the reader can still get them after the exit.
pub(super) fn enlarge_stderr() {
    /// The default of `fs.pipe-max-size`.
    const SIZE: usize = 1 << 20;
    if fcntl_getpipe_size(io::stderr()).is_ok_and(|size| size < SIZE) {
        let _ = fcntl_setpipe_size(io::stderr(), SIZE);
    } else if sockopt::socket_send_buffer_size(io::stderr()).is_ok_and(|size| size < SIZE) {
        let _ = sockopt::set_socket_send_buffer_size(io::stderr(), SIZE);
    }
}

/// Writes a short message, unless that would block.
pub(super) fn write_to_stderr_if_ready(message: &str) {
    if is_writable_within(io::stderr(), 0) {
        let _ = rustix::io::write(io::stderr(), message.as_bytes());
    }
}

fn is_writable_within(file: impl AsFd, millis: u8) -> bool {
    let timeout = Timespec {
        tv_sec: 0,
        tv_nsec: (i32::from(millis) * 1_000_000).into(),
    };
    poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&timeout)) == Ok(1)
}

/// The length of `bytes` up to and with its last line feed.
pub(super) fn whole_lines(bytes: &[u8]) -> Option<usize> {
    memchr::memrchr(b'\n', bytes).map(|last| last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_switch_does_not_go_back_to_a_file_that_has_been_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let [mut target, next] = [(); 2].map(|()| Target::open(Some(&path)).unwrap());
        fs::rename(&path, folder.path().join("old")).unwrap();
        assert!(target.reopen(Some(next)).unwrap());
        target.write_some(b"line\n").unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "line\n");
    }
}
