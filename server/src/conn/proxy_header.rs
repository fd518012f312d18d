//! Taking the PROXY header from a connection's socket.

use super::close_reason::CloseReason;
use super::connection::Connection;
use crate::net::address::PackedAddress;
use crate::net::proxy_header::{self, LARGEST, Parsed};
use std::io::{self, ErrorKind};

impl Connection {
    /// False while it has yet to arrive. It peeks first, and so leaves all that follows in the socket.
    pub(super) fn take_proxy_header(&mut self) -> Result<bool, CloseReason> {
        let mut buffer = [0; LARGEST];
        let arrived = self.transport.peek(&mut buffer).map_err(CloseReason::Io)?;
        let (len, addresses) = match proxy_header::parse(&buffer[..arrived]) {
            Parsed::Complete { len, addresses } => (len, addresses),
            Parsed::Incomplete if !self.transport.may_have_ended() => return Ok(false),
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
        if let Some((source, destination)) = addresses {
            self.peer = PackedAddress::new(&source.into());
            self.extras().destination = Some(PackedAddress::new(&destination.into()));
        }
        Ok(true)
    }
}
