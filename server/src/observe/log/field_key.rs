//! The text that precedes a field's value, formatted once for each call site.

use super::escape::{Place, push_escaped};

/// The room for a key. A copy of this constant size takes two instructions, and no call.
const ROOM: usize = 32;

pub(super) struct FieldKey {
    bytes: [u8; ROOM],
    len: usize,
}

impl FieldKey {
    /// `None` if the name is too long.
    pub(super) fn new(name: &str, is_json: bool) -> Option<Self> {
        let mut bytes = Vec::new();
        push_key(&mut bytes, name, is_json);
        let len = bytes.len();
        bytes.resize(len.max(ROOM), 0);
        let bytes = bytes.try_into().ok()?;
        Some(Self { bytes, len })
    }

    #[inline(always)]
    pub(super) fn push_to(&self, line: &mut Vec<u8>) {
        let end = line.len() + self.len;
        line.extend_from_slice(&self.bytes);
        line.truncate(end);
    }
}

/// Appends ` name=`, or `"name":` for JSON.
#[inline(never)]
pub(super) fn push_key(line: &mut Vec<u8>, name: &str, is_json: bool) {
    let (before, after) = if is_json { ("\"", "\":") } else { (" ", "=") };
    line.extend_from_slice(before.as_bytes());
    push_escaped(line, name, Place::Quoted);
    line.extend_from_slice(after.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_kept_as_it_would_be_written_unless_it_is_too_long() {
        for (name, is_json, expected) in [("n", false, "x n="), ("a\"b", true, r#"x"a\"b":"#)] {
            let mut line = b"x".to_vec();
            FieldKey::new(name, is_json).unwrap().push_to(&mut line);
            assert_eq!(line, expected.as_bytes());
        }
        assert!(FieldKey::new(&"n".repeat(ROOM - 2), false).is_some());
        assert!(FieldKey::new(&"n".repeat(ROOM - 1), false).is_none());
    }
}
