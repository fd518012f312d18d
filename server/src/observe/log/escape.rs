//! Keeping users' text from ending a line, forging a field or steering a terminal.

use std::io::Write;

/// Where in a line some text stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// The message of a text line, where only control characters matter.
    Message,
    /// Between quotes, in either format.
    Quoted,
    /// After `key=` in a text line. The text gets quotes unless it is one plain word.
    Bare,
}

/// Appends `text` in a form that is safe for its place. Escapes are JSON's.
#[inline(always)]
pub(super) fn push_escaped(line: &mut Vec<u8>, text: &str, place: Place) {
    if may_need_escaping(text.as_bytes(), place) {
        rewrite(line, text, place);
    } else {
        push_bytes(line, text.as_bytes());
    }
}

/// Like `extend_from_slice`. Short values are the usual ones, and for them two copies of constant
/// size, which may overlap, cost less than a call of `memcpy`.
#[inline(always)]
pub(super) fn push_bytes(line: &mut Vec<u8>, bytes: &[u8]) {
    #[inline(always)]
    fn in_two<const N: usize>(line: &mut Vec<u8>, bytes: &[u8]) {
        let last = line.len() + bytes.len() - N;
        line.extend_from_slice(&bytes[..N]);
        line.truncate(last);
        line.extend_from_slice(&bytes[bytes.len() - N..]);
    }
    match bytes.len() {
        1 => line.push(bytes[0]),
        2..4 => in_two::<2>(line, bytes),
        4..8 => in_two::<4>(line, bytes),
        8..16 => in_two::<8>(line, bytes),
        16..=32 => in_two::<16>(line, bytes),
        _ => line.extend_from_slice(bytes),
    }
}

/// The same for text that is already there: `line[start..]`.
#[inline(always)]
pub(super) fn escape_from(line: &mut Vec<u8>, start: usize, place: Place) {
    if may_need_escaping(&line[start..], place) {
        let raw = line.split_off(start);
        rewrite(line, &String::from_utf8_lossy(&raw), place);
    }
}

/// Has no branches, so that the compiler can apply it to a vector of bytes.
#[inline(always)]
const fn is_suspect(byte: u8, place: Place) -> bool {
    // 0xc2, 0xd8 and 0xe2 begin the characters beyond ASCII that `is_control` names.
    let starts_control =
        (byte < 0x20) | (byte == 0x7f) | (byte == 0xc2) | (byte == 0xd8) | (byte == 0xe2);
    let ends_quotes = (byte == b'"') | (byte == b'\\');
    let ends_word = (byte == b' ') | (byte == b'=') | (byte >= 0x80);
    starts_control
        | !matches!(place, Place::Message) & ends_quotes
        | matches!(place, Place::Bare) & ends_word
}

/// By place and byte.
static SUSPECTS: [[bool; 256]; 3] = {
    let (mut table, mut n) = ([[false; 256]; 3], 0);
    while n < 3 * 256 {
        let place = [Place::Message, Place::Quoted, Place::Bare][n / 256];
        table[place as usize][n % 256] = is_suspect(n as u8, place);
        n += 1;
    }
    table
};

#[inline(always)]
fn may_need_escaping(text: &[u8], place: Place) -> bool {
    if text.len() >= 16 {
        return long_text_may_need_escaping(text, place);
    }
    let suspects = &SUSPECTS[place as usize];
    text.iter().any(|&byte| suspects[usize::from(byte)]) || place == Place::Bare && text.is_empty()
}

#[inline]
fn long_text_may_need_escaping(text: &[u8], place: Place) -> bool {
    let has_suspect = |chunk: &[u8; 16]| {
        chunk
            .iter()
            .fold(false, |found, &byte| found | is_suspect(byte, place))
    };
    text.as_chunks().0.iter().any(has_suspect) || text.last_chunk().is_some_and(has_suspect)
}

/// Control characters, line separators, and the marks that reorder text on a screen.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cold]
fn rewrite(line: &mut Vec<u8>, text: &str, place: Place) {
    let quote = if place == Place::Bare { "\"" } else { "" };
    line.extend_from_slice(quote.as_bytes());
    let mut copied = 0;
    for (at, c) in text
        .char_indices()
        .filter(|&(_, c)| is_control(c) || place != Place::Message && matches!(c, '"' | '\\'))
    {
        line.extend_from_slice(&text.as_bytes()[copied..at]);
        copied = at + c.len_utf8();
        match c {
            '"' | '\\' => line.extend_from_slice(&[b'\\', c as u8]),
            '\n' => line.extend_from_slice(br"\n"),
            '\r' => line.extend_from_slice(br"\r"),
            '\t' => line.extend_from_slice(br"\t"),
            _ => _ = write!(line, "\\u{:04x}", u32::from(c)),
        }
    }
    line.extend_from_slice(&text.as_bytes()[copied..]);
    line.extend_from_slice(quote.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn escaped(text: &str, place: Place) -> String {
        let mut line = text.as_bytes().to_vec();
        escape_from(&mut line, 0, place);
        String::from_utf8(line).unwrap()
    }

    #[test]
    fn no_control_character_passes_in_any_place() {
        for c in ('\0'..='\u{3000}').filter(|&c| is_control(c)) {
            for place in [Place::Message, Place::Quoted, Place::Bare] {
                for (before, after) in [(1, 1), (0, 40), (20, 20), (40, 0)] {
                    let text = escaped(
                        &format!("{}{c}{}", "a".repeat(before), "b".repeat(after)),
                        place,
                    );
                    assert!(text.bytes().all(|byte| byte.is_ascii_graphic()), "{c:?}");
                }
            }
        }
    }

    #[test]
    fn bytes_of_any_length_are_appended_as_they_are() {
        for len in 0..40 {
            let mut line = vec![0];
            push_bytes(&mut line, &Vec::from_iter(1..=len));
            assert_eq!(line, Vec::from_iter(0..=len));
        }
    }

    #[test]
    fn a_value_cannot_forge_a_field() {
        assert_eq!(escaped("[::1]:80", Place::Bare), "[::1]:80");
        assert_eq!(escaped("x admin=true", Place::Bare), r#""x admin=true""#);
        assert_eq!(escaped("", Place::Bare), r#""""#);
        assert_eq!(
            escaped("é\" a=\\\n\x1b—", Place::Quoted),
            r#"é\" a=\\\n\u001b—"#
        );
        assert_eq!(escaped("say \"hi\"\r\n", Place::Message), r#"say "hi"\r\n"#);
    }
}
