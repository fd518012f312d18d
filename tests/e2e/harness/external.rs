//! Programs that are not part of this project, and that a machine may lack.

use super::{Program, skip};
use std::{env, fs, thread};

/// The program of this name. If there is none, this says what is skipped, and the test should
/// return. With `TESTS_SKIP_NOTHING` set, the test fails instead.
#[track_caller]
pub(crate) fn external_program(name: &str) -> Option<Program> {
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian keeps servers where a user's PATH doesn't look.
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let folders = env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .chain(postgres.flatten().map(|version| version.path().join("bin")));
    let found = folders
        .map(|folder| folder.join(name))
        .find(|file| file.is_file());
    if found.is_none() {
        let why = format!("{name} is not installed");
        assert!(
            env::var_os("TESTS_SKIP_NOTHING").is_none(),
            "{why}, and TESTS_SKIP_NOTHING is set"
        );
        skip(thread::current().name().unwrap_or("a test"), &why);
    }
    Some(Program::new(found?.to_str().unwrap()))
}
