//! Splitting a TLS connection in an upgrade: the new process gets its plaintext, and this one keeps
//! its socket and its TLS session.

use super::close_reason::CloseReason;
use super::connection::Connection;
use super::context::ConnContext;
use super::filters::Filters;
use super::handshake::Handshake;
use super::listener_config::ListenerIndex;
use super::transport::{Side, Transport};
use crate::net::address::{Address, Credentials, PackedAddress};
use crate::net::relay::{RelayChannel, RelayedSocket};
use crate::net::socket::Socket;
use crate::net::tls_info::TlsInfo;
use crate::saved::records::{self, Close, Details};
use coreloop_loop::Time;
use serde_bytes::ByteBuf;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

pub(crate) fn has_tls_session(conn: &Connection) -> bool {
    conn.tls().is_some()
}

/// What the new process needs to know of a connection with a TLS session.
pub(crate) fn describe(conn: &Connection, channel: u32) -> records::Relayed {
    let (transport, socket) = (&conn.transport, conn.transport.socket());
    let local = socket.local().ok();
    let path = |address| match address {
        Address::Unix(path) => Some(ByteBuf::from(path.into_os_string().into_vec())),
        _ => None,
    };
    let credentials = socket
        .kernel()
        .filter(|_| transport.is_unix())
        .and_then(Credentials::of_peer);
    let has_ended = transport.input() != Side::Open;
    records::Relayed {
        channel,
        number: conn.id().index() as u32,
        stream: records::Stream {
            has_ended,
            is_truncated: has_ended && conn.tls().is_some_and(|tls| !tls.peer_has_closed()),
            has_sent_end: transport.output() == Side::Ended,
            ..Default::default()
        },
        details: Details {
            local: local
                .as_ref()
                .and_then(Address::socket_addr)
                .map(|it| it.to_string()),
            paths: local.and_then(path).zip(path(conn.peer_address())),
            credentials: credentials.map(|peer| (peer.pid, peer.uid, peer.gid)),
            tls: conn
                .tls_info()
                .filter(|_| !conn.is_opening())
                .map(TlsInfo::save),
        },
    }
}

/// The part of a connection that stays in this process.
pub(crate) struct TlsEnd {
    number: u32,
    listener: ListenerIndex,
    transport: Transport,
    filters: Filters,
    peer: PackedAddress,
    handshake: Option<Time>,
}

impl TlsEnd {
    pub(crate) fn of(mut conn: Connection) -> Self {
        Self {
            number: conn.id().index() as u32,
            listener: conn.listener(),
            handshake: conn.handshake().map(Handshake::deadline),
            filters: conn.extras().filters.take_tls_for_relay(),
            peer: conn.peer,
            transport: conn.transport,
        }
    }

    /// Makes the two connections of the relay: the encrypted one, and the one in the channel.
    pub(crate) fn into_pair(
        self,
        channel: &Arc<RelayChannel>,
        cx: &mut ConnContext,
        now: Time,
    ) -> [Connection; 2] {
        // The new process knows of an end of the input, and passes on an end of the output that waits.
        let side = |has_ended| if has_ended { Side::Ended } else { Side::Open };
        let input = side(self.transport.input() != Side::Open);
        let output = side(self.transport.output() == Side::Ended);
        let stream = records::Stream {
            has_ended: output == Side::Ended,
            has_sent_end: input == Side::Ended,
            ..Default::default()
        };
        let socket = Socket::Relayed(RelayedSocket::new(channel, self.number, stream));
        let [mut encrypted, mut plain] = [(); 2]
            .map(|()| Connection::inbound((Socket::Absent, self.peer), self.listener, 0, cx, now));
        plain.transport = Transport::new(socket, false);
        plain.transport.set_sides(output, input);
        encrypted.transport = self.transport;
        encrypted.transport.set_sides(input, output);
        encrypted.transport.assume_ready();
        encrypted.extras().filters = self.filters;
        if let Some(until) = self.handshake {
            encrypted.begin_handshake(Handshake::Tls { until });
        }
        [encrypted, plain]
    }
}

/// Whether the input of an encrypted connection has ended without `close_notify`.
pub(crate) fn is_truncated(conn: &Connection) -> bool {
    conn.tls().is_some_and(|session| !session.peer_has_closed())
}

/// How a failure of the encrypted connection is told to the process that serves it.
pub(crate) fn close_for(reason: &CloseReason) -> Close {
    match reason {
        CloseReason::Tls(error) => Close::Tls(error.to_string()),
        CloseReason::HandshakeTimeout => Close::HandshakeTimeout,
        CloseReason::WriteTimeout => Close::WriteTimeout,
        other => Close::Reset(other.to_string()),
    }
}
