//! Checking the names of a table's keys, and correcting their spelling.

use crate::error::{Error, Place, quote};
use crate::keys::all::keys;
use crate::keys::key::{APP, Key};
use crate::keys::limits::{LIMITS, TIMEOUTS, overridable, server_wide};
use crate::listen::{Listeners, TlsTable};
use crate::spelling::{find, nearest, same, suggest};
use crate::tree::{Node, Value, join};

/// Respells each key of `table` as it is in `known`, and refuses the others.
///
/// An unknown key that comes from a variable is dropped with a warning instead.
pub(crate) fn normalize(
    table: &mut Node,
    known: &[&str],
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let Value::Table(entries) = &mut table.value else {
        return Err(table.expected(format_args!("a table, [{}]", table.key)));
    };
    for (written, mut node) in std::mem::take(entries) {
        let Some(name) = find(&written, known) else {
            let error = node.place.error(unknown_key(&table.key, &written, known));
            match node.place {
                Place::Variable(_) => warnings.push(error.to_string()),
                _ => return Err(error),
            }
            continue;
        };
        node.key = join(&table.key, name);
        if entries.iter().any(|(seen, _)| seen == name) {
            return Err(node.error("is set twice, in different spellings; remove one"));
        }
        entries.push((name.to_owned(), node));
    }
    Ok(())
}

/// Does [`normalize`] for `[listen]` or each `[[listen]]`, and for the tables within.
pub(crate) fn normalize_listeners(node: &mut Node) -> Result<(), Error> {
    each_table(node, &mut |listener| {
        // Only variables cause warnings, and no variable reaches these tables.
        normalize(listener, Listeners::FIELDS, &mut Vec::new())?;
        for table in [LIMITS, TIMEOUTS] {
            if let Some(overrides) = listener.field_mut(table) {
                normalize_overrides(overrides, table)?;
            }
        }
        listener.field_mut("tls").map_or(Ok(()), normalize_tls)
    })
}

fn normalize_overrides(overrides: &mut Node, table: &str) -> Result<(), Error> {
    let server_wide: Vec<_> = server_wide(table).collect();
    if let Value::Table(entries) = &overrides.value {
        for (written, node) in entries {
            if let Some(name) = find(written, &server_wide) {
                return Err(node.place.error(format_args!(
                    "{table}.{name} applies to the whole server, so a listener cannot override it; set it in [{table}]"
                )));
            }
        }
    }
    let known: Vec<_> = overridable(table).map(|(name, _)| name).collect();
    normalize(overrides, &known, &mut Vec::new())
}

fn normalize_tls(tls: &mut Node) -> Result<(), Error> {
    each_table(tls, &mut |tls| {
        normalize(tls, TlsTable::FIELDS, &mut Vec::new())?;
        let Some(sni) = tls.field_mut("sni") else {
            return Ok(());
        };
        sni.value = Value::List(sni.items());
        each_table(sni, &mut |identity| {
            normalize(identity, TlsTable::SNI_FIELDS, &mut Vec::new())
        })
    })
}

/// Visits `node` if it is a table, or the tables in its list. Other values are left for the key's
/// parser, which knows what else the key takes.
fn each_table(
    node: &mut Node,
    visit: &mut dyn FnMut(&mut Node) -> Result<(), Error>,
) -> Result<(), Error> {
    match &mut node.value {
        Value::Table(_) => visit(node),
        Value::List(items) => items.iter_mut().try_for_each(|item| {
            item.key.clone_from(&node.key);
            each_table(item, visit)
        }),
        _ => Ok(()),
    }
}

fn unknown_key(table: &str, name: &str, known: &[&str]) -> String {
    let hint = match (right_place(table, name), nearest(name, known)) {
        (Some(place), Some(near)) => {
            format!("it belongs {place}, or did you mean {}?", quote(near))
        }
        (Some(place), None) => format!("it belongs {place}"),
        (None, _) if known.is_empty() && table == APP => {
            "this program has no settings of its own, so remove it".to_owned()
        }
        (None, _) => suggest(name, known),
    };
    match table {
        "" => format!("unknown key {}; {hint}", quote(name)),
        _ => format!("unknown key {} in {}; {hint}", quote(name), header(table)),
    }
}

/// Where a key called `name` belongs, which was found in the table `found_in`.
/// A name may include its table, as `log_level` does.
fn right_place(found_in: &str, name: &str) -> Option<String> {
    if !found_in.is_empty() && (same(name, LIMITS) || same(name, TIMEOUTS)) {
        return Some("at the top of the file, or in [[listen]]".to_owned());
    }
    let listener_keys = Listeners::FIELDS.iter().map(|&key| (Listeners::KEY, key));
    let tls_keys = TlsTable::FIELDS.iter().map(|&key| (TlsTable::KEY, key));
    let mut all = listener_keys.chain(keys().map(Key::split)).chain(tls_keys);
    let (table, key) = all.find(|(table, key)| {
        same(key, name) || same(&format!("{table}{key}"), &name.replace('.', ""))
    })?;
    if table.is_empty() {
        return Some("at the top of the file, before any table".to_owned());
    }
    let mut place = format!("in {}", header(table));
    if found_in.starts_with(Listeners::KEY) && overridable(table).any(|(other, _)| other == key) {
        place += &format!(" or [listen.{table}]");
    }
    if !same(key, name) {
        place += &format!(" as {key:?}");
    }
    Some(place)
}

fn header(table: &str) -> String {
    match table {
        Listeners::KEY | TlsTable::SNI_KEY => format!("[[{table}]]"),
        _ => format!("[{table}]"),
    }
}
