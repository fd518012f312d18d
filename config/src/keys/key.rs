//! One row of the key tables: how a key is read into its field, and printed from it.

use crate::error::Error;
use crate::settings::{Config, Listen};
use crate::tree::{Node, Value};

/// The table of the program's own settings.
pub(crate) const APP: &str = "app";
pub(crate) const LOG_LEVEL: &str = "log.level";

pub(crate) struct Key {
    /// The dotted key, such as `log.level`.
    pub(crate) path: &'static str,
    pub(crate) set: fn(&mut Config, &Node) -> Result<(), Error>,
    pub(crate) get: fn(&Config) -> Value,
    /// `None` if a `[[listen]]` table cannot override the key.
    pub(crate) per_listener: Option<Override>,
}

/// Access to a listener's own value for a key.
pub(crate) struct Override {
    pub(crate) set: fn(&mut Listen, &Node) -> Result<(), Error>,
    /// `None` if the listener has no value of its own.
    pub(crate) get: fn(&Listen) -> Option<Value>,
}

impl Key {
    /// The table, which is empty at the top level, and the name within that table.
    pub(crate) fn split(&self) -> (&'static str, &'static str) {
        self.path.split_once('.').unwrap_or(("", self.path))
    }
}

/// Makes the [`Key`] of a field of [`Config`], which is written as the given `Kind`.
/// With `per_listener`, the field of the same name in [`Listen`] overrides it.
macro_rules! key {
    ($name:ident $(. $inner:ident)?: $kind:expr) => {
        Key {
            path: concat!(stringify!($name) $(, ".", stringify!($inner))?),
            set: |config, node| $kind.update(&mut config.$name $(.$inner)?, node),
            get: |config| $kind.print(&config.$name $(.$inner)?),
            per_listener: None,
        }
    };
    ($table:ident . $name:ident: $kind:expr, per_listener) => {
        Key {
            per_listener: Some(Override {
                set: |listener, node| {
                    listener.$table.$name = Some($kind.parse(node)?);
                    Ok(())
                },
                get: |listener| listener.$table.$name.map(|value| $kind.print(&value)),
            }),
            ..key!($table.$name: $kind)
        }
    };
}
pub(super) use key;
