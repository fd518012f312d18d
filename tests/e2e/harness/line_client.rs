use super::TlsClient;
use coreloop_tests::pattern;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

/// The line-based calls of a [`Client`](super::Client), for other streams. They never read ahead.
pub(crate) trait LineClient: Read + Write {
    #[track_caller]
    fn say(&mut self, line: &str) {
        self.write_all(format!("{line}\n").as_bytes()).unwrap();
        self.flush().unwrap();
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let (mut line, mut byte) = (Vec::new(), [0]);
        loop {
            self.read_exact(&mut byte).unwrap();
            match byte {
                [b'\n'] => return String::from_utf8(line).unwrap(),
                [byte] => line.push(byte),
            }
        }
    }

    #[track_caller]
    fn ask(&mut self, line: &str) -> String {
        self.say(line);
        self.line()
    }

    #[track_caller]
    fn ping(&mut self) {
        assert_eq!(self.ask("echo ping"), "ping");
    }

    #[track_caller]
    fn expect_pattern(&mut self, len: usize) {
        let mut bytes = vec![0; len];
        self.read_exact(&mut bytes).unwrap();
        assert!(bytes == pattern(len), "the bytes differ");
    }

    /// Under TLS, only `close_notify` is a clean end.
    #[track_caller]
    fn expect_end(&mut self) {
        assert_eq!(self.read(&mut [0]).unwrap(), 0);
    }
}

impl LineClient for TlsClient {}
impl LineClient for UnixStream {}
