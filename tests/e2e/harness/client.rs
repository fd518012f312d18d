use super::{TIMEOUT, millis};
use coreloop_tests::pattern;
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

/// A blocking client that fails its test rather than wait for ever.
pub(crate) struct Client(BufReader<TcpStream>);

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        Self::prepared(address, |_| {})
    }

    /// A client for which the kernel buffers little, at either end.
    pub(crate) fn with_small_buffers(address: SocketAddr) -> Self {
        Self::prepared(address, |socket| {
            socket.set_tcp_mss(1400).unwrap();
            socket.set_recv_buffer_size(8192).unwrap();
            socket.set_send_buffer_size(8192).unwrap();
        })
    }

    pub(crate) fn prepared(address: SocketAddr, prepare: impl FnOnce(&Socket)) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        socket.set_tcp_nodelay(true).unwrap();
        prepare(&socket);
        socket.connect(&address.into()).unwrap();
        Self(BufReader::new(socket.into()))
    }

    /// The other end of a server's outbound connection.
    pub(super) fn accepted(socket: TcpStream) -> Self {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.set_write_timeout(Some(TIMEOUT)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub(crate) fn reader(&mut self) -> &mut impl BufRead {
        &mut self.0
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.socket().local_addr().unwrap()
    }

    /// The same connection, for another thread to write to.
    pub(crate) fn writer(&self) -> Self {
        Self(BufReader::new(self.socket().try_clone().unwrap()))
    }

    #[track_caller]
    pub(crate) fn send(&self, bytes: impl AsRef<[u8]>) {
        self.socket().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    pub(crate) fn say(&self, line: &str) {
        self.send(format!("{line}\n"));
    }

    /// Sends as much of `bytes` as the kernel takes without waiting.
    pub(crate) fn offer(&self, bytes: &[u8]) -> usize {
        self.socket().set_nonblocking(true).unwrap();
        let sent = self.socket().write(bytes).unwrap_or(0);
        self.socket().set_nonblocking(false).unwrap();
        sent
    }

    /// The next line, without its line feed.
    #[track_caller]
    pub(crate) fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        assert_eq!(line.pop(), Some('\n'), "the stream ended after {line:?}");
        line
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, line: &str) -> String {
        self.say(line);
        self.line()
    }

    /// Sends `commands` to the probe, and waits until they have run.
    #[track_caller]
    pub(crate) fn execute(&mut self, commands: &str) {
        assert_eq!(self.ask(&format!("{commands};echo done")), "done");
    }

    #[track_caller]
    pub(crate) fn ping(&mut self) {
        assert_eq!(self.ask("echo ping"), "ping");
    }

    #[track_caller]
    pub(crate) fn take(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    #[track_caller]
    pub(crate) fn expect_pattern(&mut self, len: usize) {
        assert!(self.take(len) == pattern(len), "the bytes differ");
    }

    /// Expects a clean end of the stream, and nothing before it.
    #[track_caller]
    pub(crate) fn expect_end(&mut self) {
        assert_eq!(String::from_utf8_lossy(self.0.fill_buf().unwrap()), "");
    }

    /// Expects a reset, after any bytes.
    #[track_caller]
    pub(crate) fn expect_reset(&mut self) {
        let error = self.0.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }

    /// Expects nothing to arrive for a moment.
    #[track_caller]
    pub(crate) fn expect_silence(&mut self) {
        self.socket().set_read_timeout(Some(millis(100))).unwrap();
        assert_eq!(self.0.fill_buf().unwrap_err().kind(), ErrorKind::WouldBlock);
        self.socket().set_read_timeout(Some(TIMEOUT)).unwrap();
    }

    /// Half-closes the connection, unless the server has reset it already.
    pub(crate) fn end_output(&self) {
        if let Err(error) = self.socket().shutdown(Shutdown::Write) {
            assert_eq!(error.kind(), ErrorKind::NotConnected);
        }
    }

    pub(crate) fn reset(self) {
        SockRef::from(self.socket())
            .set_linger(Some(Duration::ZERO))
            .unwrap();
    }
}
