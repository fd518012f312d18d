//! Writing settings as TOML.

use std::fmt::{self, Display, Formatter};

use crate::keys::all::keys;
use crate::settings::Config;
use crate::tree::{Entries, Value, pair, pairs};

impl Display for Config {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut current = "";
        for key in keys() {
            let (table, name) = key.split();
            if table != current {
                writeln!(f, "\n[{table}]")?;
                current = table;
            }
            Entry(name, &(key.get)(self)).fmt(f)?;
        }
        Ok(())
    }
}

/// A key and its value. A list of tables is written as one `[[key]]` section for each table.
struct Entry<'a>(&'a str, &'a Value);

impl Display for Entry<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(name, value) = *self;
        if let Some(tables) = list_of_tables(value) {
            return (tables.iter()).try_for_each(|t| write_table(f, &format!("[[{name}]]"), t));
        }
        writeln!(f, "{}", pair(name, value))
    }
}

fn list_of_tables(value: &Value) -> Option<Vec<&Entries>> {
    match value {
        Value::List(items) if !items.is_empty() => items
            .iter()
            .map(|item| match &item.value {
                Value::Table(entries) => Some(entries),
                _ => None,
            })
            .collect(),
        _ => None,
    }
}

fn write_table(f: &mut Formatter<'_>, header: &str, entries: &Entries) -> fmt::Result {
    writeln!(f, "\n{header}")?;
    pairs(entries).try_for_each(|pair| writeln!(f, "{pair}"))
}
