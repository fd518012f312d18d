//! The settings under `[app]`.

use crate::command::is_host;
use coreloop::{Result, task};
use std::path::{self, PathBuf};

#[derive(serde::Deserialize)]
#[serde(default)]
pub(crate) struct App {
    /// Created with the first message, if it is missing.
    pub(crate) maildir: PathBuf,
    /// The server's name in its greeting and in `Received` headers.
    pub(crate) hostname: String,
    /// The largest message, in bytes.
    pub(crate) max_size: u64,
}

impl Default for App {
    fn default() -> Self {
        Self {
            maildir: "Maildir".into(),
            hostname: "localhost".into(),
            max_size: 25 << 20,
        }
    }
}

impl App {
    /// The settings as they were last loaded or reloaded.
    pub(crate) fn current() -> Result<Self> {
        Ok(task::worker(|worker| worker.config()).app()?)
    }

    pub(crate) fn check(&self) -> Result {
        if !is_host(&self.hostname) {
            return Err("app.hostname must be a name such as \"mail.example.com\"".into());
        }
        if self.max_size == 0 {
            return Err("app.max_size must be at least 1".into());
        }
        let is_usable = path::absolute(&self.maildir).is_ok_and(|path| match path.exists() {
            true => path.is_dir(),
            false => path.parent().is_some_and(|parent| parent.is_dir()),
        });
        if !is_usable {
            let path = &self.maildir;
            return Err(
                format!("app.maildir {path:?} must be a folder, or a new name in one").into(),
            );
        }
        Ok(())
    }
}
