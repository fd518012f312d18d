//! A listener's `tls` table.

use crate::error::Error;
use crate::settings::{ClientCert, Identity, Tls};
use crate::tree::{Node, Value, join};
use crate::value::{FilePath, Kind, Switch, Word};

const CERT: &str = "cert";
const KEY: &str = "key";
const SNI: &str = "sni";
const ALPN: &str = "alpn";
const CLIENT_CA: &str = "client_ca";
const CLIENT_CERT: &str = "client_cert";
const STARTTLS: &str = "starttls";
const EXAMPLE: &str = r#"{ cert = "cert.pem", key = "key.pem" }"#;

/// A table with at least a certificate and its key.
pub(crate) struct TlsTable;

impl TlsTable {
    pub(crate) const KEY: &str = "listen.tls";
    pub(crate) const SNI_KEY: &str = "listen.tls.sni";
    pub(crate) const FIELDS: &[&str] = &[CERT, KEY, SNI, ALPN, CLIENT_CA, CLIENT_CERT, STARTTLS];
    pub(crate) const SNI_FIELDS: &[&str] = &[CERT, KEY];
}

impl Kind<Tls> for TlsTable {
    fn parse(&self, table: &Node) -> Result<Tls, Error> {
        let Identity { cert, key } = identity(table)?;
        let mut tls = Tls::new(cert, key);
        let items = |name| table.field(name).map(Node::items).unwrap_or_default();
        for item in items(SNI) {
            tls.sni.push(identity(&item)?);
        }
        for item in items(ALPN) {
            tls.alpn.push(protocol(&item)?);
        }
        if let Some(node) = table.field(CLIENT_CA) {
            tls.client_ca = Some(FilePath.parse(node)?);
        }
        if let Some(node) = table.field(CLIENT_CERT) {
            tls.client_cert = Word.parse(node)?;
            if tls.client_ca.is_none() {
                return Err(node.error(format_args!(
                    r#"nothing to check clients against; add {CLIENT_CA} = "ca.pem", or remove it"#
                )));
            }
        }
        if let Some(node) = table.field(STARTTLS) {
            tls.starttls = Switch.parse(node)?;
        }
        Ok(tls)
    }

    fn print(&self, tls: &Tls) -> Value {
        let path = |path| Some(FilePath.print(path));
        let sni = tls.sni.iter().map(|Identity { cert, key }| {
            Value::table(Self::SNI_KEY, [(CERT, path(cert)), (KEY, path(key))])
        });
        let sni = Value::list(Self::SNI_KEY, sni);
        let alpn = tls.alpn.iter().map(|name| name.as_str().into());
        let alpn = Value::list(&join(Self::KEY, ALPN), alpn);
        let asks_clients = tls.client_ca.is_some() || tls.client_cert != ClientCert::default();
        let fields = [
            (CERT, path(&tls.cert)),
            (KEY, path(&tls.key)),
            (SNI, (!tls.sni.is_empty()).then_some(sni)),
            (ALPN, (!tls.alpn.is_empty()).then_some(alpn)),
            (CLIENT_CA, tls.client_ca.as_ref().and_then(path)),
            (
                CLIENT_CERT,
                asks_clients.then(|| Word.print(&tls.client_cert)),
            ),
            (STARTTLS, tls.starttls.then(|| Switch.print(&true))),
        ];
        Value::table(Self::KEY, fields)
    }
}

fn identity(table: &Node) -> Result<Identity, Error> {
    if !matches!(table.value, Value::Table(_)) {
        return Err(table.expected(format_args!("a table such as {EXAMPLE}")));
    }
    let path = |name| match table.field(name) {
        Some(node) => FilePath.parse(node),
        None => Err(table.error(format_args!("missing key {name:?}; write {EXAMPLE}"))),
    };
    Ok(Identity::new(path(CERT)?, path(KEY)?))
}

fn protocol(node: &Node) -> Result<String, Error> {
    // ALPN encodes each name's length in one byte.
    let name = node.text().filter(|name| (1..=255).contains(&name.len()));
    name.map(str::to_owned)
        .ok_or_else(|| node.expected(r#"a protocol name of 1 to 255 bytes, such as "h2""#))
}
