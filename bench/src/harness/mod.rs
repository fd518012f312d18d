//! What every suite needs, whatever it measures: contenders as child processes, interleaved
//! rounds, statistics, tables and verdicts.

pub mod allocations;
mod bench;
mod contender;
mod control;
mod cores;
pub mod curves;
pub mod headlines;
pub mod log_file;
mod micro_case;
mod micro_results;
mod process;
mod programs;
mod rounds;
pub mod runner;
mod runner_process;
mod stats;
mod table;
mod verdicts;

pub use bench::{Bench, Options};
pub use contender::{Contender, Program, Role, Source};
pub use cores::Cores;
pub use micro_case::MicroCase;
pub use micro_results::{MicroResults, Row};
pub use process::Process;
pub use rounds::{TURN, UNTARGETED_DIVISOR, interleave};
pub use runner_process::{EffectCheck, RunnerProcess, Sample};
pub use stats::{Ratio, median, quantile};
pub use table::Table;
