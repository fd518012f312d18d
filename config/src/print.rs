//! Writing settings as TOML.

use std::fmt::{self, Display, Formatter};

use toml_writer::{ToTomlKey, TomlWrite};

use crate::keys::all::keys;
use crate::settings::Config;
use crate::tree::{Entries, Value};

impl Display for Config {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut current = "";
        for key in keys() {
            let (table, name) = key.split();
            if table != current {
                writeln!(f, "\n[{table}]")?;
                current = table;
            }
            Section(name, &(key.get)(self)).fmt(f)?;
        }
        Ok(())
    }
}

/// A comment with the keys of a table whose values may be secret.
#[cfg(feature = "clap")]
pub(crate) struct KeysOnly<'a>(pub(crate) &'a str, pub(crate) &'a Value);

#[cfg(feature = "clap")]
impl Display for KeysOnly<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self(name, Value::Table(entries)) if !entries.is_empty() => {
                let keys: Vec<_> = entries.iter().map(|(key, _)| key.to_toml_key()).collect();
                writeln!(f, "\n# [{name}] sets {}", keys.join(", "))
            }
            _ => Ok(()),
        }
    }
}

/// A key and its value, where each table of a list gets a header of its own.
struct Section<'a>(&'a str, &'a Value);

impl Display for Section<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(name, value) = *self;
        if let Some(tables) = list_of_tables(value) {
            return (tables.iter()).try_for_each(|t| write_table(f, &format!("[[{name}]]"), t));
        }
        writeln!(f, "{}", pair(name, value))
    }
}

/// Writes a value in its inline form.
impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.value(text.as_str()),
            Self::Integer(number) => f.value(number),
            Self::Octal(number) => write!(f, "{number:#o}"),
            Self::Float(number) => f.value(number),
            Self::Bool(bool) => f.value(bool),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| item.value.to_string()).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Table(entries) => {
                write!(f, "{{ {} }}", pairs(entries).collect::<Vec<_>>().join(", "))
            }
        }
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

fn pairs(entries: &Entries) -> impl Iterator<Item = String> {
    entries.iter().map(|(name, node)| pair(name, &node.value))
}

fn pair(name: &str, value: &Value) -> String {
    format!("{} = {value}", name.to_toml_key())
}
