//! The log's level, and the levels of single targets: `info,mycrate=debug`.

use super::kind::Kind;
use super::word::{Vocabulary, Word};
use crate::error::{Error, quote};
use crate::settings::Level;
use crate::spelling::nearest;
use crate::tree::{Node, Value};

const EXAMPLE: &str = r#""info,mycrate=debug""#;

/// The level of all other targets, and the targets that have their own.
type Levels = (Level, Vec<(String, Level)>);

/// A list of `LEVEL` and `TARGET=LEVEL`. A later item overrides an earlier one.
pub(crate) enum LogLevels {
    /// As in `log.level`, where a lone word must be a level.
    Setting,
    /// As in `RUST_LOG`, where by convention a lone target turns on all its levels.
    RustLog,
}

impl Kind<Levels> for LogLevels {
    fn parse(&self, node: &Node) -> Result<Levels, Error> {
        let items = node.items();
        if items.is_empty() {
            return Err(node.expected(format_args!("a level, or levels such as {EXAMPLE}")));
        }
        let (mut level, mut targets) = (Level::default(), Vec::new());
        for item in &items {
            let text = item.text().unwrap_or_default();
            if let Some((target, word)) = text.split_once('=') {
                let target = target_name(target.trim(), item)?;
                set(&mut targets, target, Word.parse(&item.with(word))?);
            } else if matches!(self, Self::RustLog) && is_target(text) && !resembles_level(text) {
                set(&mut targets, text, Level::Trace);
            } else {
                level = lone_level(item)?;
            }
        }
        Ok((level, targets))
    }

    fn print(&self, (level, targets): &Levels) -> Value {
        // A program may have pushed a target that was already there.
        let mut distinct = Vec::new();
        for (target, level) in targets {
            set(&mut distinct, target, *level);
        }
        let mut text = level.word().to_owned();
        for (target, level) in distinct {
            text += &format!(",{target}={}", level.word());
        }
        text.into()
    }
}

fn set(targets: &mut Vec<(String, Level)>, target: &str, level: Level) {
    match targets.iter_mut().find(|(known, _)| known == target) {
        Some((_, known)) => *known = level,
        None => targets.push((target.to_owned(), level)),
    }
}

fn lone_level(item: &Node) -> Result<Level, Error> {
    Word.parse(item).map_err(|error| match item.text() {
        Some(text) if !resembles_level(text) || text.contains(':') => {
            error.and(format_args!("for one target, write {EXAMPLE}"))
        }
        _ => error,
    })
}

fn target_name<'a>(text: &'a str, item: &Node) -> Result<&'a str, Error> {
    if is_target(text) {
        return Ok(text);
    }
    Err(item.error(format_args!(
        "{} is not a target; name a crate or a module, as in {EXAMPLE}",
        quote(text)
    )))
}

/// A module path, or a name that an event gives with `target:`.
fn is_target(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && (text.chars()).all(|c| c.is_alphanumeric() || "_:-.".contains(c))
}

/// Whether `text` is a level, or probably a misspelled one.
fn resembles_level(text: &str) -> bool {
    let words: Vec<_> = Level::WORDS.iter().map(|&(word, _)| word).collect();
    nearest(text, &words).is_some()
}
