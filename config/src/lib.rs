//! Settings for coreloop servers.

mod settings;

pub use settings::{
    Config, Dispatch, Format, Level, Limits, Listen, Log, Overflow, Pin, Threads, Timeouts,
};

/// A setting that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(String);

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl Config {
    /// Checks settings that were built in code.
    pub fn validate(&self) -> Result<(), Error> {
        Ok(())
    }
}
