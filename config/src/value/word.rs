//! Enums, written as one of a few words.

use super::kind::Kind;
use crate::error::{Error, quote};
use crate::settings::{ClientCert, Dispatch, Format, Level, Overflow};
use crate::spelling::{one_of, suggest};
use crate::tree::{Node, Value};

/// One of the words in a type's [`Vocabulary`].
pub(crate) struct Word;

impl<T: Vocabulary> Kind<T> for Word {
    fn parse(&self, node: &Node) -> Result<T, Error> {
        if let Some((_, value)) = T::WORDS.iter().find(|(word, _)| node.is(word)) {
            return Ok(*value);
        }
        let mut words: Vec<_> = T::WORDS.iter().map(|(_, value)| value.word()).collect();
        words.dedup();
        Err(match node.text() {
            Some(text) => {
                let cure = suggest(text, &words);
                node.error(format_args!("unknown value {}; {cure}", quote(text)))
            }
            None => node.expected(one_of(&words)),
        })
    }

    fn print(&self, value: &T) -> Value {
        value.word().into()
    }
}

pub(crate) trait Vocabulary: Copy + 'static {
    /// Every word that is accepted.
    const WORDS: &[(&str, Self)];

    /// The word that is printed.
    fn word(self) -> &'static str;
}

/// Builds a `match`, so that a variant without a word does not compile.
macro_rules! vocabulary {
    ($type:ty { $($variant:ident = $word:literal $(| $alias:literal)*,)* }) => {
        impl Vocabulary for $type {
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

vocabulary!(Dispatch {
    LeastConnections = "least-connections" | "least-conn",
    RoundRobin = "round-robin",
    IpHash = "ip-hash",
    Reuseport = "reuseport",
});

vocabulary!(ClientCert {
    Required = "required" | "require",
    Optional = "optional",
});

vocabulary!(Level {
    Off = "off" | "none",
    Error = "error",
    Warn = "warn" | "warning",
    Info = "info",
    Debug = "debug",
    Trace = "trace",
});

vocabulary!(Format {
    Text = "text",
    Json = "json",
});

vocabulary!(Overflow {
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
