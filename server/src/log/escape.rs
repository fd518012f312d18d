//! Keeping users' text from ending a line, forging a field or steering a terminal.

use std::io::Write;

/// Where in a line some text stands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// The message of a text line, where only control characters matter.
    Message,
    /// Between quotes, in either format.
    Quoted,
    /// After `key=` in a text line. It gets quotes unless it is one plain word.
    Bare,
}

/// Makes `line[start..]`, which is UTF-8, safe for its place. Escapes are JSON's.
#[inline]
pub(super) fn escape_from(line: &mut Vec<u8>, start: usize, place: Place) {
    if may_need_care(&line[start..], place) || place == Place::Bare && start == line.len() {
        rewrite(line, start, place);
    }
}

/// Looks at every byte without branching, which the compiler turns into vector instructions.
#[inline]
fn may_need_care(text: &[u8], place: Place) -> bool {
    // 0xc2, 0xd8 and 0xe2 begin the characters beyond ASCII that `is_control` names.
    let starts_control = |byte: u8| {
        (byte < 0x20) | (byte == 0x7f) | (byte == 0xc2) | (byte == 0xd8) | (byte == 0xe2)
    };
    let ends_quotes = |byte: u8| (place != Place::Message) & ((byte == b'"') | (byte == b'\\'));
    let ends_word =
        |byte: u8| (place == Place::Bare) & ((byte == b' ') | (byte == b'=') | (byte >= 0x80));
    text.iter().fold(false, |found, &byte| {
        found | starts_control(byte) | ends_quotes(byte) | ends_word(byte)
    })
}

/// Control characters, line separators, and the marks that reorder text on a screen.
fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cold]
fn rewrite(line: &mut Vec<u8>, start: usize, place: Place) {
    let raw = line.split_off(start);
    let text = String::from_utf8_lossy(&raw);
    let quote = if place == Place::Bare { "\"" } else { "" };
    line.extend_from_slice(quote.as_bytes());
    let mut copied = 0;
    for (at, c) in text
        .char_indices()
        .filter(|&(_, c)| is_control(c) || place != Place::Message && matches!(c, '"' | '\\'))
    {
        line.extend_from_slice(text[copied..at].as_bytes());
        copied = at + c.len_utf8();
        match c {
            '"' | '\\' => line.extend_from_slice(&[b'\\', c as u8]),
            '\n' => line.extend_from_slice(br"\n"),
            '\r' => line.extend_from_slice(br"\r"),
            '\t' => line.extend_from_slice(br"\t"),
            _ => _ = write!(line, "\\u{:04x}", u32::from(c)),
        }
    }
    line.extend_from_slice(text[copied..].as_bytes());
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
                assert!(
                    escaped(&format!("a{c}b"), place)
                        .bytes()
                        .all(|byte| byte.is_ascii_graphic()),
                    "{c:?}"
                );
            }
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
