//! From `CORELOOP_*` variables and `RUST_LOG` to keys and values.

use std::ffi::OsString;

use crate::error::{Error, Place, clip};
use crate::keys::{APP, KEYS, Key, LOG_LEVEL};
use crate::spelling::nearest;
use crate::tree::Node;
use crate::value::{Kind, LogLevels};

const PREFIX: &str = "CORELOOP_";
const SEPARATOR: &str = "__";
const RUST_LOG: &str = "RUST_LOG";

/// What one variable asks for.
pub(crate) enum Variable {
    Setting(&'static Key, Node),
    /// A value in `[app]`, and the keys that lead to it from there.
    App(Vec<String>, Node),
    /// Only a warning, because Kubernetes injects names such as `CORELOOP_PORT`.
    Unknown(String),
}

/// Reads our variables in the order of their names, so that the shell's order does not matter.
pub(crate) fn read(
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Vec<Variable>, Error> {
    // Compose files and shell scripts pass on an unset variable as an empty one.
    let mut ours: Vec<_> = variables
        .map(|(name, value)| (name.to_string_lossy().into_owned(), value))
        .filter(|(name, value)| name.starts_with(PREFIX) && !value.is_empty())
        .collect();
    ours.sort();
    ours.iter().map(|(name, value)| one(name, value)).collect()
}

/// `RUST_LOG` as a value of `log.level`, if the variable is set.
///
/// The error is the text of a warning: the variable may be meant for another program.
pub(crate) fn rust_log() -> Option<Result<Node, String>> {
    let value = std::env::var_os(RUST_LOG).filter(|value| !value.is_empty())?;
    let place = Place::Variable(RUST_LOG.into());
    let node = Node::new(place, LOG_LEVEL, &*value.to_string_lossy());
    Some(match LogLevels::RustLog.parse(&node) {
        Ok(levels) => Ok(node.with(LogLevels::Setting.print(&levels))),
        Err(error) => Err(format!("{error} (the variable is ignored)")),
    })
}

/// The variable that sets a dotted key.
pub(crate) fn name_of(key: &str) -> String {
    PREFIX.to_owned() + &key.to_uppercase().replace('.', SEPARATOR).replace('-', "_")
}

fn one(name: &str, value: &OsString) -> Result<Variable, Error> {
    let place = Place::Variable(clip(name).into());
    let path = name[PREFIX.len()..].to_lowercase().replace(SEPARATOR, ".");
    let node = || match value.to_str() {
        Some(text) => Ok(Node::new(place.clone(), &path, text)),
        None => Err(place.error("the value is not UTF-8 text; set it in UTF-8")),
    };
    if let Some(key) = Key::find(&path) {
        return Ok(Variable::Setting(key, node()?));
    }
    if let Some((APP, rest)) = path.split_once('.') {
        let keys = rest.split('.').map(str::to_owned).collect();
        return Ok(Variable::App(keys, node()?));
    }
    let cure = intended(&path).map(|key| format!("; did you mean {}?", name_of(&key)));
    let warning = format!("unknown variable, ignored{}", cure.unwrap_or_default());
    Ok(Variable::Unknown(place.error(warning).to_string()))
}

/// The key that an unknown variable was probably meant to set.
fn intended(path: &str) -> Option<String> {
    if let Some((APP, rest)) = path.split_once('_') {
        return Some(format!("{APP}.{rest}"));
    }
    let paths: Vec<_> = KEYS.iter().map(|key| key.path).collect();
    // Other programs take a level from a variable of this name.
    let path = if path == "log" { LOG_LEVEL } else { path };
    nearest(path, &paths).map(str::to_owned)
}
