//! The two formats of a line.
//!
//! ```text
//! 2027-01-01T09:30:00.000123Z INFO worker-0 app: span{id=7}: hello user="ann" n=3
//! {"time":"…","level":"INFO","thread":"worker-0","target":"app","spans":[{"name":"span","fields":{"id":7}}],"fields":{"message":"hello","user":"ann","n":3}}
//! ```

use super::escape::{Place, escape_from, push_bytes, push_escaped};
use super::field_key::{FieldKey, push_key};
use super::stamp::{CallSite, Stamp};
use coreloop_config::Format;
use std::error::Error;
use std::io::Write;
use std::{fmt, iter};
use tracing::field::{Field, Visit};

/// A line in the making: `time` and `origin`, then any spans, then `open_fields`, the fields and `end`.
pub(super) struct Line<'a> {
    bytes: &'a mut Vec<u8>,
    json: bool,
    /// The keys of the call site's fields, if those are known.
    keys: &'a [FieldKey],
}

/// A field's name, and its index at its call site.
#[derive(Clone, Copy)]
pub(super) struct Name<'a>(&'a str, usize);

impl<'a> From<&'a str> for Name<'a> {
    fn from(name: &'a str) -> Self {
        Self(name, usize::MAX)
    }
}

impl From<&Field> for Name<'_> {
    #[inline(always)]
    fn from(field: &Field) -> Self {
        Self(field.name(), field.index())
    }
}

impl<'a> Line<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a mut Vec<u8>, format: Format) -> Self {
        Self {
            bytes,
            json: format == Format::Json,
            keys: &[],
        }
    }

    #[inline(always)]
    pub(super) fn time(&mut self, stamp: &mut Stamp) {
        self.either("", r#"{"time":""#);
        stamp.push_time(self.bytes);
    }

    /// Takes what [`origin`](super::stamp::origin) has made.
    #[inline(always)]
    pub(super) fn origin(&mut self, origin: &[u8]) {
        self.bytes.extend_from_slice(origin);
    }

    /// Like [`origin`](Self::origin). The fields that follow must be those of `site`.
    #[inline(always)]
    pub(super) fn with_site(mut self, site: &'a CallSite) -> Self {
        self.origin(&site.origin);
        self.keys = &site.keys;
        self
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

    #[inline(always)]
    pub(super) fn number<'n>(&mut self, name: impl Into<Name<'n>>, number: impl itoa::Integer) {
        self.key(name.into());
        push_bytes(self.bytes, itoa::Buffer::new().format(number).as_bytes());
    }

    /// A field whose value `write` adds, safe for the place that it is given.
    #[inline(always)]
    fn text(&mut self, name: Name, place: Place, write: impl Fn(&mut Vec<u8>, Place)) {
        if !self.json && name.0 == "message" {
            self.push(" ");
            return write(self.bytes, Place::Message);
        }
        self.key(name);
        if self.json || place == Place::Quoted {
            self.push("\"");
            write(self.bytes, Place::Quoted);
            self.push("\"");
        } else {
            write(self.bytes, Place::Bare);
        }
    }

    #[inline(always)]
    pub(super) fn string<'n>(&mut self, name: impl Into<Name<'n>>, value: &str) {
        self.text(
            name.into(),
            Place::Quoted,
            #[inline(always)]
            |bytes, place| push_escaped(bytes, value, place),
        );
    }

    /// Every field starts with one byte that separates it from the last.
    #[inline(always)]
    fn key(&mut self, Name(name, index): Name) {
        if self.json && self.bytes.last() != Some(&b'{') {
            self.push(",");
        }
        match self.keys.get(index) {
            Some(key) => key.push_to(self.bytes),
            None => push_key(self.bytes, name, self.json),
        }
    }

    #[inline(always)]
    fn name(&mut self, name: &str) {
        push_escaped(self.bytes, name, Place::Quoted);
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
        self.text(
            field.into(),
            Place::Bare,
            #[inline(always)]
            |bytes, place| {
                let start = bytes.len();
                // A `Debug` that fails leaves what it has written.
                let _ = fmt::write(&mut Utf8(bytes), format_args!("{value:?}"));
                escape_from(bytes, start, place);
            },
        );
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.string(field, value);
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        let chain: Vec<_> = iter::successors(Some(error), |&error| error.source())
            .map(ToString::to_string)
            .collect();
        self.record_str(field, &chain.join(": "));
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.number(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.number(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.key(field.into());
        self.push(if value { "true" } else { "false" });
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        if !value.is_finite() {
            return self.record_debug(field, &value); // JSON has no such number.
        }
        self.key(field.into());
        let _ = write!(self.bytes, "{value:?}");
    }
}

struct Utf8<'a>(&'a mut Vec<u8>);

impl fmt::Write for Utf8<'_> {
    #[inline]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        push_bytes(self.0, text.as_bytes());
        Ok(())
    }
}
