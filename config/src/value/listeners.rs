//! The list of listeners.

use super::kind::Kind;
use super::mode::Mode;
use super::moving::move_addresses;
use super::path::anchor;
use super::tls::TlsTable;
use super::word::Switch;
use crate::error::{Error, Place, quote};
use crate::settings::Listen;
use crate::target::Target;
use crate::tree::{Node, Value};

const MAX_LISTENERS: usize = 256;
const NAME: &str = "name";
const ADDRESS: &str = "address";
const MODE: &str = "mode";
const TLS: &str = "tls";
const PROXY: &str = "proxy_protocol";

/// Tables, which define the listeners, or addresses, which move those already defined.
pub(crate) struct Listeners;

impl Listeners {
    pub(crate) const KEY: &str = "listen";
    /// The keys of each table.
    pub(crate) const FIELDS: &[&str] = &[NAME, ADDRESS, MODE, TLS, PROXY];
}

/// A listener, its parsed address, and the node to blame for that.
pub(super) struct Located {
    pub(super) listener: Listen,
    pub(super) target: Target,
    pub(super) node: Node,
}

impl Located {
    /// A plain listener on the address `text`, which was written in `node`.
    pub(super) fn new(name: &str, text: &str, node: &Node) -> Result<Self, Error> {
        let parse = |text: &str| Target::parse(text).map_err(|problem| node.error(problem));
        let mut target = parse(text)?;
        if let Some(path) = target.file() {
            let path = anchor(path, node)?;
            if path.to_str().is_none() {
                return Err(node.error("this file's folder is not UTF-8; use an absolute path"));
            }
            // The folder counts towards the length too.
            target = parse(&Target::Unix(path).to_string())?;
        }
        let address = match node.place {
            // `validate` takes any change for stray spaces.
            Place::Code => text.to_owned(),
            _ => target.to_string(),
        };
        Ok(Self {
            listener: Listen::new(name, address),
            target,
            node: node.clone(),
        })
    }

    pub(super) fn error(&self, problem: &str) -> Error {
        let address = quote(&self.listener.address);
        self.node.error(format_args!("{address} {problem}"))
    }
}

impl Kind<Vec<Listen>> for Listeners {
    fn parse(&self, node: &Node) -> Result<Vec<Listen>, Error> {
        let listeners: Result<_, _> = node.items().iter().map(from_table).collect();
        check(listeners?, node)
    }

    fn update(&self, listeners: &mut Vec<Listen>, node: &Node) -> Result<(), Error> {
        let is_table = |item: &Node| matches!(item.value, Value::Table(_));
        let items = node.items();
        // Variables and flags are text, so they can't drop a name that the service relies on.
        *listeners = if node.text().is_none() && (items.is_empty() || items.iter().any(is_table)) {
            self.parse(node)?
        } else {
            check_count(items.len(), node)?;
            check(move_addresses(listeners, node)?, node)?
        };
        Ok(())
    }

    fn print(&self, listeners: &Vec<Listen>) -> Value {
        let table = |listener: &Listen| {
            let fields = [
                (NAME, Some(listener.name.as_str().into())),
                (ADDRESS, Some(listener.address.as_str().into())),
                (MODE, listener.mode.map(|mode| Mode.print(&mode))),
                (TLS, listener.tls.as_ref().map(|tls| TlsTable.print(tls))),
                (PROXY, listener.proxy_protocol.then(|| Switch.print(&true))),
            ];
            Value::table(Self::KEY, fields)
        };
        Value::list(Self::KEY, listeners.iter().map(table))
    }
}

fn from_table(table: &Node) -> Result<Located, Error> {
    if !matches!(table.value, Value::Table(_)) {
        return Err(table.expected("a table, like the other listeners"));
    }
    let default = Listen::default();
    let name = table.field(NAME).map_or(Ok(default.name), name_text)?;
    let mut new = match table.field(ADDRESS) {
        Some(node) => Located::new(&name, &address_text(node)?, node)?,
        None => Located::new(&name, &default.address, table)?,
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
    Ok(new)
}

/// One address for TCP or a Unix socket.
pub(crate) struct StreamAddress;

impl Kind<String> for StreamAddress {
    fn parse(&self, node: &Node) -> Result<String, Error> {
        let located = Located::new("", &address_text(node)?, node)?;
        match located.target {
            Target::Udp(_) => Err(located.error(r#"cannot carry HTTP; remove the "udp:""#)),
            _ => Ok(located.listener.address),
        }
    }

    fn print(&self, address: &String) -> Value {
        address.as_str().into()
    }
}

pub(super) fn name_text(node: &Node) -> Result<String, Error> {
    // `=` and `,` would be taken apart in NAME=ADDRESS,NAME=ADDRESS.
    let is_reserved = |c: char| c.is_control() || c == '=' || c == ',';
    node.text()
        .filter(|text| !text.is_empty() && !text.contains(is_reserved))
        .map(str::to_owned)
        .ok_or_else(|| node.expected(r#"a name such as "main", without "=" or ",""#))
}

pub(super) fn address_text(node: &Node) -> Result<String, Error> {
    // A bare port goes on, to get the advice that `Address` has for it.
    let port = || node.integer().map(|port| port.to_string());
    let text = node.text().map(str::to_owned).or_else(port);
    text.ok_or_else(|| node.expected(r#"one address, such as "127.0.0.1:7000""#))
}

fn check(listeners: Vec<Located>, list: &Node) -> Result<Vec<Listen>, Error> {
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
