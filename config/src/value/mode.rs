//! The permissions of a file.

use super::kind::Kind;
use crate::error::Error;
use crate::tree::{Node, Value};

const ALL: u32 = 0o777;

/// Octal digits, as `chmod` takes them.
pub(crate) struct Mode;

impl Kind<u32> for Mode {
    fn parse(&self, node: &Node) -> Result<u32, Error> {
        let mode = match node.value {
            Value::Octal(bits) => u32::try_from(bits).ok().filter(|&bits| bits <= ALL),
            Value::Integer(number) => from_decimal(number, node)?,
            _ => {
                (node.text()).and_then(|text| from_digits(text.strip_prefix("0o").unwrap_or(text)))
            }
        };
        mode.ok_or_else(|| node.expected(r#"octal permissions up to "777", such as "660""#))
    }

    fn print(&self, mode: &u32) -> Value {
        format!("{mode:04o}").into()
    }
}

/// Reads a mode that was written as a plain number. 660 can only be octal digits, but 420 is
/// ambiguous: it is also how JSON and generated files write `0o644`.
fn from_decimal(number: i128, node: &Node) -> Result<Option<u32>, Error> {
    let as_digits = from_digits(&number.to_string());
    let as_bits = u32::try_from(number).ok().filter(|&bits| bits <= ALL);
    match (as_digits, as_bits) {
        (Some(digits), Some(bits)) if digits != bits => Err(node.error(format_args!(
            r#"{number} may be octal or decimal; write "{digits:03o}" or "{bits:03o}", in quotes"#
        ))),
        (None, Some(bits)) => Err(node.error(format_args!(
            r#"{number} is not octal; if it is decimal, write "{bits:03o}", in quotes"#
        ))),
        _ => Ok(as_digits),
    }
}

fn from_digits(text: &str) -> Option<u32> {
    // To chmod, "+660" adds to the permissions.
    let mode = u32::from_str_radix(text, 8).ok();
    mode.filter(|&mode| mode <= ALL && !text.starts_with('+'))
}
