//! Checking the keys of a table against those that it may have.

use crate::error::{Error, Place, quote};
use crate::keys::{APP, KEYS, Key};
use crate::spelling::{find, nearest, same, suggest};
use crate::tree::{Node, Value, join};
use crate::value::{Listeners, TlsTable};

/// Respells each key of `table` as it is in `known`, and refuses the others.
///
/// An unknown key that comes from a variable is dropped with a warning instead.
pub(crate) fn conform(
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

fn unknown_key(table: &str, name: &str, known: &[&str]) -> String {
    let cure = match (home(name), nearest(name, known)) {
        (Some(home), Some(near)) => format!("it belongs {home}, or did you mean {}?", quote(near)),
        (Some(home), None) => format!("it belongs {home}"),
        (None, _) if known.is_empty() && table == APP => {
            "this program has no settings of its own, so remove it".to_owned()
        }
        (None, _) => suggest(name, known),
    };
    match table {
        "" => format!("unknown key {}; {cure}", quote(name)),
        _ => format!("unknown key {} in {}; {cure}", quote(name), header(table)),
    }
}

/// Where a key of this name would be right. `log_level` finds its table too.
fn home(name: &str) -> Option<String> {
    let fields = Listeners::FIELDS.iter().map(|&f| (Listeners::KEY, f));
    let tls = TlsTable::FIELDS.iter().map(|&f| (TlsTable::KEY, f));
    let mut keys = fields.chain(KEYS.iter().map(Key::split)).chain(tls);
    keys.find_map(|(table, key)| match (table, same(key, name)) {
        ("", true) => Some("at the top of the file, before any table".to_owned()),
        (_, true) => Some(format!("in {}", header(table))),
        _ => same(&format!("{table}{key}"), &name.replace('.', ""))
            .then(|| format!("in {} as {key:?}", header(table))),
    })
}

fn header(table: &str) -> String {
    match table {
        Listeners::KEY | TlsTable::SNI_KEY => format!("[[{table}]]"),
        _ => format!("[{table}]"),
    }
}
