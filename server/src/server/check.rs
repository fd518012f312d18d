//! `--check`: the steps of start-up that can refuse valid settings, without their effects.

use crate::conn::ListenerConfig;
use crate::error::Error;
use crate::shared::cores::{self, Machine};
use coreloop_config::Config;
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path};
use std::{io, thread};

coreloop_config::register_start_up_check!(|config| check(config).map_err(|why| why.to_string()));

fn check(config: &Config) -> crate::error::Result {
    if let Some(file) = &config.log.file {
        check_log_file(file).map_err(Error::cannot(format_args!("open the log file {file:?}")))?;
    }
    check_pinning(config)?;
    ListenerConfig::all(config)?;
    Ok(())
}

/// Asks the kernel for each planned core, on a thread that ends afterwards.
fn check_pinning(config: &Config) -> crate::error::Result {
    let plan = Machine::inspect().plan(config.threads, &config.pin)?;
    let planned: BTreeSet<_> = plan.into_iter().flatten().collect();
    let pinning = thread::Builder::new()
        .spawn(|| planned.into_iter().try_for_each(cores::pin))
        .map_err(Error::cannot("start a thread"))?;
    Ok(pinning.join().expect("pinning does not panic")?)
}

/// Fails as opening `path` for appending would, but creates no file.
fn check_log_file(path: &Path) -> io::Result<()> {
    match fs::metadata(path).map(|metadata| metadata.file_type()) {
        // Opening these has effects: a FIFO blocks until it has a reader, and then gives it an EOF.
        Ok(kind) if kind.is_fifo() || kind.is_char_device() => check_access(path, Access::WRITE_OK),
        Ok(_) => File::options().append(true).open(path).map(drop),
        Err(error) if error.kind() == io::ErrorKind::NotFound => check_creation(path),
        Err(error) => Err(error),
    }
}

/// Fails as creating the missing file `path` would.
fn check_creation(path: &Path) -> io::Result<()> {
    if path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(Errno::ISDIR.into());
    }
    let path = path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    match fs::read_link(&path) {
        // A dangling link creates its target. A loop of links has already failed with ELOOP.
        Ok(target) => check_creation(&folder.join(target)),
        Err(_) => check_access(folder, Access::WRITE_OK | Access::EXEC_OK),
    }
}

fn check_access(path: &Path, access: Access) -> io::Result<()> {
    Ok(accessat(CWD, path, access, AtFlags::EACCESS)?)
}
