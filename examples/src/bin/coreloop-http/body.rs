//! Finding the end of a request's body.

use crate::status::Status;

/// The longest line for a chunk's size with its extensions, or for a trailer field.
const MAX_LINE: usize = 4096;

/// The next part of a body, with its offset from the start of the request.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    End(usize),
    Chunk(usize),
    /// The CRLF after a chunk's data.
    AfterChunk(usize),
    Trailer(usize),
}

pub(crate) struct Body(Progress);

impl Body {
    pub(crate) fn new(progress: Progress) -> Self {
        Self(progress)
    }

    /// Continues the scan of `request`, and returns its length once all of it has arrived.
    #[inline]
    pub(crate) fn advance(&mut self, request: &[u8], max: usize) -> Result<Option<usize>, Status> {
        use Progress::*;
        loop {
            let (End(at) | Chunk(at) | AfterChunk(at) | Trailer(at)) = self.0;
            let line = match (self.0, request.get(at..)) {
                (End(_), Some(_)) => return Ok(Some(at)),
                (_, Some(rest)) => line(rest)?,
                (_, None) => None,
            };
            let Some(line) = line else {
                return if at > max || request.len() >= max {
                    Err(Status::BODY_TOO_LARGE)
                } else {
                    Ok(None)
                };
            };
            let next = at + line.len() + 2;
            self.0 = match (self.0, line) {
                (AfterChunk(_), []) => Chunk(next),
                (Trailer(_), []) => End(next),
                (Trailer(_), _) if is_field(line) => Trailer(next),
                (Chunk(_), [first, ..]) if first.is_ascii_hexdigit() => {
                    match httparse::parse_chunk_size(&request[at..next]) {
                        Ok(httparse::Status::Complete((_, 0))) => Trailer(next),
                        Ok(httparse::Status::Complete((_, size))) => {
                            AfterChunk(next.saturating_add(size.try_into().unwrap_or(max)))
                        }
                        _ => return Err(Status::BAD_REQUEST),
                    }
                }
                _ => return Err(Status::BAD_REQUEST),
            };
        }
    }
}

/// Whether `line` begins with a name and a colon.
fn is_field(line: &[u8]) -> bool {
    let colon = line.iter().position(|&byte| byte == b':');
    colon.is_some_and(|at| at > 0 && line[..at].iter().all(u8::is_ascii_graphic))
}

/// The first line of `bytes`, without its CRLF. A CR or LF alone is an error.
fn line(bytes: &[u8]) -> Result<Option<&[u8]>, Status> {
    let len = bytes
        .iter()
        .take(MAX_LINE)
        .take_while(|byte| !b"\r\n".contains(byte))
        .count();
    match &bytes[len..] {
        [b'\r', b'\n', ..] => Ok(Some(&bytes[..len])),
        [] | [b'\r'] => Ok(None),
        _ => Err(Status::BAD_REQUEST),
    }
}
