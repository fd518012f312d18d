//! What every suite needs, whatever it measures: contenders as child processes, interleaved
//! rounds, statistics, tables and verdicts.

pub mod allocations;
mod bench;
mod contender;
mod cores;
mod entrant;
pub mod headlines;
pub mod log_file;
pub mod player;
mod process;
mod programs;
mod rounds;
mod standings;
mod stats;
mod table;
mod trial;
mod verdicts;

pub use bench::{Bench, Options};
pub use contender::{Contender, Program, Role, Source};
pub use cores::Cores;
pub use entrant::{Entrant, Sample, Witness};
pub use process::Process;
pub use rounds::{FURTHER, TURN, interleave};
pub use standings::Standings;
pub use stats::{Ratio, median, quantile};
pub use table::Table;
pub use trial::Trial;
