//! What a client says before a message, and the headers that record it.

use coreloop::Address;
use std::net::IpAddr;
use std::time::SystemTime;

/// What the client has said of itself with `EHLO` or `HELO`.
#[derive(Clone)]
pub(crate) struct Hello {
    pub(crate) name: String,
    /// `SMTP`, `ESMTP` or `ESMTPS`, as in RFC 3848.
    pub(crate) protocol: &'static str,
}

pub(crate) struct Envelope {
    pub(crate) hello: Hello,
    pub(crate) sender: String,
    pub(crate) recipients: Vec<String>,
}

impl Envelope {
    /// The headers that go before the message, by RFC 5321 section 4.4.
    pub(crate) fn headers(&self, peer: &Address, hostname: &str, now: SystemTime) -> String {
        let Hello { name, protocol } = &self.hello;
        let peer = match peer.socket_addr().map(|peer| peer.ip().to_canonical()) {
            Some(IpAddr::V4(ip)) => format!(" ([{ip}])"),
            Some(IpAddr::V6(ip)) => format!(" ([IPv6:{ip}])"),
            None => String::new(),
        };
        let date = httpdate::fmt_http_date(now).replace("GMT", "+0000");
        let mut headers = format!("Return-Path: <{}>\n", self.sender);
        headers.extend(
            self.recipients
                .iter()
                .map(|to| format!("Delivered-To: {to}\n")),
        );
        headers
            + &format!("Received: from {name}{peer}\n\tby {hostname} with {protocol};\n\t{date}\n")
    }
}
