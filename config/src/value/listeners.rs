//! The list of listeners.

use super::address::Address;
use super::kind::Kind;
use crate::error::{Error, quote};
use crate::settings::Listen;
use crate::spelling::{find, one_of, suggest};
use crate::tree::{Entries, Node, Value, join};

const MAX_LISTENERS: usize = 256;
const NAME: &str = "name";
const ADDRESS: &str = "address";

/// Tables, which define the listeners, or addresses, which move those already defined.
pub(crate) struct Listeners;

impl Listeners {
    pub(crate) const KEY: &str = "listen";
    /// The keys of each table.
    pub(crate) const FIELDS: &[&str] = &[NAME, ADDRESS];
}

/// A listener, and the node to blame for its address.
type Located = (Listen, Node);

impl Kind<Vec<Listen>> for Listeners {
    fn parse(&self, node: &Node) -> Result<Vec<Listen>, Error> {
        let listeners: Result<_, _> = node.items().iter().map(from_table).collect();
        check(listeners?, node)
    }

    fn update(&self, listeners: &mut Vec<Listen>, node: &Node) -> Result<(), Error> {
        let is_table = |item: &Node| matches!(item.value, Value::Table(_));
        // Variables and flags are text, so they can't drop a name that the service relies on.
        *listeners = if node.text().is_none() && node.items().iter().any(is_table) {
            self.parse(node)?
        } else {
            check(move_addresses(listeners, node)?, node)?
        };
        Ok(())
    }

    fn print(&self, listeners: &Vec<Listen>) -> Value {
        let field =
            |name: &str, text: &str| (name.into(), Node::built(&join(Self::KEY, name), text));
        let table = |listener: &Listen| {
            let entries = vec![
                field(NAME, &listener.name),
                field(ADDRESS, &listener.address),
            ];
            Node::built(Self::KEY, Value::Table(entries))
        };
        Value::List(listeners.iter().map(table).collect())
    }
}

fn from_table(table: &Node) -> Result<Located, Error> {
    let Value::Table(entries) = &table.value else {
        return Err(table.expected("a table, like the other listeners"));
    };
    let mut listener = Listen::default();
    if let Some(name) = field(entries, NAME) {
        // `=` and `,` would be taken apart in NAME=ADDRESS,NAME=ADDRESS.
        let is_reserved = |c: char| c.is_control() || c == '=' || c == ',';
        listener.name = name
            .text()
            .filter(|text| !text.is_empty() && !text.contains(is_reserved))
            .ok_or_else(|| name.expected(r#"a name such as "main", without "=" or ",""#))?
            .to_owned();
    }
    let address = field(entries, ADDRESS);
    if let Some(address) = address {
        listener.address = address_text(address)?;
    }
    Ok((listener, address.unwrap_or(table).clone()))
}

fn field<'a>(entries: &'a Entries, wanted: &str) -> Option<&'a Node> {
    let entry = entries.iter().find(|(name, _)| name == wanted);
    entry.map(|(_, node)| node)
}

fn address_text(node: &Node) -> Result<String, Error> {
    // A bare port goes on, to get the advice that `Address` has for it.
    let port = || node.integer().map(|port| port.to_string());
    let text = node.text().map(str::to_owned).or_else(port);
    text.ok_or_else(|| node.expected(r#"one address, such as "127.0.0.1:7000""#))
}

/// Gives each name that `node` mentions its new addresses. The other names keep theirs.
fn move_addresses(old: &[Listen], node: &Node) -> Result<Vec<Located>, Error> {
    let mut names = Vec::new();
    for listener in old {
        if !names.contains(&listener.name.as_str()) {
            names.push(&listener.name);
        }
    }
    let items = node.items();
    check_count(items.len(), node)?;
    let mut moved = Vec::new();
    for item in items {
        moved.push((from_address(&item, &names)?, item));
    }
    let is_moved = |old: &Listen| moved.iter().any(|(new, _)| new.name == old.name);
    let kept = old.iter().filter(|old| !is_moved(old));
    let mut all: Vec<_> = kept.map(|old| (old.clone(), node.clone())).collect();
    all.extend(moved);
    all.sort_by_key(|(listener, _)| names.iter().position(|name| *name == listener.name));
    Ok(all)
}

/// Reads `NAME=ADDRESS`, or just `ADDRESS` where there is only one name.
fn from_address(item: &Node, names: &[&str]) -> Result<Listen, Error> {
    let text = address_text(item)?;
    let Some((name, address)) = text.split_once('=') else {
        return match names {
            [only] => Ok(Listen::new(*only, text)),
            _ => Err(item.error(format_args!(
                "{} does not say which listener it is for; write NAME=ADDRESS, where NAME is {}",
                quote(&text),
                one_of(names),
            ))),
        };
    };
    let known = find(name, names).ok_or_else(|| {
        let cure = suggest(name, names);
        item.error(format_args!("no listener is named {}; {cure}", quote(name)))
    })?;
    Ok(Listen::new(known, address.trim()))
}

fn check(listeners: Vec<Located>, list: &Node) -> Result<Vec<Listen>, Error> {
    check_count(listeners.len(), list)?;
    let mut seen = Vec::new();
    for (Listen { address, .. }, node) in &listeners {
        let refuse = |problem: &str| node.error(format_args!("{} {problem}", quote(address)));
        let address = Address::parse(address).map_err(|problem| refuse(&problem))?;
        if seen.iter().any(|other| address.clashes_with(other)) {
            return Err(refuse(
                "is listed twice; give each listener its own address",
            ));
        }
        seen.push(address);
    }
    Ok(listeners.into_iter().map(|(listen, _)| listen).collect())
}

fn check_count(count: usize, list: &Node) -> Result<(), Error> {
    match count {
        1..=MAX_LISTENERS => Ok(()),
        _ => Err(list.error(format!(
            "expected 1 to {MAX_LISTENERS} listeners, found {count}"
        ))),
    }
}
