//! How much of an HTTP/1 connection's input hyper is given at a time.
//!
//! hyper would read ahead into a buffer of its own. It gets only whole heads, and nothing beyond the
//! request that it is reading. So all other input stays with the connection, where `timeouts.frame` and
//! `limits.max_buffered` apply to it, and where an upgrade finds it. hyper alone interprets the bytes.

use memchr::memchr_iter;

/// The most bytes in a request head, unless `limits.max_frame` is lower.
pub(super) const MAX_HEAD: usize = 64 << 10;
/// The preface of HTTP/2 begins with this, which looks like a head.
pub(super) const HTTP2_HEAD: &[u8] = b"PRI * HTTP/2.0\r\n\r\n";
/// An unfinished head of up to this size is parsed, so that another protocol is refused at once.
const CHECKED_EARLY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Feed {
    /// The next head, of which this many bytes have been searched for its end.
    Head { searched: usize },
    /// The rest of a head, or of a body of known length.
    Exactly(u64),
    /// A chunked body, or a head that hyper will refuse. Each ends with a blank line, if at all. This lasts
    /// until hyper reports the next request, so the head after a chunked body passes in pieces.
    ToBlankLine,
    /// HTTP/2, or the protocol after an upgrade.
    Everything,
}

impl Feed {
    pub(super) const NEXT_HEAD: Self = Self::Head { searched: 0 };

    /// For the body of a request, whose length is known unless it is chunked.
    pub(super) fn for_body(len: Option<u64>) -> Self {
        match len {
            Some(0) => Self::NEXT_HEAD,
            Some(len) => Self::Exactly(len),
            None => Self::ToBlankLine,
        }
    }

    /// The line ends at the start of `input` that are to be dropped. Some clients send one after a body.
    #[inline]
    pub(super) fn skippable(self, input: &[u8]) -> usize {
        let is_line_end = |byte: &&u8| matches!(byte, b'\r' | b'\n');
        match self {
            Self::Head { .. } => input.iter().take_while(is_line_end).count(),
            _ => 0,
        }
    }

    /// How many bytes of `input` may be passed on now, if hyper has `room` for that many.
    #[inline]
    pub(super) fn take(&mut self, input: &[u8], room: usize, max_head: usize) -> usize {
        self.look(input, max_head);
        let input = &input[..input.len().min(room)];
        match *self {
            Self::Head { .. } => 0,
            Self::Exactly(left) => {
                let len = left.min(input.len() as u64);
                *self = Self::for_body(Some(left - len));
                len as usize
            }
            // The blank line may have begun in the last piece.
            Self::ToBlankLine => match input {
                [b'\n', ..] => 1,
                [b'\r', b'\n', ..] => 2,
                _ => end_of_blank_line(input, 0).unwrap_or(input.len()),
            },
            Self::Everything => input.len(),
        }
    }

    /// Ends the wait for a head if `input` begins with a whole one, or with one that will be refused.
    #[inline]
    pub(super) fn look(&mut self, input: &[u8], max_head: usize) {
        let Self::Head { searched } = *self else {
            return;
        };
        let shown = &input[..input.len().min(max_head)];
        *self = match end_of_blank_line(shown, searched.saturating_sub(2).min(shown.len())) {
            Some(len) => Self::Exactly(len as u64),
            None if shown.len() == max_head || is_malformed(shown) => Self::ToBlankLine,
            None => Self::Head {
                searched: shown.len(),
            },
        };
    }
}

/// The position after the first blank line whose preceding LF is at `from` or later.
#[inline]
fn end_of_blank_line(bytes: &[u8], from: usize) -> Option<usize> {
    memchr_iter(b'\n', &bytes[from..]).find_map(|at| match bytes[from + at + 1..] {
        [b'\n', ..] => Some(from + at + 2),
        [b'\r', b'\n', ..] => Some(from + at + 3),
        _ => None,
    })
}

fn is_malformed(start: &[u8]) -> bool {
    let parse = || httparse::Request::new(&mut [httparse::EMPTY_HEADER; 100]).parse(start);
    (1..=CHECKED_EARLY).contains(&start.len()) && !HTTP2_HEAD.starts_with(start) && parse().is_err()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Passes `bytes` on as they arrive in pieces of `step`, and returns the end of each piece that hyper gets.
    fn ends(mut feed: Feed, bytes: &[u8], step: usize) -> Vec<usize> {
        let (mut taken, mut ends) = (0, Vec::new());
        for arrived in (step..bytes.len() + step).step_by(step) {
            let arrived = arrived.min(bytes.len());
            while let len @ 1.. = feed.take(&bytes[taken..arrived], 1000, 100) {
                taken += len;
                ends.push(taken);
            }
        }
        ends
    }

    #[test]
    fn heads_pass_whole_and_one_at_a_time_however_they_arrive() {
        let bytes = b"GET / HTTP/1.1\r\nA: b\r\n\r\nGET / HTTP/1.0\n\nGET / HTTP/1.1\r\nA";
        for step in 1..=bytes.len() {
            assert_eq!(ends(Feed::NEXT_HEAD, bytes, step), [24, 40]);
        }
    }

    #[test]
    fn a_piece_ends_where_a_chunked_body_does_however_it_arrives() {
        let body = b"4\r\n\r\n\r\n\r\n0\r\nA: b\r\n\r\n";
        let bytes = [&body[..], b"GET / HTTP/1.1\r\n"].concat();
        for step in 1..=bytes.len() {
            assert!(ends(Feed::ToBlankLine, &bytes, step).contains(&body.len()));
        }
    }

    #[test]
    fn what_can_be_no_head_passes_at_once_but_the_start_of_http2_waits() {
        let endless = [&b"GET /"[..], &[b'a'; 95]].concat();
        assert_eq!(ends(Feed::NEXT_HEAD, &endless, 100), [100]);
        assert_eq!(ends(Feed::NEXT_HEAD, b"\x16\x03\x01", 3), [3]);
        assert!(ends(Feed::NEXT_HEAD, b"PRI * HTTP/2.0\r\n", 1).is_empty());
    }
}
