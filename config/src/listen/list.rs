//! The list of listeners.

use super::overrides;
use super::parsed::{ParsedListener, address_text, name_text};
use super::readdress::replace_addresses;
use super::tls::TlsTable;
use crate::error::{Error, quote};
use crate::keys::limits::{LIMITS, TIMEOUTS};
use crate::settings::{Listen, Priority};
use crate::target::Target;
use crate::tree::{Node, Value};
use crate::value::{Kind, Mode, Switch, Word};

const MAX_LISTENERS: usize = 256;
const NAME: &str = "name";
const ADDRESS: &str = "address";
const MODE: &str = "mode";
const TLS: &str = "tls";
const PROXY: &str = "proxy_protocol";
const PRIORITY: &str = "priority";

/// Tables, which define the listeners, or addresses, which replace those of the listeners
/// in the layer below.
pub(crate) struct Listeners;

impl Listeners {
    pub(crate) const KEY: &str = "listen";
    /// The keys of each table.
    pub(crate) const FIELDS: &[&str] =
        &[NAME, ADDRESS, MODE, TLS, PROXY, PRIORITY, LIMITS, TIMEOUTS];
}

impl Kind<Vec<Listen>> for Listeners {
    fn parse(&self, node: &Node) -> Result<Vec<Listen>, Error> {
        let listeners: Result<_, _> = node.items().iter().map(from_table).collect();
        check_list(listeners?, node)
    }

    fn update(&self, listeners: &mut Vec<Listen>, node: &Node) -> Result<(), Error> {
        let is_table = |item: &Node| matches!(item.value, Value::Table(_));
        let items = node.items();
        // Only tables or `[]` replace the list. Variables and flags are text, and change only
        // addresses, so they cannot drop a listener's name that the service relies on.
        *listeners = if node.text().is_none() && (items.is_empty() || items.iter().any(is_table)) {
            self.parse(node)?
        } else {
            check_count(items.len(), node)?;
            check_list(replace_addresses(listeners, node)?, node)?
        };
        Ok(())
    }

    fn print(&self, listeners: &Vec<Listen>) -> Value {
        let table = |listener: &Listen| {
            let priority = Some(listener.priority).filter(|&own| own != Priority::Normal);
            let fields = [
                (NAME, Some(listener.name.as_str().into())),
                (ADDRESS, Some(listener.address.as_str().into())),
                (MODE, listener.mode.map(|mode| Mode.print(&mode))),
                (TLS, listener.tls.as_ref().map(|tls| TlsTable.print(tls))),
                (PROXY, listener.proxy_protocol.then(|| Switch.print(&true))),
                (PRIORITY, priority.map(|own| Word.print(&own))),
                (LIMITS, overrides::print(listener, LIMITS)),
                (TIMEOUTS, overrides::print(listener, TIMEOUTS)),
            ];
            Value::table(Self::KEY, fields)
        };
        Value::list(Self::KEY, listeners.iter().map(table))
    }
}

fn from_table(table: &Node) -> Result<ParsedListener, Error> {
    if !matches!(table.value, Value::Table(_)) {
        return Err(table.expected("a table, like the other listeners"));
    }
    let default = Listen::default();
    let name = table.field(NAME).map_or(Ok(default.name), name_text)?;
    let mut new = match table.field(ADDRESS) {
        Some(node) => ParsedListener::new(&name, &address_text(node)?, node)?,
        None => ParsedListener::new(&name, &default.address, table)?,
    };
    let address = quote(&new.listener.address);
    if let Some(node) = table.field(MODE) {
        if new.target.file().is_none() {
            let problem =
                format!(r#"{address} has no socket file; remove mode, or use "unix:PATH""#);
            return Err(node.error(problem));
        }
        new.listener.mode = Some(Mode.parse(node)?);
    }
    if let Some(node) = table.field(TLS) {
        if matches!(new.target, Target::Udp(_)) {
            let problem = format!(r#"{address} cannot carry TLS; remove tls, or the "udp:""#);
            return Err(node.error(problem));
        }
        new.listener.tls = Some(TlsTable.parse(node)?);
    }
    if let Some(node) = table.field(PROXY) {
        new.listener.proxy_protocol = Switch.parse(node)?;
        if new.listener.proxy_protocol && matches!(new.target, Target::Udp(_)) {
            return Err(node.error(format!(
                "{address} cannot carry PROXY headers; remove {PROXY}"
            )));
        }
    }
    if let Some(node) = table.field(PRIORITY) {
        new.listener.priority = Word.parse(node)?;
        if new.listener.priority != Priority::Normal && matches!(new.target, Target::Udp(_)) {
            return Err(node.error(format!(
                "{address} has no connections for {PRIORITY} to apply to; remove it"
            )));
        }
    }
    for name in [LIMITS, TIMEOUTS] {
        let Some(node) = table.field(name) else {
            continue;
        };
        if matches!(new.target, Target::Udp(_)) {
            return Err(node.error(format!(
                "{address} has no connections for {name} to apply to; remove them"
            )));
        }
        overrides::parse(&mut new.listener, name, node)?;
    }
    Ok(new)
}

/// One address for TCP or a Unix socket.
pub(crate) struct StreamAddress;

impl Kind<String> for StreamAddress {
    fn parse(&self, node: &Node) -> Result<String, Error> {
        let parsed = ParsedListener::new("", &address_text(node)?, node)?;
        match parsed.target {
            Target::Udp(_) => Err(parsed.error(r#"cannot carry HTTP; remove the "udp:""#)),
            _ => Ok(parsed.listener.address),
        }
    }

    fn print(&self, address: &String) -> Value {
        address.as_str().into()
    }
}

fn check_list(listeners: Vec<ParsedListener>, list: &Node) -> Result<Vec<Listen>, Error> {
    check_count(listeners.len(), list)?;
    for (i, new) in listeners.iter().enumerate() {
        if (listeners[..i].iter()).any(|seen| seen.target.clashes_with(&new.target)) {
            return Err(new.error("is listed twice; give each listener its own address"));
        }
    }
    Ok(listeners.into_iter().map(|new| new.listener).collect())
}

fn check_count(count: usize, list: &Node) -> Result<(), Error> {
    match count {
        0..=MAX_LISTENERS => Ok(()),
        _ => Err(list.error(format!(
            "expected at most {MAX_LISTENERS} listeners, found {count}"
        ))),
    }
}
