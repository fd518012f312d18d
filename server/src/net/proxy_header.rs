//! The PROXY header, versions 1 and 2, with which a load balancer names its client.
//!
//! HAProxy's `proxy-protocol.txt` is the specification. The extensions of version 2 (TLVs),
//! including its checksum, are skipped, as that allows.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

/// The longest header that is accepted. Version 2 allows more, but balancers send some hundred
/// bytes at most.
pub(crate) const LARGEST: usize = 4096;

const V1_SIGNATURE: &[u8] = b"PROXY ";
/// The longest line of version 1, with its CRLF.
const V1_LARGEST: usize = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The signature, the version and command, the family and transport, and the length of the rest.
const V2_FIXED_LEN: usize = 16;

/// What the first bytes of a connection are.
#[derive(Debug, PartialEq)]
pub(crate) enum Parsed {
    /// More bytes are needed. [`LARGEST`] bytes are always enough to decide.
    Incomplete,
    /// The connection must be closed.
    Invalid,
    /// The first `len` bytes are a header.
    Complete {
        len: usize,
        /// The source and the destination. `None` if the socket's own addresses apply.
        addresses: Option<(SocketAddr, SocketAddr)>,
    },
}

/// Parses the header at the start of `bytes`, and ignores whatever follows the header.
pub(crate) fn parse(bytes: &[u8]) -> Parsed {
    let parsed = if may_begin_with(bytes, V1_SIGNATURE) {
        parse_v1(&bytes[..bytes.len().min(V1_LARGEST)])
    } else if may_begin_with(bytes, V2_SIGNATURE) {
        parse_v2(bytes)
    } else {
        None
    };
    parsed.unwrap_or(Parsed::Invalid)
}

/// Whether `bytes` agree with `prefix`, as far as they have arrived.
fn may_begin_with(bytes: &[u8], prefix: &[u8]) -> bool {
    bytes.iter().zip(prefix).all(|(a, b)| a == b)
}

/// `None` if the header is invalid.
fn parse_v1(bytes: &[u8]) -> Option<Parsed> {
    let fields = bytes.get(V1_SIGNATURE.len()..).unwrap_or_default();
    let may_be = |protocol: &[u8]| may_begin_with(fields, protocol);
    let is_unknown = may_be(b"UNKNOWN ") || may_be(b"UNKNOWN\r\n");
    if !is_unknown && !may_be(b"TCP4 ") && !may_be(b"TCP6 ") {
        return None;
    }
    let Some(end) = fields.windows(2).position(|pair| pair == b"\r\n") else {
        // After UNKNOWN, any byte may come before the CRLF. In other lines, a CR or LF alone is an error.
        let text = fields.strip_suffix(b"\r").unwrap_or(fields);
        let is_broken = !is_unknown && text.iter().any(|byte| b"\r\n".contains(byte));
        return (!is_broken && bytes.len() < V1_LARGEST).then_some(Parsed::Incomplete);
    };
    let addresses = match fields[..end].split_at(5) {
        (b"TCP4 ", text) => Some(v1_addresses::<Ipv4Addr>(text)?),
        (b"TCP6 ", text) => Some(v1_addresses::<Ipv6Addr>(text)?),
        _ => None,
    };
    let len = V1_SIGNATURE.len() + end + 2;
    Some(Parsed::Complete { len, addresses })
}

/// Parses two addresses and then two ports, with exactly one space between them.
fn v1_addresses<Ip: FromStr + Into<IpAddr>>(text: &[u8]) -> Option<(SocketAddr, SocketAddr)> {
    let mut words = str::from_utf8(text).ok()?.splitn(4, ' ');
    let mut ip = || words.next()?.parse::<Ip>().ok();
    let (source, destination) = (ip()?.into(), ip()?.into());
    Some((
        SocketAddr::new(source, v1_port(words.next()?)?),
        SocketAddr::new(destination, v1_port(words.next()?)?),
    ))
}

/// A port has no sign and no leading zero, both of which `str::parse` would accept.
fn v1_port(word: &str) -> Option<u16> {
    let is_canonical = word == "0" || !word.starts_with(['0', '+']);
    word.parse().ok().filter(|_| is_canonical)
}

/// `None` if the header is invalid.
fn parse_v2(bytes: &[u8]) -> Option<Parsed> {
    const LOCAL: u8 = 0x20;
    const PROXY: u8 = 0x21;
    let Some(&[.., command, protocol, high, low]) = bytes.first_chunk::<V2_FIXED_LEN>() else {
        return Some(Parsed::Incomplete);
    };
    let len = V2_FIXED_LEN + usize::from(u16::from_be_bytes([high, low]));
    if !matches!(command, LOCAL | PROXY) || len > LARGEST {
        return None;
    }
    let Some(block) = bytes.get(V2_FIXED_LEN..len) else {
        return Some(Parsed::Incomplete);
    };
    // The families are unspecified, IPv4, IPv6 and Unix. The transports are unspecified, stream
    // and datagram.
    let addresses = match (command, protocol >> 4, protocol & 0xf) {
        (LOCAL, _, _) => None,
        (_, 0, 0..=2) | (_, 1..=3, 0) => None,
        (_, 1, 1..=2) => Some(v2_addresses::<4>(block)?),
        (_, 2, 1..=2) => Some(v2_addresses::<16>(block)?),
        (_, 3, 1..=2) if block.len() >= 2 * 108 => None,
        _ => return None,
    };
    Some(Parsed::Complete { len, addresses })
}

/// Reads two addresses of `N` bytes each, and then two ports.
fn v2_addresses<const N: usize>(block: &[u8]) -> Option<(SocketAddr, SocketAddr)>
where
    IpAddr: From<[u8; N]>,
{
    let (source, rest) = block.split_first_chunk::<N>()?;
    let (destination, rest) = rest.split_first_chunk::<N>()?;
    let (source_port, rest) = rest.split_first_chunk()?;
    let address =
        |ip: &[u8; N], port: &[u8; 2]| SocketAddr::new((*ip).into(), u16::from_be_bytes(*port));
    Some((
        address(source, source_port),
        address(destination, rest.first_chunk()?),
    ))
}
