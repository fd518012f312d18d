//! Decoding the text that follows `DATA`, by RFC 5321 section 4.5.2.

/// Removes the dots that the client has doubled, turns CRLF into LF, and finds the end.
///
/// Only CRLF ends a line. A bare CR or LF is text, so no dot beside one can end the message and have
/// the rest taken for commands.
#[derive(Default)]
pub(crate) struct DataDecoder {
    state: State,
    size: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    LineStart,
    /// The line so far is a dot.
    Dot,
    /// The line so far is a dot and a CR.
    DotCr,
    Text,
    /// The last byte was a CR, which is held back until the next byte is known.
    Cr,
    Done,
}

impl DataDecoder {
    /// Appends the decoded text to `output`. Returns how many bytes of `input` belong to the message.
    pub(crate) fn decode(&mut self, input: &[u8], output: &mut Vec<u8>) -> usize {
        for (index, &byte) in input.iter().enumerate() {
            self.state = match (self.state, byte) {
                (State::Done, _) => return index,
                (State::LineStart, b'.') => State::Dot,
                (State::Dot, b'\r') => State::DotCr,
                (State::DotCr, b'\n') => State::Done,
                (State::Cr, b'\n') => {
                    output.push(b'\n');
                    self.size += 2;
                    State::LineStart
                }
                (State::Cr | State::DotCr, _) => {
                    output.push(b'\r');
                    self.size += 1;
                    self.text(byte, output)
                }
                _ => self.text(byte, output),
            };
        }
        input.len()
    }

    fn text(&mut self, byte: u8, output: &mut Vec<u8>) -> State {
        if byte == b'\r' {
            return State::Cr;
        }
        // Leading white space would continue the server's own last header, so it begins the body.
        if self.size == 0 && matches!(byte, b' ' | b'\t') {
            output.push(b'\n');
        }
        output.push(byte);
        self.size += 1;
        State::Text
    }

    pub(crate) fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// The size so far as RFC 1870 counts it: with each CRLF, and without doubled dots or the final one.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }
}
