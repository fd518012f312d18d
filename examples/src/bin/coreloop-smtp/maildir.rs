//! Storing a message in a Maildir. These calls block, so they belong in the blocking pool.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

/// A message in `tmp/`. Dropping a draft removes its file there.
///
/// The file is open only during a call, so a client that sends slowly holds no second descriptor.
pub(crate) struct Draft {
    maildir: PathBuf,
    name: String,
    has_file: bool,
}

impl Draft {
    /// Chooses a unique name. This does not touch the disk.
    pub(crate) fn new(maildir: &Path, hostname: &str, now: SystemTime) -> Self {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let count = DRAFTS.fetch_add(1, Ordering::Relaxed);
        let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, micros, pid) = (now.as_secs(), now.subsec_micros(), process::id());
        // A file's name has at most 255 bytes, and readers take a colon for the start of its flags.
        let host = hostname.replace(':', "_");
        Self {
            maildir: maildir.into(),
            name: format!("{seconds}.M{micros}P{pid}Q{count}.{host:.64}"),
            has_file: false,
        }
    }

    /// Adds `piece` to the file. Each piece is synced, because the kernel may forget a failed write
    /// once the file is closed.
    pub(crate) fn append(&mut self, piece: &[u8]) -> io::Result<()> {
        if !self.has_file {
            create_folders(&self.maildir)?;
        }
        let mut file = File::options()
            .append(true)
            .create_new(!self.has_file)
            .mode(0o600)
            .open(self.path("tmp"))?;
        self.has_file = true;
        file.write_all(piece)?;
        file.sync_all()
    }

    /// Puts the message into `new/` so that it survives a crash, and returns its name.
    pub(crate) fn deliver(self) -> io::Result<String> {
        // Unlike a rename, a link never replaces another message.
        fs::hard_link(self.path("tmp"), self.path("new"))?;
        if let Err(error) = sync_folder(&self.maildir.join("new")) {
            let _ = fs::remove_file(self.path("new"));
            return Err(error);
        }
        Ok(self.name.clone())
    }

    fn path(&self, folder: &str) -> PathBuf {
        self.maildir.join(folder).join(&self.name)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.has_file {
            let _ = fs::remove_file(self.path("tmp"));
        }
    }
}

/// Creates what is missing of a Maildir. `tmp/` comes last, so a thread that finds it knows that `new/`
/// has been synced.
fn create_folders(maildir: &Path) -> io::Result<()> {
    let [new, cur, tmp] = ["new", "cur", "tmp"].map(|name| maildir.join(name));
    if tmp.is_dir() && new.is_dir() {
        return Ok(());
    }
    for folder in [maildir, &new, &cur, &tmp] {
        match DirBuilder::new().mode(0o700).create(folder) {
            Ok(()) => sync_folder(&folder.join(".."))?,
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            // Another thread may just have made the folder. An operator's may be in an unreadable one.
            Err(_) => match sync_folder(&folder.join("..")) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                synced => synced?,
            },
        }
    }
    Ok(())
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
