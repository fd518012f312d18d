//! The example programs, and what clients say to each.

use bytes::Bytes;

use super::server_log::REQUEST_ID;
use crate::harness::Contender;
use crate::load::{
    Content, Exchange, Expected, KIB, Messages, Payloads, Responses, resp, websocket,
};
use crate::suites::servers::HELLO;

pub const FILE: &str = "noise.bin";
pub const FILE_SIZE: usize = 100 * KIB;
pub const DATAGRAM: usize = 256;

const USAGE: &str = "* usage: /nick NAME, with 1 to 64 characters\n";
const SMTP_GREETING: &str = "220 localhost ESMTP\r\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Example {
    Echo,
    Chat,
    Rpc,
    Kv,
    Http,
    Proxy,
    Api,
    Ws,
    Smtp,
}

/// Gives the next exchange, from the connection's index in its group and a unique request id.
pub type Script = Box<dyn FnMut(usize, u64) -> Exchange>;

impl Example {
    pub const ALL: [Self; 9] = [
        Self::Echo,
        Self::Chat,
        Self::Rpc,
        Self::Kv,
        Self::Http,
        Self::Proxy,
        Self::Api,
        Self::Ws,
        Self::Smtp,
    ];

    pub fn contender(self) -> Contender {
        Contender::example(match self {
            Self::Echo => "coreloop-echo",
            Self::Chat => "coreloop-chat",
            Self::Rpc => "coreloop-rpc",
            Self::Kv => "coreloop-kv",
            Self::Http => "coreloop-http",
            Self::Proxy => "coreloop-proxy",
            Self::Api => "coreloop-api",
            Self::Ws => "coreloop-ws",
            Self::Smtp => "coreloop-smtp",
        })
    }

