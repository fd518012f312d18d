//! What every suite needs, whatever it measures: contenders as child processes, interleaved
//! rounds, statistics, tables and verdicts.

pub mod allocations;
mod bench;
mod contender;
mod cores;
mod process;
mod rounds;
mod stats;
mod table;
mod verdicts;

pub use bench::{Bench, Options};
pub use contender::{Contender, Program, Role, Source};
pub use cores::Cores;
pub use process::Process;
pub use rounds::{TURN, interleave};
pub use stats::{Ratio, median};
pub use table::Table;
