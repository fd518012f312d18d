//! The fields of a span, formatted once for all the lines inside it.

use super::line::Line;
use coreloop_config::Format;
use std::error::Error;
use std::fmt;
use tracing::field::{Field, Visit};
use tracing::span::Record;

struct Formatted {
    /// The identity of the log whose format `bytes` has.
    log: usize,
    name: &'static str,
    bytes: Vec<u8>,
}

pub(super) struct SpanFields(Vec<Formatted>);

impl SpanFields {
    pub(super) fn format(log: usize, format: Format, values: &Record) -> Self {
        let mut recorder = Recorder {
            log,
            format,
            fields: Vec::new(),
        };
        values.record(&mut recorder);
        Self(recorder.fields)
    }

    /// A field that is recorded again replaces its old value.
    pub(super) fn update(&mut self, new: Self) {
        self.0.retain(|old| {
            !new.0
                .iter()
                .any(|new| (new.log, new.name) == (old.log, old.name))
        });
        self.0.extend(new.0);
    }

    pub(super) fn of(&self, log: usize) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .filter(move |field| field.log == log)
            .map(|field| &field.bytes[..])
    }
}

struct Recorder {
    log: usize,
    format: Format,
    fields: Vec<Formatted>,
}

/// Passes each kind of value to a [`Line`] of its own.
macro_rules! record {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $kind) {
            let mut bytes = Vec::new();
            Line::new(&mut bytes, self.format).$method(field, value);
            self.fields.push(Formatted { log: self.log, name: field.name(), bytes });
        }
    )*};
}

impl Visit for Recorder {
    record! {
        record_debug: &dyn fmt::Debug, record_str: &str, record_error: &(dyn Error + 'static),
        record_i64: i64, record_u64: u64, record_bool: bool, record_f64: f64
    }
}
