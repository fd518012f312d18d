/// The bytes that have arrived and are not yet taken.
///
/// What a callback leaves is offered again: at once if it took something, and otherwise when more
/// has arrived. The slices borrow the worker's buffer, not the `Input`, so nothing is copied.
#[derive(Debug)]
pub struct Input<'a> {
    bytes: &'a [u8],
    /// This many are known to hold no end of frame, so that a slow one is searched only once.
    pub(crate) searched: usize,
}

impl<'a> Input<'a> {
    /// Wraps bytes, for testing a protocol without a server.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, searched: 0 }
    }

    /// All that is there, without taking it.
    #[inline]
    pub fn peek(&self) -> &'a [u8] {
        self.bytes
    }

    /// Takes `n` bytes, if that many are there.
    #[inline]
    pub fn take(&mut self, n: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.split_off(..n)?;
        self.searched = self.searched.saturating_sub(n);
        Some(taken)
    }

    /// Takes all that is there.
    #[inline]
    pub fn take_all(&mut self) -> &'a [u8] {
        self.searched = 0;
        std::mem::take(&mut self.bytes)
    }

    /// Takes one line, if a whole one is there, and returns it without its LF or CRLF.
    ///
    /// It fails as soon as the line is sure to be longer than `max` bytes.
    ///
    /// ```
    /// let mut input = coreloop::Input::new(b"one\r\ntw");
    /// assert_eq!(input.line(80)?, Some(&b"one"[..]));
    /// assert_eq!(input.line(80)?, None);
    /// # coreloop::Result::<()>::Ok(())
    /// ```
    #[inline]
    pub fn line(&mut self, max: usize) -> Result<Option<&'a [u8]>, FrameTooLarge> {
        let end = memchr::memchr(b'\n', &self.bytes[self.searched..]).map(|at| self.searched + at);
        self.searched = end.unwrap_or(self.bytes.len());
        let line = &self.bytes[..self.searched];
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > max {
            return Err(FrameTooLarge { max });
        }
        Ok(end.and_then(|end| self.take(end + 1)).map(|_| line))
    }
}

/// A frame is longer than allowed. Returned from a callback, it closes the connection with
/// [that reason](crate::CloseReason::FrameTooLarge).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame is longer than {max} bytes")]
pub struct FrameTooLarge {
    /// The most bytes allowed.
    pub max: usize,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_neither_lf_nor_crlf() {
        let line = |bytes| Input::new(bytes).line(3);
        assert_eq!(line(b"abc\n"), Ok(Some(&b"abc"[..])));
        assert_eq!(line(b"abc\r\n"), Ok(Some(&b"abc"[..])));
        assert_eq!(line(b"abc\r"), Ok(None));
        assert_eq!(line(b"abcd"), Err(FrameTooLarge { max: 3 }));
        assert_eq!(line(b"abcd\n"), Err(FrameTooLarge { max: 3 }));
    }

    #[test]
    fn taking_bytes_between_searches_loses_no_line() {
        let mut input = Input {
            bytes: b"abcd\ne\n",
            searched: 3,
        };
        assert_eq!(input.take(2), Some(&b"ab"[..]));
        assert_eq!(input.line(9), Ok(Some(&b"cd"[..])));
        assert_eq!((input.take(3), input.take_all()), (None, &b"e\n"[..]));
    }
}
