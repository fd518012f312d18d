//! The kinds of value that keys take, each with its parser and its printer.

mod duration;
mod kind;
mod log_file;
mod log_levels;
mod mode;
mod number;
mod path;
mod rate;
mod word;
mod workers;

pub(crate) use duration::{Delay, Timeout};
pub(crate) use kind::{Auto, Kind, Off};
pub(crate) use log_file::LogFile;
pub(crate) use log_levels::LogLevels;
pub(crate) use mode::Mode;
pub(crate) use number::{Count, CountUpTo, Size};
pub(crate) use path::{FilePath, resolve_path};
pub(crate) use rate::Rate;
pub(crate) use word::{Switch, Word};
pub(crate) use workers::{Pinning, ThreadCount};
