//! The PROXY header, versions 1 and 2, with which a load balancer names its client.

use super::close_reason::CloseReason;
use super::connection::Connection;
use crate::net::address::PackedAddress;
use proxy_header::{Error, ParseConfig, ProxyHeader};
use std::io::{self, ErrorKind};

/// Version 2 allows more, but balancers send some hundred bytes at most.
const LARGEST: usize = 4096;
const SIGNATURES: [&[u8]; 2] = [b"PROXY ", b"\r\n\r\n\0\r\nQUIT\n"];

impl Connection {
    /// False while it has yet to arrive. It peeks first, and so leaves all that follows in the socket.
    pub(super) fn take_proxy_header(&mut self) -> Result<bool, CloseReason> {
        let mut buffer = [0; LARGEST];
        let arrived = self.transport.peek(&mut buffer).map_err(CloseReason::Io)?;
        let bytes = &buffer[..arrived];
        let may_be_one = SIGNATURES
            .iter()
            .any(|signature| bytes.iter().zip(*signature).all(|(a, b)| a == b));
        let (stated, len) = match ProxyHeader::parse(
            bytes,
            ParseConfig {
                include_tlvs: false,
                ..Default::default()
            },
        ) {
            Ok((header, len)) if may_be_one => (header.proxied_address().cloned(), len),
            Err(Error::BufferTooShort)
                if may_be_one && may_grow(bytes) && !self.transport.may_have_ended() =>
            {
                return Ok(false);
            }
            // A check that only connects is nothing to warn of.
            _ if arrived == 0 => {
                return Err(CloseReason::Io(io::Error::new(
                    ErrorKind::UnexpectedEof,
                    "closed before its PROXY header",
                )));
            }
            _ => return Err(CloseReason::ProxyHeader),
        };
        self.transport
            .skip(&mut buffer[..len])
            .map_err(CloseReason::Io)?;
        if let Some(stated) = stated {
            self.peer = PackedAddress::new(&stated.source.into());
            self.extras().destination = Some(PackedAddress::new(&stated.destination.into()));
        }
        Ok(true)
    }
}

/// False once it has the end that it gives itself, where the parser would still wait for the fields
/// that it lacks, or cannot end within the limit.
fn may_grow(bytes: &[u8]) -> bool {
    match bytes.strip_prefix(SIGNATURES[1]) {
        Some([_, _, high, low, body @ ..]) => {
            let missing = usize::from(u16::from_be_bytes([*high, *low])).saturating_sub(body.len());
            missing > 0 && bytes.len() + missing <= LARGEST
        }
        _ => !(bytes.starts_with(SIGNATURES[0]) && bytes.contains(&b'\n')),
    }
}
