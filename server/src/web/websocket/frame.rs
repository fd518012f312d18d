//! The header of a frame, and the ways in which a peer's frames can be wrong.

use super::close_code::CloseCode;
use super::mask::Key;

/// The longest payload of a Close, Ping or Pong frame.
pub(super) const MAX_CONTROL: usize = 125;

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

impl Opcode {
    #[inline(always)]
    pub(super) fn is_control(self) -> bool {
        self as u8 >= Self::Close as u8
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) opcode: Opcode,
    pub(super) is_final: bool,
    /// All zeros in a frame that is not masked.
    pub(super) key: Key,
    /// The length of the header itself.
    pub(super) size: usize,
    /// The length of the payload.
    pub(super) len: usize,
}

impl Header {
    /// `None` if the header is incomplete. A client's frames must be masked, and a server's not.
    #[inline(always)]
    pub(super) fn parse(bytes: &[u8], is_masked: bool) -> Result<Option<Self>, Violation> {
        let Some((&[first, second], rest)) = bytes.split_first_chunk() else {
            return Ok(None);
        };
        let opcode = match first & !FINAL {
            0 => Opcode::Continuation,
            1 => Opcode::Text,
            2 => Opcode::Binary,
            8 => Opcode::Close,
            9 => Opcode::Ping,
            10 => Opcode::Pong,
            _ => return Err(Violation::Reserved),
        };
        if (second & MASKED != 0) != is_masked {
            return Err(Violation::Masking);
        }
        let (is_final, short_len) = (first & FINAL != 0, usize::from(second & !MASKED));
        if opcode.is_control() && (!is_final || short_len > MAX_CONTROL) {
            return Err(Violation::Control);
        }
        let len = match short_len {
            126 => (rest.split_first_chunk())
                .map(|(len, rest)| (usize::from(u16::from_be_bytes(*len)), rest)),
            127 => rest.split_first_chunk().map(|(len, rest)| {
                let len = usize::try_from(u64::from_be_bytes(*len));
                (len.unwrap_or(usize::MAX), rest)
            }),
            _ => Some((short_len, rest)),
        };
        Ok(len.and_then(|(len, rest)| {
            let (&key, payload) = match is_masked {
                true => rest.split_first_chunk()?,
                false => (&[0; 4], rest),
            };
            Some(Self {
                opcode,
                is_final,
                key,
                size: bytes.len() - payload.len(),
                len,
            })
        }))
    }
}

/// Passes `write` the header of a final frame, up to its masking key.
#[inline(always)]
pub(super) fn write_header(opcode: Opcode, len: usize, is_masked: bool, write: impl FnOnce(&[u8])) {
    let (first, masked) = (FINAL | opcode as u8, if is_masked { MASKED } else { 0 });
    match (len, (len as u64).to_be_bytes()) {
        (..126, _) => write(&[first, masked | len as u8]),
        (..0x1_0000, [.., a, b]) => write(&[first, masked | 126, a, b]),
        (_, [a, b, c, d, e, f, g, h]) => write(&[first, masked | 127, a, b, c, d, e, f, g, h]),
    }
}

/// What was wrong with the peer's frames. The text is sent as the reason of the Close frame.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Violation {
    #[error("a frame has a reserved bit or opcode")]
    Reserved,
    #[error("a client must mask its frames, and a server must not")]
    Masking,
    #[error("a control frame is fragmented, or longer than 125 bytes")]
    Control,
    #[error("a continuation frame has no message to continue")]
    NothingToContinue,
    #[error("a message began before the last one had ended")]
    Unfinished,
    #[error("a Close frame has an invalid code")]
    CloseCode,
    #[error("text is not UTF-8")]
    NotUtf8,
    #[error("a message is larger than max_message")]
    TooLarge,
    #[error("a message's frames take more than limits.max_frame")]
    BeyondMaxFrame,
    #[error("a message has too many fragments or control frames")]
    TooManyFrames,
}

impl Violation {
    pub(super) fn code(self) -> CloseCode {
        match self {
            Self::NotUtf8 => CloseCode::INVALID_DATA,
            Self::TooLarge | Self::BeyondMaxFrame | Self::TooManyFrames => CloseCode::TOO_LARGE,
            _ => CloseCode::PROTOCOL_ERROR,
        }
    }
}
