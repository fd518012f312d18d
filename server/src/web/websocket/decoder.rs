//! Finding messages and control frames in a connection's input.
//!
//! An unfinished message stays in the input, where the engine counts its memory and its time. The
//! decoder only remembers how far it has checked, so each byte is looked at twice at most: when it
//! arrives, and when its message is complete.

use super::close_code::CloseCode;
use super::frame::{Header, Opcode, Violation};
use super::mask::{self, Key};
use super::message::Message;

/// The highest `max_message`. With it, all offsets fit in 32 bits.
pub(super) const LARGEST_MESSAGE: usize = 1 << 30;
/// A message's frames may take twice `max_message`, and this many bytes more.
const SPARE_FRAMING: usize = 64 << 10;
/// A worker keeps a buffer of up to this size between messages.
const KEPT_BUFFER: usize = 1 << 20;

#[derive(Debug, PartialEq)]
pub(super) enum Event<'a> {
    Message(Message<'a>),
    Ping(&'a [u8]),
    Pong,
    Close(CloseCode, &'a str),
}

/// An event, and how many bytes to take from the input for it. That is none for a control frame
/// between fragments, which is taken with their message.
pub(super) type Decoded<'a> = Result<Option<(Event<'a>, usize)>, Violation>;

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) is_masked: bool,
    pub(super) max_message: usize,
    /// The most input that the engine will hold.
    pub(super) max_frame: usize,
}

#[derive(Default)]
pub(super) struct Decoder {
    /// Where the first incomplete frame begins. This is zero until a first fragment is complete.
    next: u32,
    /// The message's payload before `next`.
    gathered: u32,
    /// How much of the payload at `next` has been checked for UTF-8.
    checked: u32,
    /// The start of a character whose end has yet to come, padded with zeros.
    split_char: [u8; 3],
    is_text: bool,
}

/// The buffer into which payloads are unmasked. All connections of a worker share one.
#[derive(Default)]
pub(super) struct Scratch(Vec<u8>);

#[cfg(feature = "upgrade")]
impl Decoder {
    pub(super) fn save(&self) -> crate::saved::websocket::Message {
        crate::saved::websocket::Message {
            framed: self.next,
            payload: self.gathered,
            checked: self.checked,
            split_char: self.split_char,
            is_text: self.is_text,
        }
    }

    pub(super) fn restore(saved: &crate::saved::websocket::Message) -> Self {
        Self {
            next: saved.framed,
            gathered: saved.payload,
            checked: saved.checked,
            split_char: saved.split_char,
            is_text: saved.is_text,
        }
    }
}

