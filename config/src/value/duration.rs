//! Lengths of time.

use std::time::Duration;

use super::kind::Kind;
use crate::error::{Error, quote};
use crate::tree::{Node, Value};

/// A duration with its unit, or zero.
pub(crate) struct Delay;

impl Kind<Duration> for Delay {
    fn parse(&self, node: &Node) -> Result<Duration, Error> {
        match node.integer() {
            Some(0) => return Ok(Duration::ZERO),
            Some(n @ 1..) => {
                let problem = format!(r#"{n} has no unit; write "{n}s" or "{n}ms""#);
                return Err(node.error(problem));
            }
            _ => {}
        }
        let invalid = || node.expected(r#"a duration, such as "500ms", "30s" or "1h 30m""#);
        let text = node.text().filter(|text| !text.is_empty());
        let mut rest = text.ok_or_else(invalid)?;

        // Each term is parsed alone, because humantime reads "1 5s" as 15 s and can panic on a huge sum.
        let mut total = Duration::ZERO;
        while !rest.is_empty() {
            let number = take(&mut rest, |c| c.is_ascii_digit() || c == '.');
            let unit = match take(&mut rest, char::is_alphabetic) {
                "M" => {
                    let minutes = quote(&format!("{number}min"));
                    let problem = format!(r#""M" may mean minutes or months; write {minutes}"#);
                    return Err(node.error(problem));
                }
                "" => return Err(invalid()),
                unit => unit.to_lowercase(),
            };
            let term = humantime::parse_duration(&format!("{number}{}", shorten(&unit)));
            total = total.saturating_add(term.map_err(|_| invalid())?);
        }
        Ok(total)
    }

    fn print(&self, duration: &Duration) -> Value {
        humantime::format_duration(*duration).to_string().into()
    }
}

/// A duration above zero.
pub(crate) struct Timeout;

impl Kind<Duration> for Timeout {
    fn parse(&self, node: &Node) -> Result<Duration, Error> {
        match Delay.parse(node)? {
            Duration::ZERO => Err(node.error(r#"zero may mean "at once" or "never"; set a time"#)),
            duration => Ok(duration),
        }
    }

    fn print(&self, duration: &Duration) -> Value {
        Delay.print(duration)
    }
}

/// Cuts the `wanted` characters off the front of `rest`, and the spaces after them.
fn take<'a>(rest: &mut &'a str, wanted: fn(char) -> bool) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = after.trim_start();
    taken
}

/// Abbreviates the names of units that humantime does not know.
fn shorten(unit: &str) -> &str {
    match unit.trim_end_matches('s') {
        "millisecond" | "msec" => "ms",
        "microsecond" | "μ" => "us",
        "nanosecond" => "ns",
        _ => unit,
    }
}
