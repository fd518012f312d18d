//! A list of names in a file, which is read again whenever the file changes.

use coreloop::{Interest, Result, Service, Worker};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{self, Path};

pub(crate) struct Blocklist(HashSet<Vec<u8>>);

impl Blocklist {
    /// Reads the file, and keeps the list that `list` finds in the service up to date with it.
    pub(crate) fn follow<S: Service>(
        worker: &mut Worker<S>,
        file: &Path,
        list: fn(&mut S) -> &mut Self,
    ) -> Result<Self> {
        // The folder is watched, because editors replace a file instead of writing to it.
        let (file, events) = (path::absolute(file)?, inotify::init(CreateFlags::CLOEXEC)?);
        let changes = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::DELETE;
        inotify::add_watch(&events, file.parent().unwrap_or(&file), changes)?;
        let first = Self::read(&file)?;
        worker.watch(
            File::from(events),
            Interest::READ,
            move |service, _, events, _| {
                // Which file has changed doesn't matter. The list is small, and so is read on the loop.
                let _ = events.read(&mut [0; 4096])?;
                match Self::read(&file) {
                    Ok(new) => *list(service) = new,
                    Err(error) => tracing::warn!(%error, "keeping the old blocklist"),
                }
                Ok(())
            },
        )?;
        Ok(first)
    }

    /// A missing file is an empty list.
    fn read(file: &Path) -> Result<Self> {
        let text = match fs::read_to_string(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| format!("cannot read {file:?}: {error}"))?,
        };
        let names = text.trim_start_matches('\u{feff}').lines();
        Ok(Self(names.map(|name| name.trim().into()).collect()))
    }

    pub(crate) fn contains(&self, name: &[u8]) -> bool {
        self.0.contains(name)
    }
}