impl Decoder {
    /// A shortcut for the usual case: a valid message in one frame, all of which has come at once.
    /// Returns it and the length of its frame. For all else, call [`decode`](Self::decode).
    #[inline(always)]
    pub(super) fn whole_message<'a>(
        &self,
        bytes: &'a [u8],
        rules: Rules,
        scratch: &'a mut Scratch,
    ) -> Option<(Message<'a>, usize)> {
        if self.next | self.checked != 0 || !matches!(bytes.first(), Some(0x81 | 0x82)) {
            return None;
        }
        let header = Header::parse(bytes, rules.is_masked).ok()??;
        let payload = bytes[header.size..].get(..header.len)?;
        let payload = match rules.is_masked {
            _ if header.len > rules.max_message => return None,
            true => scratch.unmask(header.key, payload),
            false => payload,
        };
        let message = message(header.opcode == Opcode::Text, payload).ok()?;
        Some((message, header.size + header.len))
    }

    /// `bytes` must begin with all that earlier calls were given and did not take.
    pub(super) fn decode<'a>(
        &mut self,
        bytes: &'a [u8],
        rules: Rules,
        scratch: &'a mut Scratch,
    ) -> Decoded<'a> {
        loop {
            let start = self.next as usize;
            // A reload may have lowered `max_frame` below what has been checked.
            let rest = bytes.get(start..).ok_or(Violation::BeyondMaxFrame)?;
            let Some(header) = Header::parse(rest, rules.is_masked)? else {
                return match bytes.len() < rules.max_frame {
                    true => Ok(None),
                    false => Err(Violation::BeyondMaxFrame),
                };
            };
            let end = self.admit(header, rules)?;
            let payload = &bytes[start + header.size..end.min(bytes.len())];
            let is_complete = payload.len() == header.len;
            if header.opcode.is_control() {
                if !is_complete {
                    return Ok(None);
                }
                let taken = if start == 0 { end } else { 0 };
                self.next = (end - taken) as u32;
                let payload = scratch.unmask(header.key, payload);
                return Ok(Some((control(header.opcode, payload)?, taken)));
            }
            if is_complete && header.is_final {
                let Self {
                    gathered, is_text, ..
                } = std::mem::take(self);
                let joined = scratch.first(gathered as usize + header.len);
                join(&bytes[..end], rules.is_masked, joined);
                return Ok(Some((Event::Message(message(is_text, joined)?), end)));
            }
            if self.is_text {
                self.check_text(header.key, payload, scratch)?;
            }
            if !is_complete {
                return Ok(None);
            }
            self.gathered += header.len as u32;
            (self.next, self.checked) = (end as u32, 0);
        }
    }

    /// Where the frame ends that [`decode`](Self::decode) waits for, if its header has come.
    pub(super) fn awaited_end(&self, bytes: &[u8], rules: Rules) -> Option<usize> {
        let start = self.next as usize;
        let header = Header::parse(bytes.get(start..)?, rules.is_masked).ok()??;
        Some(start + header.size + header.len)
    }

    /// Checks that a frame with this header may come next, and returns where it ends.
    fn admit(&mut self, header: Header, rules: Rules) -> Result<usize, Violation> {
        match (header.opcode, self.next) {
            (Opcode::Continuation, 0) => return Err(Violation::NothingToContinue),
            (Opcode::Text | Opcode::Binary, 0) => self.is_text = header.opcode == Opcode::Text,
            (Opcode::Text | Opcode::Binary, _) => return Err(Violation::Unfinished),
            _ => {}
        }
        if !header.opcode.is_control() && header.len > rules.max_message - self.gathered as usize {
            return Err(Violation::TooLarge);
        }
        match self.next as usize + header.size + header.len {
            end if end > rules.max_frame => Err(Violation::BeyondMaxFrame),
            end if end > 2 * rules.max_message + SPARE_FRAMING => Err(Violation::TooManyFrames),
            end => Ok(end),
        }
    }

    /// Checks the part of an unfinished text that is new, so that bad text fails at once.
    fn check_text(
        &mut self,
        key: Key,
        payload: &[u8],
        scratch: &mut Scratch,
    ) -> Result<(), Violation> {
        let (checked, kept) = (self.checked as usize, self.split_char);
        let kept = &kept[..kept.iter().take_while(|&&byte| byte != 0).count()];
        let new = &payload[checked..];
        let text = scratch.first(kept.len() + new.len());
        text[..kept.len()].copy_from_slice(kept);
        mask::copy(mask::key_at(key, checked), new, &mut text[kept.len()..]);
        let rest = match simdutf8::compat::from_utf8(text) {
            Ok(_) => &[],
            Err(error) if error.error_len().is_none() => &text[error.valid_up_to()..],
            Err(_) => return Err(Violation::NotUtf8),
        };
        (self.checked, self.split_char) = (payload.len() as u32, [0; 3]);
        self.split_char[..rest.len()].copy_from_slice(rest);
        Ok(())
    }
}

/// Unmasks the fragments among `frames`, which have been checked, into `joined`.
fn join(mut frames: &[u8], is_masked: bool, mut joined: &mut [u8]) {
    while let Ok(Some(header)) = Header::parse(frames, is_masked) {
        let payload;
        (payload, frames) = frames[header.size..].split_at(header.len);
        if !header.opcode.is_control() {
            mask::copy(header.key, payload, joined);
            joined = &mut joined[payload.len()..];
        }
    }
}

#[inline(always)]
fn message(is_text: bool, payload: &[u8]) -> Result<Message<'_>, Violation> {
    match is_text {
        true => text(payload).map(Message::Text),
        false => Ok(Message::Binary(payload)),
    }
}

#[inline]
fn text(payload: &[u8]) -> Result<&str, Violation> {
    simdutf8::basic::from_utf8(payload).map_err(|_| Violation::NotUtf8)
}

fn control(opcode: Opcode, payload: &[u8]) -> Result<Event<'_>, Violation> {
    Ok(match (opcode, payload) {
        (Opcode::Ping, _) => Event::Ping(payload),
        (Opcode::Pong, _) => Event::Pong,
        (_, []) => Event::Close(CloseCode::NO_STATUS, ""),
        (_, [_]) => return Err(Violation::CloseCode),
        (_, [high, low, reason @ ..]) => {
            let code = CloseCode::new(u16::from_be_bytes([*high, *low]));
            Event::Close(code.ok_or(Violation::CloseCode)?, text(reason)?)
        }
    })
}

impl Scratch {
    /// Frees a buffer that only a very large message has needed.
    #[inline(always)]
    pub(super) fn trim(&mut self) {
        if self.0.len() > KEPT_BUFFER {
            self.0 = Vec::new();
        }
    }

    #[inline(always)]
    fn unmask(&mut self, key: Key, payload: &[u8]) -> &[u8] {
        let unmasked = self.first(payload.len());
        mask::copy(key, payload, unmasked);
        unmasked
    }

    /// The first `len` bytes of the buffer, which hold anything.
    #[inline(always)]
    fn first(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len {
            self.grow(len);
        }
        &mut self.0[..len]
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        self.0 = vec![0; len.max((2 * self.0.len()).min(KEPT_BUFFER))];
    }
}
