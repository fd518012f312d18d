//! The syntax of `HOST:PORT`. Resolving and binding are the server's job.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV6};

use crate::error::quote;

/// An address in canonical form, so that two spellings of one address compare equal.
#[derive(PartialEq)]
pub(crate) struct Address {
    host: String,
    port: u16,
}

impl Address {
    /// The error says what is wrong with `text`, and how to fix it.
    /// The examples in the error start with `prefix`, such as `udp:`, so they keep the transport.
    pub(crate) fn parse(text: &str, prefix: &str) -> Result<Self, String> {
        if let Some(rest) = text
            .strip_prefix("//")
            .or(text.split_once("://").map(|url| url.1))
        {
            let bare = rest.split('/').next().filter(|bare| bare.contains(':'));
            let bare = quote(&format!("{prefix}{}", bare.unwrap_or("127.0.0.1:7000")));
            return Err(format!(
                "is a URL; write only {prefix}HOST:PORT, such as {bare}"
            ));
        }
        let (host, port) = split(text, prefix)?;
        let port = (port.parse().ok().filter(|_| is_digits(port)))
            .ok_or("has an invalid port; use a number from 0 to 65535")?;
        let host = canonical_host(host, port, prefix)?;
        Ok(Self { host, port })
    }

    /// Whether binding one address prevents binding the other. Port 0 gets a new port each time.
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        self.port != 0 && self == other
    }
}

fn split<'a>(text: &'a str, prefix: &str) -> Result<(&'a str, &'a str), String> {
    match text.rsplit_once(':') {
        Some(parts) if !text.ends_with(']') && !is_bare_ipv6(text, parts.0) => Ok(parts),
        None if is_digits(text) => Ok(("", text)),
        _ => Err(format!(
            r#"has no port; write {prefix}HOST:PORT, such as "{prefix}127.0.0.1:7000" or "{prefix}[::1]:7000""#
        )),
    }
}

/// `::1` is an address without a port, while `::1:7000` more likely lacks its brackets.
fn is_bare_ipv6(text: &str, before_last_colon: &str) -> bool {
    is_ipv6(text) && !is_ipv6(before_last_colon)
}

fn canonical_host(host: &str, port: u16, prefix: &str) -> Result<String, String> {
    if host.is_empty() || host == "*" {
        return Err(format!(
            r#"has no host; write "{prefix}127.0.0.1:{port}" for this machine only, or "{prefix}0.0.0.0:{port}" for all IPv4 interfaces"#
        ));
    }
    if is_ipv6(host) {
        return Err(format!(
            r#"needs brackets; write "{prefix}[{host}]:{port}""#
        ));
    }
    if host.starts_with('[') {
        let address = format!("{host}:0").parse::<SocketAddrV6>();
        return (address.map(|address| address.to_string())).map_err(|_| {
            format!(r#"has an invalid IPv6 address; write it like "{prefix}[::1]:{port}""#)
        });
    }
    if host.contains(':') && prefix.is_empty() {
        return Err(
            "has an unknown prefix; write HOST:PORT for TCP, udp:HOST:PORT or unix:PATH".into(),
        );
    }
    if host.parse::<Ipv4Addr>().is_err() && !is_host_name(host) {
        return Err("has an invalid host; write IP:PORT, [IPV6]:PORT or HOST:PORT".into());
    }
    Ok(host.to_ascii_lowercase())
}

fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        !label.is_empty() && label.chars().all(allowed)
    };
    let mut labels = host.strip_suffix('.').unwrap_or(host).rsplit('.');
    // A name that ends in a number is a mistyped IP, which the resolver might accept as another.
    labels.clone().all(is_label) && !labels.next().is_some_and(is_digits)
}

fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
