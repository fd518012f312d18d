//! Making a [`LogLayer`] the subscriber of the process.

use super::layer::LogLayer;
use super::{early, open_log, records};
use crate::error::Error;
use coreloop_config::Log;
use std::sync::OnceLock;
use tracing::subscriber::{NoSubscriber, set_global_default};
use tracing_subscriber::layer::SubscriberExt;

/// Sets up the log now, as [`Server::run`](crate::Server::run) would later.
///
/// Without this call, the only lines from before `run` that are logged are the `tracing` events of
/// the thread that loaded the settings. Rust lets a process choose its subscriber and its logger only
/// once, so until `run` both stay free for the program. A subscriber or a logger that is already there
/// is left in place.
///
/// ```
/// # use doctest::*;
/// # let _folder = enter_folder();
/// let config = Config::load("server.toml")?;
/// coreloop::install_log(&config.log)?;
/// let is_logged = std::thread::spawn(|| tracing::enabled!(tracing::Level::INFO));
/// assert!(is_logged.join().unwrap());
/// # Result::<()>::Ok(())
/// ```
///
/// # Errors
///
/// If `log.file` cannot be opened.
pub fn install_log(settings: &Log) -> Result<(), Error> {
    install_unless_subscribed(settings).map(drop)
}

/// Returns the layer that this function has installed, now or in an earlier call.
pub(crate) fn install_unless_subscribed(settings: &Log) -> Result<Option<LogLayer>, Error> {
    static INSTALLED: OnceLock<LogLayer> = OnceLock::new();
    early::end_early_log();
    if let Some(layer) = INSTALLED.get() {
        layer.reload(settings)?;
    } else if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        let layer = LogLayer::new(settings)?;
        let subscriber = tracing_subscriber::registry()
            .with(layer.filter())
            .with(layer.clone());
        if set_global_default(subscriber).is_ok() {
            let _ = INSTALLED.set(layer);
        }
    }
    if open_log::any_is_open() {
        records::forward();
    }
    Ok(INSTALLED.get().cloned())
}
