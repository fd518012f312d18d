//! Bytes per second.

use super::kind::Kind;
use super::number::Size;
use crate::error::{Error, quote};
use crate::tree::{Node, Value};

/// A [`Size`], with or without `/s`.
pub(crate) struct Rate;

impl Kind<usize> for Rate {
    fn parse(&self, node: &Node) -> Result<usize, Error> {
        let invalid = |_| node.expected(r#"bytes per second above zero, such as "1MiB/s""#);
        let Some(text) = node.text() else {
            return Size.parse(node).map_err(invalid);
        };
        let amount = without_period(text);
        let Some(bits) = without_bit_unit(amount) else {
            return Size.parse(&node.with(amount)).map_err(invalid);
        };
        let bytes = Size.parse(&node.with(bits)).map_err(invalid)?.div_ceil(8);
        Err(node.error(format_args!(
            "{} looks like bits per second; write bytes, such as {} for an eighth of it",
            quote(text),
            self.print(&bytes),
        )))
    }

    fn print(&self, rate: &usize) -> Value {
        match Size.print(rate) {
            Value::Text(size) => format!("{size}/s").into(),
            bytes => bytes,
        }
    }
}

fn without_period(text: &str) -> &str {
    let is_second = |unit: &str| ["s", "sec", "second"].contains(&&*unit.trim().to_lowercase());
    match text.split_once('/') {
        Some((amount, unit)) if is_second(unit) => amount.trim_end(),
        // Only the capital B distinguishes "MBps" (bytes) from "Mbps" (bits).
        _ if text.ends_with("Bps") => text.trim_end_matches("ps"),
        _ => text,
    }
}

/// `amount` without its unit of bits, if it has one.
/// Sizes ignore letter case, but in a rate `Mb` usually means megabits.
fn without_bit_unit(amount: &str) -> Option<&str> {
    let lower = amount.to_ascii_lowercase();
    // Nobody writes "mib" for bits.
    if amount == lower && amount.ends_with("ib") {
        return None;
    }
    let unit = ["bps", "bits", "bit"]
        .into_iter()
        .find(|unit| lower.ends_with(unit));
    let number = unit.map(|unit| &amount[..amount.len() - unit.len()]);
    number.or(amount.strip_suffix('b')).map(str::trim_end)
}
