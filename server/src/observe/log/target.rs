//! The file or standard error.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) struct Target {
    pub(super) path: Option<PathBuf>,
    file: File,
    /// Device and inode.
    identity: (u64, u64),
    /// A pipe may have other writers, and keeps only small writes in one piece.
    is_regular: bool,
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
            is_regular: metadata.is_file(),
        })
    }

    /// Goes on in `next`, or opens the path again. True if that is another file.
    pub(super) fn reopen(&mut self, next: Option<Self>) -> io::Result<bool> {
        let before = self.identity;
        // `next` may have been rotated away since it was opened, so it only stands in.
        let fresh = Self::open(next.as_ref().unwrap_or(self).path.as_deref());
        *self = fresh.or_else(|error| next.ok_or(error))?;
        Ok(self.identity != before)
    }

    /// One write from the start of `lines`.
    pub(super) fn write_some(&mut self, lines: &[u8]) -> io::Result<usize> {
        let limit = if self.is_regular {
            lines.len()
        } else {
            lines.len().min(libc::PIPE_BUF)
        };
        match self
            .file
            .write(&lines[..whole_lines(&lines[..limit]).unwrap_or(limit)])
        {
            // Whoever read standard error has gone, and cannot come back.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe && self.path.is_none() => {
                Ok(lines.len())
            }
            result => result,
        }
    }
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
