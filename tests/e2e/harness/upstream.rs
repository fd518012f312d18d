use super::{Client, wait_for};
use coreloop::Endpoint;
use socket2::{Domain, Socket, Type};
use std::net::SocketAddr;

/// A port for a server to connect to.
pub(crate) struct Upstream(Socket);

impl Upstream {
    pub(crate) fn new() -> Self {
        let this = Self::refusing();
        this.listen();
        this
    }

    /// An upstream that refuses connections until [`listen`](Self::listen), and holds its port
    /// meanwhile.
    pub(crate) fn refusing() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None).unwrap();
        socket
            .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        Self(socket)
    }

    /// An upstream that never completes a handshake, for as long as the returned client fills its
    /// backlog.
    pub(crate) fn silent() -> (Self, Client) {
        let this = Self::refusing();
        this.0.listen(0).unwrap();
        let filler = Client::connect(this.address());
        (this, filler)
    }

    pub(crate) fn listen(&self) {
        self.0.listen(16).unwrap();
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        self.address().to_string().parse().unwrap()
    }

    #[track_caller]
    pub(crate) fn accept(&self) -> Client {
        Client::accepted(wait_for("a connection", || self.0.accept().ok()).0.into())
    }
}
