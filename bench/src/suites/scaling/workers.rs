//! The numbers of workers that are compared.

use crate::harness::Program;

/// Each with the name of its contender.
pub const WORKERS: [(&str, usize); 4] = [
    ("coreloop-1-worker", 1),
    ("coreloop-2-workers", 2),
    ("coreloop-8-workers", 8),
    ("coreloop-32-workers", 32),
];

/// A program that is not in [`WORKERS`], such as a control, has one.
pub fn workers_of(program: &Program) -> usize {
    let found = WORKERS.iter().find(|(name, _)| *name == program.name);
    found.map_or(1, |&(_, workers)| workers)
}
