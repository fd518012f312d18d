//! One listener while it is being read, whether from a table or from an address alone.

use crate::error::{Error, Place, quote};
use crate::settings::Listen;
use crate::target::Target;
use crate::tree::Node;
use crate::value::resolve_path;

/// A listener, its parsed address, and the node that errors about the address point to.
pub(super) struct ParsedListener {
    pub(super) listener: Listen,
    pub(super) target: Target,
    pub(super) node: Node,
}

impl ParsedListener {
    /// A plain listener on the address `text`, which was written in `node`.
    pub(super) fn new(name: &str, text: &str, node: &Node) -> Result<Self, Error> {
        let parse = |text: &str| Target::parse(text).map_err(|problem| node.error(problem));
        let mut target = parse(text)?;
        if let Some(path) = target.file() {
            let path = resolve_path(path, node)?;
            if path.to_str().is_none() {
                return Err(node.error("this file's folder is not UTF-8; use an absolute path"));
            }
            // Parsed again, because the folder counts toward the limit on a socket path's length.
            target = parse(&Target::Unix(path).to_string())?;
        }
        let address = match node.place {
            // `Config::validate` would report any respelling as stray spaces.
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

pub(super) fn name_text(node: &Node) -> Result<String, Error> {
    // `=` and `,` are the separators in NAME=ADDRESS,NAME=ADDRESS.
    let is_reserved = |c: char| c.is_control() || c == '=' || c == ',';
    node.text()
        .filter(|text| !text.is_empty() && !text.contains(is_reserved))
        .map(str::to_owned)
        .ok_or_else(|| node.expected(r#"a name such as "main", without "=" or ",""#))
}

pub(super) fn address_text(node: &Node) -> Result<String, Error> {
    // A bare port is passed on as text, since `Address` has a better error for it.
    let port = || node.integer().map(|port| port.to_string());
    let text = node.text().map(str::to_owned).or_else(port);
    text.ok_or_else(|| node.expected(r#"one address, such as "127.0.0.1:7000""#))
}
