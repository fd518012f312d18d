//! A blocking client that checks every byte.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustls::{ClientConnection, StreamOwned};
use socket2::{SockAddr, Socket, Type};

use crate::load::Transport;

const TIMEOUT: Duration = Duration::from_secs(20);

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub struct Client(Box<dyn Stream>);

impl Client {
    pub fn connect(address: &SockAddr, transport: &Transport) -> Result<Self> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.connect(address)?;
        if !address.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        Ok(Self(match transport {
            Transport::Tls(config) => {
                let session = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
                Box::new(StreamOwned::new(session, socket))
            }
            _ => Box::new(socket),
        }))
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.0.write_all(bytes.as_ref())?;
        Ok(self.0.flush()?)
    }

    /// Sends with a break in the middle, so that an upgrade often finds half a request.
    pub fn send_slowly(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        let (first, second) = bytes.as_ref().split_at(bytes.as_ref().len() / 2);
        self.send(first)?;
        std::thread::sleep(Duration::from_millis(1));
        self.send(second)
    }

    pub fn expect(&mut self, wanted: impl AsRef<[u8]>) -> Result<()> {
        let mut bytes = vec![0; wanted.as_ref().len()];
        self.0.read_exact(&mut bytes)?;
        ensure!(
            bytes == wanted.as_ref(),
            "wrong bytes: {:.100}",
            bytes.escape_ascii().to_string()
        );
        Ok(())
    }

    /// Reads up to the end of an HTTP head.
    pub fn head(&mut self) -> Result<String> {
        let (mut head, mut byte) = (String::new(), [0]);
        while !head.ends_with("\r\n\r\n") {
            self.0.read_exact(&mut byte)?;
            head.push(byte[0].into());
        }
        Ok(head)
    }
}
