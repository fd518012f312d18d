//! The responses to a pipeline of HTTP requests. Servers differ in their headers, so these are parsed.

use anyhow::{Result, ensure};
use httparse::{EMPTY_HEADER, Response, Status};

use super::Content;

/// Each response must be a 200 with the same body, and announce its length.
#[derive(Clone)]
pub struct Responses {
    left: usize,
    body: Content,
    /// The start of a head whose end has not arrived.
    head: Vec<u8>,
    /// The rest of the body whose head has been checked.
    arriving: Option<Content>,
}

impl Responses {
    pub fn new(count: usize, body: Content) -> Self {
        Self {
            left: count,
            body,
            head: Vec::new(),
            arriving: None,
        }
    }

    /// Says whether all have now arrived.
    pub fn receive(&mut self, mut bytes: &[u8]) -> Result<bool> {
        while !bytes.is_empty() {
            ensure!(self.left > 0, "the reply is too long");
            let Some(body) = &mut self.arriving else {
                bytes = self.receive_head(bytes)?;
                continue;
            };
            let (part, rest) = bytes.split_at(body.left().min(bytes.len()));
            if body.receive(part)? {
                self.arriving = None;
                self.left -= 1;
            }
            bytes = rest;
        }
        Ok(self.left == 0)
    }

    /// Returns the bytes that follow the head.
    fn receive_head<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let known = self.head.len();
        let so_far = match known {
            0 => bytes,
            _ => &[&self.head, bytes].concat(),
        };
        let Some(size) = check_head(so_far, self.body.left())? else {
            self.head.extend_from_slice(bytes);
            return Ok(&[]);
        };
        self.head.clear();
        self.arriving = Some(self.body.clone());
        Ok(&bytes[size - known..])
    }
}

/// Gives the size of the head, if the head is complete.
fn check_head(bytes: &[u8], body_len: usize) -> Result<Option<usize>> {
    let mut headers = [EMPTY_HEADER; 16];
    let mut response = Response::new(&mut headers);
    let Status::Complete(size) = response.parse(bytes)? else {
        return Ok(None);
    };
    let len = (response.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
    ensure!(
        response.code == Some(200) && len == Some(body_len),
        "expected a 200 of {body_len} bytes, not {:?}",
        String::from_utf8_lossy(&bytes[..size])
    );
    Ok(Some(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi";

    fn expect(count: usize) -> Responses {
        Responses::new(count, Content::exactly("hi"))
    }

    #[test]
    fn last_byte_completes_them_however_they_are_split() {
        let bytes = GOOD.repeat(2).into_bytes();
        for size in 1..=bytes.len() {
            let mut responses = expect(2);
            let done = bytes
                .chunks(size)
                .map(|part| responses.receive(part).unwrap());
            assert_eq!(
                done.take_while(|done| !done).count(),
                (bytes.len() - 1) / size
            );
        }
    }

    #[test]
    fn wrong_status_length_or_body_is_caught() {
        for (good, bad) in [("200", "404"), (": 2", ": 3"), ("hi", "ho"), ("hi", "hi!")] {
            assert!(
                expect(1)
                    .receive(GOOD.replace(good, bad).as_bytes())
                    .is_err(),
                "{bad}"
            );
        }
    }
}
