//! What a worker's descriptors are watched under.

use crate::conn::ConnId;

/// What an event from epoll is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token {
    Conn(ConnId),
    /// A listening socket, by its index in the acceptor.
    Listener(u32),
    /// A UDP socket, by its key.
    Udp(u32),
    /// The descriptor of a source, by its key.
    Source(u32),
    /// The timer that follows the wall clock.
    WallClock,
}

/// A connection's id is its own token. The others fit below the lowest id, with their kind above
/// their 32 bits of index.
impl From<Token> for u64 {
    #[inline]
    fn from(token: Token) -> Self {
        let (kind, index) = match token {
            Token::Conn(id) => return id.into(),
            Token::Listener(index) => (0, index),
            Token::Udp(key) => (1, key),
            Token::Source(key) => (2, key),
            Token::WallClock => (3, 0),
        };
        kind << 32 | Self::from(index)
    }
}

impl From<u64> for Token {
    #[inline(always)]
    fn from(bits: u64) -> Self {
        match (ConnId::from_bits(bits), bits >> 32, bits as u32) {
            (Some(id), ..) => Self::Conn(id),
            (None, 0, index) => Self::Listener(index),
            (None, 1, key) => Self::Udp(key),
            (None, 2, key) => Self::Source(key),
            (None, ..) => Self::WallClock,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_token_comes_back_as_itself() {
        let lowest = ConnId::from_bits(1 << 34).unwrap();
        let kinds = [Token::Listener, Token::Udp, Token::Source];
        let indexed = kinds.into_iter().flat_map(|kind| [0, u32::MAX].map(kind));
        for token in indexed.chain([Token::Conn(lowest), Token::WallClock]) {
            assert_eq!(Token::from(u64::from(token)), token);
        }
    }
}
