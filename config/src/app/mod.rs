//! The `[app]` table: the program's own settings, in the program's own type.

mod error;
mod reader;
mod variant;

use std::cell::RefCell;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::spelling::same;
use crate::tree::{Node, Value, join};

/// Bounds the stack, since serde recurses once for each level of a table.
const MAX_DEPTH: usize = 32;

/// Puts `node` into `table` under the nested `keys`, and creates the tables that are missing.
pub(crate) fn insert(mut table: &mut Node, keys: &[String], node: Node) -> Result<(), Error> {
    if keys.len() > MAX_DEPTH {
        return Err(node.error(format_args!("nest at most {MAX_DEPTH} tables")));
    }
    for key in keys {
        let Value::Table(entries) = &mut table.value else {
            let problem = format!("{} is not a table; set it as a whole", table.key);
            return Err(node.error(problem));
        };
        let found = entries.iter().position(|(name, _)| name == key);
        let found = found.or_else(|| entries.iter().position(|(name, _)| same(name, key)));
        let index = found.unwrap_or_else(|| {
            let inner = Node::empty_table(node.place.clone(), &join(&table.key, key));
            entries.push((key.clone(), inner));
            entries.len() - 1
        });
        table = &mut entries[index].1;
    }
    *table = node;
    Ok(())
}

/// Reads `table` as an `A`. This also rewrites the table with `A`'s spelling of each key, and
/// `A`'s type for each value.
pub(crate) fn deserialize<A: DeserializeOwned>(
    table: &mut Node,
    warnings: &mut Vec<String>,
) -> Result<A, Error> {
    if !matches!(table.value, Value::Table(_)) {
        return Err(table.expected("a table, [app]"));
    }
    let found = RefCell::default();
    let app = reader::read(PhantomData, table, &found)?;
    warnings.extend(found.into_inner());
    Ok(app)
}
