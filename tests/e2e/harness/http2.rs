//! HTTP/2 in the clear, through the `h2` crate.

use super::TIMEOUT;
use axum::body::Bytes;
use axum::http::Request;
use h2::SendStream;
use h2::client::{ResponseFuture, SendRequest};
use std::net::SocketAddr;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};

/// One connection, which a thread of its own keeps going.
pub(crate) struct Http2Client {
    sender: SendRequest<Bytes>,
    runtime: Runtime,
}

impl Http2Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (sender, connection) = runtime.block_on(async {
            let socket = TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            h2::client::handshake(socket).await.unwrap()
        });
        runtime.spawn(connection);
        Self { sender, runtime }
    }

    /// Sends a request's head. Its body stays open.
    pub(crate) fn begin(
        &self,
        method: &str,
        uri: &str,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        let request = Request::builder().method(method).uri(uri).body(()).unwrap();
        self.wait(self.sender.clone().ready())?
            .send_request(request, false)
    }

    /// Expects a 200, and returns its whole body.
    pub(crate) fn body(&self, response: ResponseFuture) -> Result<Vec<u8>, h2::Error> {
        let response = self.wait(response)?;
        assert_eq!(response.status(), 200);
        let (mut body, mut bytes) = (response.into_body(), Vec::new());
        while let Some(data) = self.wait(body.data()) {
            let data = data.expect("a response broke off");
            body.flow_control().release_capacity(data.len()).unwrap();
            bytes.extend_from_slice(&data);
        }
        Ok(bytes)
    }

    fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let limited = async { tokio::time::timeout(TIMEOUT, future).await };
        self.runtime.block_on(limited).unwrap()
    }
}
