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

#![cfg_attr(docsrs, feature(doc_cfg))]

// The file, each variable and each flag become a `tree` of values that know where they were written.
// `layers` hands each value to its row in `keys`, and `load` hands `[app]` to the program's type.
mod address;
mod app;
mod environment;
mod error;
mod file;
#[cfg(feature = "clap")]
mod flags;
mod key_names;
mod keys;
mod layers;
mod listen;
mod load;
mod load_hook;
mod print;
mod settings;
mod source;
mod spelling;
mod start_up_check;
mod target;
mod tree;
mod value;
mod write_limits;

pub use error::Error;
#[cfg(feature = "clap")]
pub use flags::Flags;
pub use load_hook::set_load_hook;
pub use settings::{
    Admin, ClientCert, Config, Dispatch, Format, Identity, Level, Limits, Listen, ListenLimits,
    ListenTimeouts, Log, Overflow, Pin, Priority, Threads, Timeouts, Tls, Topics,
};
pub use target::Target;

/// What `register_start_up_check!` expands to. Not part of the API.
#[cfg(feature = "clap")]
#[doc(hidden)]
pub mod __private {
    pub use crate::start_up_check::StartUpCheck;
    pub use inventory::submit;
}
