//! Errors, and the places that they point to.

use std::fmt::{self, Debug, Display, Formatter};
use std::path::Path;
use std::sync::Arc;

/// A setting that cannot be used. The message names the place, the key and the fix.
///
/// `Debug` prints the same as `Display`, so the error reads well when `main` returns it.
///
/// ```
/// let error = "thraeds = 2".parse::<coreloop_config::Config>().unwrap_err();
/// assert_eq!(error.to_string(), r#"line 1: unknown key "thraeds"; did you mean "threads"?"#);
/// # Ok::<(), coreloop_config::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(String);

impl Error {
    /// Appends a hint on how to fix the error.
    pub(crate) fn with_hint(self, hint: impl Display) -> Self {
        Self(format!("{self}; {hint}"))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Debug for Error {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Where a value was written.
#[derive(Debug, Clone)]
pub(crate) enum Place {
    /// Set by the program, or a default.
    Code,
    /// In a file as a whole.
    File(Arc<Path>),
    /// On a line of a file, or of text that came from no file.
    Line(Option<Arc<Path>>, usize),
    Variable(Arc<str>),
    Flag(&'static str),
}

impl Place {
    pub(crate) fn error(&self, message: impl Display) -> Error {
        let message = match self {
            Self::Code => message.to_string(),
            Self::File(path) => format!("{}: {message}", path.display()),
            Self::Line(Some(path), line) => format!("{}:{line}: {message}", path.display()),
            Self::Line(None, line) => format!("line {line}: {message}"),
            Self::Variable(name) => format!("{name}: {message}"),
            Self::Flag(name) => format!("--{name}: {message}"),
        };
        Error(escape_controls(&message))
    }
}

/// Keeps a message on one line and harmless to a terminal, even where it quotes a file.
fn escape_controls(message: &str) -> String {
    let mut escaped = String::new();
    for c in message.chars() {
        if c.is_control() {
            escaped.extend(c.escape_debug());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// The user's text as it appears in a message: quoted, escaped and of bounded length.
pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", clip(text))
}

/// Shortens `text` to 100 characters.
pub(crate) fn clip(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
