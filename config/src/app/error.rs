//! Serde's errors, reworded to match the other errors of this crate.

use std::fmt::{self, Display, Formatter};

use serde::de::{self, Expected, Unexpected};

use crate::environment;
use crate::error::{Error, quote};
use crate::spelling::suggest;
use crate::tree::{Node, join};

/// Serde raises errors without a place. An error gets the place of the innermost node that was being
/// read.
#[derive(Debug)]
pub(super) enum AppError {
    Located(Error),
    Expected(String),
    Missing(&'static str),
    Other(String),
}

impl AppError {
    pub(super) fn at(self, node: &Node) -> Error {
        match self {
            Self::Located(error) => error,
            Self::Expected(what) => node.expected(in_plain_words(&what)),
            Self::Missing(name) => node.place.error(format_args!(
                "missing key {name:?}; add it to [{}], or set {}",
                node.key,
                environment::name_of(&join(&node.key, name)),
            )),
            Self::Other(problem) => node.error(problem),
        }
    }
}

impl From<Error> for AppError {
    fn from(error: Error) -> Self {
        Self::Located(error)
    }
}

impl de::Error for AppError {
    fn custom<T: Display>(problem: T) -> Self {
        Self::Other(problem.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Self {
        Self::Other(format!(
            "unknown value {}; {}",
            quote(word),
            suggest(word, known)
        ))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::Other(format!(
            "unknown key {}; {}",
            quote(name),
            suggest(name, known)
        ))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Missing(name)
    }
}

/// Only seen where the program's `Deserialize` puts the error into a message of its own.
impl Display for AppError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Located(error) => error.fmt(f),
            Self::Expected(what) => write!(f, "expected {}", in_plain_words(what)),
            Self::Missing(name) => write!(f, "missing key {name:?}"),
            Self::Other(problem) => f.write_str(problem),
        }
    }
}

impl std::error::Error for AppError {}

/// Describes a Rust type for a reader of the settings file, who may not know Rust.
fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "u128" | "usize" => "a whole number, 0 or more",
        "i8" => "a whole number from -128 to 127",
        "i16" => "a whole number from -32768 to 32767",
        "i32" => "a whole number from -2147483648 to 2147483647",
        "i64" | "i128" | "isize" => "a whole number",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a string" => "text in quotes",
        "a sequence" => "a list",
        "a map" => "a table",
        other if other.starts_with("struct ") => "a table",
        other => other,
    }
}
