//! Enums, written as one of a few words.

use super::kind::Kind;
use crate::error::{Error, quote};
use crate::settings::{ClientCert, Dispatch, Format, Level, Overflow, Priority};
use crate::spelling::{one_of, suggest};
use crate::tree::{Node, Value};

/// One of the words in a type's [`Keywords`].
pub(crate) struct Word;

impl<T: Keywords> Kind<T> for Word {
    fn parse(&self, node: &Node) -> Result<T, Error> {
        if let Some((_, value)) = T::WORDS.iter().find(|(word, _)| node.is(word)) {
            return Ok(*value);
        }
        let mut words: Vec<_> = T::WORDS.iter().map(|(_, value)| value.word()).collect();
        words.dedup();
        Err(match node.text() {
            Some(text) => {
                let hint = suggest(text, &words);
                node.error(format_args!("unknown value {}; {hint}", quote(text)))
            }
            None => node.expected(one_of(&words)),
        })
    }

    fn print(&self, value: &T) -> Value {
        value.word().into()
    }
}

/// The words for an enum's variants.
pub(crate) trait Keywords: Copy + 'static {
    /// Every word that is accepted.
    const WORDS: &[(&str, Self)];

    /// The word that is printed.
    fn word(self) -> &'static str;
}

/// Implements [`Keywords`] with a `match`, so that a variant without a word does not compile.
macro_rules! keywords {
    ($type:ty { $($variant:ident = $word:literal $(| $alias:literal)*,)* }) => {
        impl Keywords for $type {
            const WORDS: &[(&str, Self)] =
                &[$(($word, Self::$variant), $(($alias, Self::$variant),)*)*];

            fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }
    };
}

keywords!(Dispatch {
    LeastConnections = "least-connections" | "least-conn",
    RoundRobin = "round-robin",
    IpHash = "ip-hash",
    Reuseport = "reuseport",
});

keywords!(Priority {
    Normal = "normal",
    High = "high",
});

keywords!(ClientCert {
    Required = "required" | "require",
    Optional = "optional",
});

keywords!(Level {
    Off = "off" | "none",
    Error = "error",
    Warn = "warn" | "warning",
    Info = "info",
    Debug = "debug",
    Trace = "trace",
});

keywords!(Format {
    Text = "text",
    Json = "json",
});

keywords!(Overflow {
    Count = "count",
    Wait = "wait",
});

/// On or off.
pub(crate) struct Switch;

impl Kind<bool> for Switch {
    fn parse(&self, node: &Node) -> Result<bool, Error> {
        node.bool().ok_or_else(|| node.expected("true or false"))
    }

    fn print(&self, &on: &bool) -> Value {
        Value::Bool(on)
    }
}
