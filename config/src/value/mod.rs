//! The kinds of value that keys take, each with its parser and its printer.

mod address;
mod duration;
mod kind;
mod listeners;
mod log_file;
mod log_levels;
mod mode;
mod moving;
mod number;
mod path;
mod rate;
mod tls;
mod word;
mod workers;

pub(crate) use address::Address;
pub(crate) use duration::{Delay, Timeout};
pub(crate) use kind::{Auto, Kind, Off};
pub(crate) use listeners::{Listeners, StreamAddress};
pub(crate) use log_file::LogFile;
pub(crate) use log_levels::LogLevels;
pub(crate) use number::{Count, CountUpTo, Size};
pub(crate) use path::{FilePath, anchor};
pub(crate) use rate::Rate;
pub(crate) use tls::TlsTable;
pub(crate) use word::Word;
pub(crate) use workers::{Pinning, ThreadCount};
