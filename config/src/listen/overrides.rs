//! A listener's `limits` and `timeouts` tables.

use crate::error::Error;
use crate::keys::limits::overridable;
use crate::settings::Listen;
use crate::tree::{Node, Value, join};

/// Gives `listener` the values in `node`, which is its table called `table`.
pub(super) fn parse(listener: &mut Listen, table: &str, node: &Node) -> Result<(), Error> {
    for (name, key) in overridable(table) {
        if let Some(value) = node.field(name) {
            (key.set)(listener, value)?;
        }
    }
    Ok(())
}

/// The listener's table called `table`, unless that would be empty.
pub(super) fn print(listener: &Listen, table: &str) -> Option<Value> {
    let fields = || overridable(table).map(|(name, key)| (name, (key.get)(listener)));
    let has_any = fields().any(|(_, value)| value.is_some());
    has_any.then(|| Value::table(&join("listen", table), fields()))
}
