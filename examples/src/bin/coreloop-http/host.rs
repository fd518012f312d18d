//! The syntax of a host and its port, in `Host` and in URLs (RFC 3986, section 3.2).

use std::net::Ipv6Addr;

/// Whether `text` is a name, which may be empty, or an address, and then perhaps a port.
#[inline]
pub(crate) fn is_valid(text: &[u8]) -> bool {
    let rest = match text.strip_prefix(b"[") {
        Some(literal) => after_ip_literal(literal),
        None => Some(after_name(text)),
    };
    match rest {
        Some([]) => true,
        Some([b':', port @ ..]) => port.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}

/// Skips a name or an IPv4 address.
#[inline]
fn after_name(mut text: &[u8]) -> &[u8] {
    loop {
        text = match text {
            [byte, rest @ ..] if is_name_byte(*byte) => rest,
            [b'%', a, b, rest @ ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() => rest,
            _ => return text,
        };
    }
}

/// Skips an address of IPv6, or of a future version such as `v7.x`, and its closing bracket.
fn after_ip_literal(text: &[u8]) -> Option<&[u8]> {
    let (address, rest) = str::from_utf8(text).ok()?.split_once(']')?;
    let is_valid = match address.strip_prefix(['v', 'V']) {
        None => address.parse::<Ipv6Addr>().is_ok(),
        Some(future) => {
            let (version, address) = future.split_once('.')?;
            !version.is_empty()
                && version.bytes().all(|byte| byte.is_ascii_hexdigit())
                && !address.is_empty()
                && address
                    .bytes()
                    .all(|byte| is_name_byte(byte) || byte == b':')
        }
    };
    is_valid.then_some(rest.as_bytes())
}

#[inline]
fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
        || matches!(byte, b'!' | b'$' | b'&'..=b'.' | b';' | b'=' | b'_' | b'~')
}
