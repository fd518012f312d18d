//! HTTP/1.1, as a client speaks it.

use super::{Client, Process, Program};

pub(crate) const HTTP: &str = env!("CARGO_BIN_EXE_tested-http");
pub(crate) const GATEWAY: &str = env!("CARGO_BIN_EXE_tested-ws");

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    headers: Vec<String>,
    pub(crate) body: Vec<u8>,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.headers.iter().filter_map(|line| line.split_once(':'));
        fields.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then(|| value.trim()))
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// `start` is a method and a target, and `headers` are whole lines.
pub(crate) fn head(start: &str, headers: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: test\r\n{headers}\r\n")
}

pub(crate) fn web_server(toml: &str) -> Process {
    Program::new(HTTP).serve(&format!("threads = 1\npin = false\n{toml}"))
}

impl Client {
    /// A response that has no body.
    #[track_caller]
    pub(crate) fn response_head(&mut self) -> Response {
        let status = self.line().strip_prefix("HTTP/1.1 ").unwrap()[..3]
            .parse()
            .unwrap();
        let lines = std::iter::repeat_with(|| self.line().strip_suffix('\r').unwrap().to_owned());
        Response {
            status,
            headers: lines.take_while(|line| !line.is_empty()).collect(),
            body: Vec::new(),
        }
    }

    #[track_caller]
    pub(crate) fn response(&mut self) -> Response {
        let mut response = self.response_head();
        response.body = self.take(response.header("Content-Length").unwrap().parse().unwrap());
        response
    }

    #[track_caller]
    pub(crate) fn get(&mut self, target: &str, headers: &str) -> Response {
        self.send(head(&format!("GET {target}"), headers));
        self.response()
    }

    #[track_caller]
    pub(crate) fn post(&mut self, target: &str, body: impl AsRef<[u8]>) -> Response {
        let length = format!("Content-Length: {}\r\n", body.as_ref().len());
        self.send(
            [
                head(&format!("POST {target}"), &length).as_bytes(),
                body.as_ref(),
            ]
            .concat(),
        );
        self.response()
    }
}
