//! Typed, validated settings for coreloop servers.
//!
//! Settings come in layers, each overriding the one before: the defaults, a TOML file,
//! `CORELOOP_*` environment variables and, with the `clap` feature, command-line flags.
//!
//! ```
//! use coreloop_config::{Config, Threads};
//!
//! let config: Config = "threads = 2".parse()?;
//! assert_eq!(config.threads, Threads::Count(2));
//!
//! let error = "thraeds = 2".parse::<Config>().unwrap_err();
//! assert_eq!(error.to_string(), r#"line 1: unknown key "thraeds"; did you mean "threads"?"#);
//! # Ok::<(), coreloop_config::Error>(())
//! ```
//!
//! # Every key, with its default
//!
//! ```toml
#![doc = include_str!("../server.toml")]
//! ```

// Every source is turned into a `tree` of values that know where they were written. `load` hands
// each value to its entry in `keys`, and the `[app]` table to the user's type.
mod app;
mod conform;
mod environment;
mod error;
mod file;
#[cfg(feature = "clap")]
mod flags;
mod keys;
mod load;
mod load_hook;
mod print;
mod settings;
mod source;
mod spelling;
mod target;
mod tree;
mod value;

pub use error::Error;
#[cfg(feature = "clap")]
pub use flags::Flags;
pub use load_hook::set_load_hook;
pub use settings::{
    Admin, ClientCert, Config, Dispatch, Format, Identity, Level, Limits, Listen, Log, Overflow,
    Pin, Threads, Timeouts, Tls,
};
pub use target::Target;
