//! From `CORELOOP_*` variables to keys and values.

use std::ffi::OsString;

use crate::error::{Error, Place, clip};
use crate::keys::{APP, KEYS, Key};
use crate::spelling::nearest;
use crate::tree::Node;

const PREFIX: &str = "CORELOOP_";
const SEPARATOR: &str = "__";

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
    let path = if path == "log" { "log.level" } else { path };
    nearest(path, &paths).map(str::to_owned)
}
