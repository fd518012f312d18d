//! The requests that the clients of one server send, and the transport that they use.

use bytes::Bytes;

use super::{Content, Expected, Kind, Payloads, Responses, Transport, Upstream, Workload};

pub struct Plan {
    pub transport: Transport,
    pub kind: Kind,
    /// The number of clients. Each has at most one exchange under way.
    pub clients: usize,
    /// Gives the next exchange of the client with this index.
    pub script: Box<dyn FnMut(usize) -> Exchange>,
    /// No client begins its next exchange until all have ended theirs. This is for cases in which
    /// one client's request causes the others' replies.
    pub lockstep: bool,
    /// Only one client in this many goes on after its first exchange. The others stay connected.
    pub stride: usize,
    /// The generator sleeps until a reply comes, for a server that needs its core. A fixed rate is
    /// then impossible.
    pub sleeps: bool,
    /// For a server that is a proxy.
    pub upstream: Option<Upstream>,
}

/// What a client sends at once, and all that it must get in return.
#[derive(Clone)]
pub struct Exchange {
    pub request: Bytes,
    pub reply: Expected,
    /// What the server's CPU time is divided by, such as the requests in a pipeline.
    pub operations: usize,
}

impl Plan {
    /// Over TCP connections that are kept.
    pub fn new(clients: usize, script: impl FnMut(usize) -> Exchange + 'static) -> Self {
        Self {
            transport: Transport::Tcp,
            kind: Kind::Echo,
            clients,
            script: Box::new(script),
            lockstep: false,
            stride: 1,
            sleeps: false,
            upstream: None,
        }
    }

    pub fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }
}

impl From<Workload> for Plan {
    fn from(workload: Workload) -> Self {
        let mut payloads = Payloads::new(workload.size);
        Self {
            kind: workload.kind,
            ..Self::new(workload.clients, move |_| {
                Exchange::echo(payloads.fresh(), 1)
            })
        }
    }
}

impl Exchange {
    pub fn new(request: impl Into<Bytes>, reply: impl Into<Bytes>, operations: usize) -> Self {
        Self {
            request: request.into(),
            reply: Content::exactly(reply).into(),
            operations,
        }
    }

    /// A pipeline of HTTP requests for one target.
    pub fn get(target: &str, depth: usize, body: Content) -> Self {
        let request = format!("GET {target} HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n");
        Self {
            request: request.repeat(depth).into(),
            reply: Expected::Http(Responses::new(depth, body).into()),
            operations: depth,
        }
    }

    pub fn echo(bytes: impl Into<Bytes>, operations: usize) -> Self {
        let bytes = bytes.into();
        Self::new(bytes.clone(), bytes, operations)
    }
}
