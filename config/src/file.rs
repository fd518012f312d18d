//! Reading a TOML file into a tree of values.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use toml::de::DeTable;

use crate::error::{Error, Place, quote};
use crate::tree::{Node, Value};

const MAX_BYTES: usize = 1 << 20;

pub(crate) fn read(path: &Path) -> Result<Node, Error> {
    let path: Arc<Path> = path.into();
    let place = Place::File(path.clone());
    let bytes = read_bounded(&path)
        .map_err(|why| place.error(format_args!("cannot read the settings file: {why}")))?;
    if bytes.len() > MAX_BYTES {
        return Err(place.error("too large for a settings file (over 1 MiB); check the path"));
    }
    let text = str::from_utf8(&bytes).map_err(|why| {
        let line = Lines::new(&bytes).at(why.valid_up_to());
        Place::Line(Some(path.clone()), line).error("not UTF-8 text; save the file as UTF-8")
    })?;
    parse(text, Some(path))
}

/// Reads at most one byte past the limit, because pipes and devices do not report their length.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_BYTES as u64 + 1);
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn parse(text: &str, path: Option<Arc<Path>>) -> Result<Node, Error> {
    let text = text.trim_start_matches('\u{feff}');
    let lines = Lines::new(text.as_bytes());
    let locate = |span: Range<usize>| Place::Line(path.clone(), lines.at(span.start));
    let whole = path.clone().map_or(Place::Code, Place::File);

    let table = DeTable::parse(text).map_err(|why| {
        let Some(span) = why.span() else {
            return whole.error(format_args!("invalid TOML: {}", why.message()));
        };
        let line = text.lines().nth(lines.at(span.start) - 1).unwrap_or("");
        let hint = hint(line, text.get(span.clone()).unwrap_or(""));
        let (line, problem) = (quote(line.trim()), why.message());
        locate(span).error(format_args!("invalid TOML at {line}: {problem}{hint}"))
    })?;
    let root = Value::from_table(table.get_ref(), "", &locate);
    Ok(Node::new(whole, "", root))
}

/// A hint for the mistakes that are hard to see, or that the parser's message does not explain.
fn hint(line: &str, bad_text: &str) -> String {
    if line.contains('\r') {
        "; save the file with LF or CRLF line ends".to_owned()
    } else if let Some(c) = bad_text
        .chars()
        .find(|c| !c.is_ascii() && !c.is_alphabetic())
    {
        format!("; replace {c:?} with its plain ASCII form")
    } else if line.contains('\\') {
        "; text with a backslash needs 'single quotes'".to_owned()
    } else if has_leading_zero(line) {
        "; a number with a leading zero needs quotes".to_owned()
    } else {
        String::new()
    }
}

/// Whether a number in `line` begins with a zero, as in `mode = 0660`.
fn has_leading_zero(line: &str) -> bool {
    let mut values = line.split('=').skip(1).map(str::trim_start);
    values.any(|value| matches!(value.as_bytes(), [b'0', b'0'..=b'9', ..]))
}

/// The offsets at which lines end.
struct Lines(Vec<usize>);

impl Lines {
    fn new(bytes: &[u8]) -> Self {
        Self((0..bytes.len()).filter(|&i| bytes[i] == b'\n').collect())
    }

    /// The number of the line that holds `offset`, from 1.
    fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|&end| end < offset) + 1
    }
}
