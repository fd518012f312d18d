//! Where whole programs come from: the system's packages, and coreloop's examples.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Debian puts daemons in a folder that is on root's path only.
pub fn installed(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    (folders.map(|folder| folder.join(name))).find(|file| file.is_file())
}

/// Builds an example in the root workspace, with the profile of this executable.
pub fn example(name: &str) -> Result<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let (profile, folder) = match cfg!(debug_assertions) {
        true => ("dev", "target/debug"),
        false => ("release", "target/release"),
    };
    let package = match name {
        "coreloop-api" | "coreloop-ws" => "coreloop-web-examples",
        _ => "coreloop-examples",
    };
    let status = Command::new("cargo")
        .args(["build", "--profile", profile, "-p", package])
        .args(["--bin", name, "--target-dir", "target"])
        .current_dir(&root)
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "cannot build {name}");
    Ok(root.join(folder).join(name))
}
