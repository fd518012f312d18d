//! The two formats of a line.
//!
//! ```text
//! 2027-01-01T09:30:00.000123Z INFO worker-0 app: span{id=7}: hello user="ann" n=3
//! {"time":"…","level":"INFO","thread":"worker-0","target":"app","spans":[{"name":"span","fields":{"id":7}}],"fields":{"message":"hello","user":"ann","n":3}}
//! ```

use super::escape::{Place, escape_from};
use coreloop_config::Format;
use std::error::Error;
use std::io::Write;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fmt, iter, thread};
use tracing::Level;
use tracing::field::{Field, Visit};

/// What the lines of one thread begin with.
pub(super) struct Stamp {
    second: u64,
    /// That second, as far as the decimal point.
    date: Vec<u8>,
    thread: Vec<u8>,
}

impl Stamp {
    pub(super) fn new() -> Self {
        let current = thread::current();
        let mut thread = current
            .name()
            .map_or_else(|| format!("{:?}", current.id()), str::to_owned)
            .into_bytes();
        escape_from(&mut thread, 0, Place::Quoted);
        Self {
            second: u64::MAX,
            date: Vec::new(),
            thread,
        }
    }

    #[inline]
    fn push_time(&mut self, line: &mut Vec<u8>) {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        if now.as_secs() != self.second {
            self.second = now.as_secs();
            self.date = jiff::Timestamp::from_second(self.second as i64)
                .unwrap_or_default()
                .to_string()
                .into_bytes();
            self.date.pop(); // The "Z".
        }
        line.extend_from_slice(&self.date);
        let digit = |unit| b'0' + (now.subsec_micros() / unit % 10) as u8;
        line.extend_from_slice(&[
            b'.',
            digit(100_000),
            digit(10_000),
            digit(1000),
            digit(100),
            digit(10),
            digit(1),
            b'Z',
        ]);
    }
}

/// A line in the making: `begin`, then any spans, then `open_fields`, the fields and `end`.
pub(super) struct Line<'a> {
    bytes: &'a mut Vec<u8>,
    json: bool,
}

impl<'a> Line<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a mut Vec<u8>, format: Format) -> Self {
        Self {
            bytes,
            json: format == Format::Json,
        }
    }

    #[inline]
    pub(super) fn begin(&mut self, stamp: &mut Stamp, level: Level, target: &str) {
        self.either("", r#"{"time":""#);
        stamp.push_time(self.bytes);
        self.either(" ", r#"","level":""#);
        self.push(level.as_str());
        self.either(" ", r#"","thread":""#);
        self.bytes.extend_from_slice(&stamp.thread);
        self.either(" ", r#"","target":""#);
        self.name(target);
        self.either(":", "\"");
    }

    /// `fields` were made by another `Line` of the same format.
    pub(super) fn span<'f>(
        &mut self,
        first: bool,
        name: &str,
        fields: impl Iterator<Item = &'f [u8]>,
    ) {
        self.either(
            " ",
            if first {
                r#","spans":[{"name":""#
            } else {
                r#",{"name":""#
            },
        );
        self.name(name);
        self.either("{", r#"","fields":{"#);
        for (field, n) in fields.zip(0..) {
            self.bytes
                .extend_from_slice(if n == 0 { &field[1..] } else { field });
        }
        self.either("}:", "}}");
    }

    #[inline]
    pub(super) fn open_fields(&mut self, after_spans: bool) {
        self.either(
            "",
            if after_spans {
                r#"],"fields":{"#
            } else {
                r#","fields":{"#
            },
        );
    }

    #[inline]
    pub(super) fn end(&mut self) {
        self.either("\n", "}}\n");
    }

    #[inline]
    pub(super) fn number(&mut self, name: &str, number: impl itoa::Integer) {
        self.key(name);
        self.push(itoa::Buffer::new().format(number));
    }

    /// A field that `write` formats.
    #[inline]
    pub(super) fn text(&mut self, name: &str, place: Place, write: impl FnOnce(&mut Vec<u8>)) {
        let place = match (self.json, name) {
            (true, _) => Place::Quoted,
            (false, "message") => Place::Message,
            (false, _) => place,
        };
        if place == Place::Message {
            self.push(" ")
        } else {
            self.key(name)
        }
        if place == Place::Quoted {
            self.bytes.push(b'"');
        }
        let start = self.bytes.len();
        write(self.bytes);
        escape_from(self.bytes, start, place);
        if place == Place::Quoted {
            self.bytes.push(b'"');
        }
    }

    /// Every field starts with one byte that separates it from the last.
    #[inline]
    fn key(&mut self, name: &str) {
        self.either(
            " ",
            if self.bytes.last() == Some(&b'{') {
                "\""
            } else {
                ",\""
            },
        );
        self.name(name);
        self.either("=", "\":");
    }

    #[inline]
    fn name(&mut self, name: &str) {
        let start = self.bytes.len();
        self.push(name);
        escape_from(self.bytes, start, Place::Quoted);
    }

    #[inline(always)]
    fn either(&mut self, text: &str, json: &str) {
        if self.json {
            self.push(json)
        } else {
            self.push(text)
        }
    }

    #[inline(always)]
    fn push(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
    }
}

impl Visit for Line<'_> {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // A `Debug` that fails leaves what it has written.
        self.text(field.name(), Place::Bare, |bytes| {
            _ = fmt::write(&mut Utf8(bytes), format_args!("{value:?}"))
        });
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.text(field.name(), Place::Quoted, |bytes| {
            bytes.extend_from_slice(value.as_bytes())
        });
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        let chain: Vec<_> = iter::successors(Some(error), |&error| error.source())
            .map(ToString::to_string)
            .collect();
        self.record_str(field, &chain.join(": "));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.number(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.number(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.key(field.name());
        self.push(if value { "true" } else { "false" });
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if !value.is_finite() {
            return self.record_debug(field, &value); // JSON has no such number.
        }
        self.key(field.name());
        let _ = write!(self.bytes, "{value:?}");
    }
}

struct Utf8<'a>(&'a mut Vec<u8>);

impl fmt::Write for Utf8<'_> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