    pub fn name(self) -> &'static str {
        self.contender().name.trim_start_matches("coreloop-")
    }

    /// The script for a new connection of the healthy client with this index.
    pub fn script(self, client: usize, is_bulk: bool) -> Script {
        match self {
            Self::Echo | Self::Proxy => {
                let mut payloads = Payloads::new(if is_bulk { 128 * KIB } else { 4 * DATAGRAM });
                Box::new(move |_, _| Exchange::echo(payloads.fresh(), 1))
            }
            Self::Chat => {
                let mut has_joined = [false; 2];
                Box::new(move |member, request_id| {
                    match (std::mem::replace(&mut has_joined[member], true), member) {
                        // Only a wrong command gets a reply, which shows that the member is in.
                        (false, _) => Exchange::new("/nick ann\n/nick\n", USAGE, 1),
                        (true, 0) => Exchange::new(format!("{request_id}\n/nick\n"), USAGE, 1),
                        (true, _) => Exchange::new("", format!("ann: {request_id}\n"), 1),
                    }
                })
            }
            Self::Rpc => Box::new(|_, request_id| {
                let (text, echo) = (request_id.to_string(), format!("echo {request_id}"));
                let requests = frames(&["sleep 2", "primes 100", &echo]);
                Exchange::new(requests, frames(&["slept", "25", &text]), 3)
            }),
            Self::Kv => {
                let mut store = resp::store(16 * resp::STORE_CLIENTS, 8).script;
                Box::new(move |_, _| store(client))
            }
            Self::Http => Box::new(move |_, request_id| {
                let (path, body) = match is_bulk {
                    true => (FILE, Content::noise(FILE_SIZE)),
                    false => ("hello", Content::exactly(HELLO)),
                };
                Exchange::get(&format!("/{path}?{REQUEST_ID}{request_id}"), 1, body)
            }),
            Self::Api => {
                let mut payloads = Payloads::new(if is_bulk { 128 * KIB } else { 4 * DATAGRAM });
                Box::new(move |_, _| post_echo(payloads.fresh().into()))
            }
            Self::Ws => {
                let mut payloads = Payloads::new(if is_bulk { 128 * KIB } else { 4 * DATAGRAM });
                let mut is_first = true;
                Box::new(move |_, _| {
                    websocket_echo(std::mem::take(&mut is_first), payloads.fresh())
                })
            }
            // Only the bulk client sends mail, which is small, since each message stays on the disk.
            Self::Smtp => {
                let mut is_first = true;
                Box::new(
                    move |_, request_id| match (std::mem::take(&mut is_first), is_bulk) {
                        (true, _) => self.probe(),
                        (false, false) => smtp("NOOP\r\n".into(), &["250 OK\r\n"]),
                        (false, true) => smtp(
                            format!(
                                "MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n{request_id}\r\n.\r\n"
                            ),
                            &[
                                "250 OK\r\n250 OK\r\n354 End the message with <CRLF>.<CRLF>\r\n250 OK\r\n",
                            ],
                        ),
                    },
                )
            }
        }
    }

    /// A short exchange that no other client notices.
    pub fn probe(self) -> Exchange {
        const TEXT: &str = "one byte after another";
        match self {
            Self::Echo | Self::Proxy => Exchange::echo(TEXT, 1),
            Self::Chat => Exchange::new("/nick\n", USAGE, 1),
            Self::Rpc => Exchange::new(frames(&["sleep 20"]), frames(&["slept"]), 1),
            Self::Kv => resp::echo(TEXT.as_bytes()),
            Self::Http => Exchange::get("/hello", 1, Content::exactly(HELLO)),
            Self::Api => post_echo(TEXT.into()),
            Self::Ws => websocket_echo(true, TEXT.as_bytes()),
            Self::Smtp => smtp(
                "HELO client\r\n".into(),
                &[SMTP_GREETING, "250 localhost\r\n"],
            ),
        }
    }

    /// Requests for more than the sockets and `limits.write_high_water` hold.
    pub fn bulk_requests(self) -> Bytes {
        let text = "x".repeat(64 * KIB);
        match self {
            Self::Echo | Self::Proxy => text.repeat(96).into(),
            Self::Chat => "/nick\n".repeat(100_000).into(),
            Self::Rpc => frames(&[&format!("echo {text}")]).repeat(96).into(),
            Self::Kv => resp::echo(text.as_bytes()).request.repeat(96).into(),
            Self::Http => Exchange::get(&format!("/{FILE}"), 64, Content::noise(FILE_SIZE)).request,
            Self::Api => post_echo(text.into()).request.repeat(96).into(),
            Self::Ws => {
                let frames = websocket_echo(false, text.as_bytes()).request.repeat(96);
                [websocket::request("/echo").into_bytes(), frames]
                    .concat()
                    .into()
            }
            Self::Smtp => "EHLO client\r\n".repeat(100_000).into(),
        }
    }
}

pub fn post_echo(body: Bytes) -> Exchange {
    let head = format!(
        "POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    Exchange {
        request: [head.as_bytes(), &body].concat().into(),
        reply: Expected::Http(Responses::new(1, Content::exactly(body)).into()),
        operations: 1,
    }
}

/// A connection's first message follows its handshake at once.
fn websocket_echo(is_first: bool, message: &[u8]) -> Exchange {
    let [sent, echoed] = websocket::frames(message, false);
    let handshake = if is_first {
        websocket::request("/echo")
    } else {
        String::new()
    };
    Exchange {
        request: [handshake.into_bytes(), sent].concat().into(),
        reply: Expected::Messages(Messages::websocket(is_first, echoed).into()),
        operations: 1,
    }
}

fn smtp(commands: String, replies: &[&'static str]) -> Exchange {
    Exchange {
        request: commands.into(),
        reply: Expected::Messages(Messages::smtp(replies).into()),
        operations: 1,
    }
}

pub fn frames(texts: &[&str]) -> Vec<u8> {
    let frame = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    texts.iter().flat_map(frame).collect()
}
