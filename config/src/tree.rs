//! Untyped values that remember where they were written: the common form of all sources.

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use toml::de::{DeTable, DeValue};
use toml_writer::{ToTomlKey, TomlWrite};

use crate::error::{Error, Place, clip, quote};
use crate::spelling::same;

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub(crate) place: Place,
    /// The dotted key, for messages. Empty for a whole file.
    pub(crate) key: String,
    pub(crate) value: Value,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    Text(String),
    Integer(i128),
    /// Written with `0o`. A file mode must tell `0o660` from `432`.
    Octal(i128),
    Float(f64),
    Bool(bool),
    List(Vec<Node>),
    Table(Entries),
}

/// A table's keys and values, in the order written.
pub(crate) type Entries = Vec<(String, Node)>;

/// Finds the place of a range of bytes in TOML text.
pub(crate) type Locate<'a> = &'a dyn Fn(Range<usize>) -> Place;

impl Node {
    pub(crate) fn new(place: Place, key: &str, value: impl Into<Value>) -> Self {
        Self {
            place,
            key: clip(key),
            value: value.into(),
        }
    }

    /// A value that comes from the program.
    pub(crate) fn from_code(key: &str, value: impl Into<Value>) -> Self {
        Self::new(Place::Code, key, value)
    }

    pub(crate) fn empty_table(place: Place, key: &str) -> Self {
        Self::new(place, key, Value::Table(Vec::new()))
    }

    /// Another value with this node's place and key.
    pub(crate) fn with(&self, value: impl Into<Value>) -> Self {
        Self::new(self.place.clone(), &self.key, value)
    }

    /// The text without the spaces around it, if this is text.
    pub(crate) fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) => Some(text.trim()),
            _ => None,
        }
    }

    /// Whether this is `word`, in any spelling.
    pub(crate) fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| same(text, word))
    }

    /// The value that text would be without its quotes: variables and flags are always text,
    /// and people quote numbers in files too.
    pub(crate) fn unquoted(&self) -> Value {
        let parse = |text| DeValue::parse(text).ok();
        match self.text().and_then(parse) {
            Some(toml) => Value::from_toml(toml.get_ref(), &self.key, &|_| self.place.clone()),
            None => self.value.clone(),
        }
    }

    pub(crate) fn integer(&self) -> Option<i128> {
        match self.unquoted() {
            Value::Integer(number) | Value::Octal(number) => Some(number),
            // This reads text such as "007", which TOML refuses.
            _ => self.text()?.parse().ok(),
        }
    }

    pub(crate) fn bool(&self) -> Option<bool> {
        let any = |words: [&str; 3]| words.iter().any(|word| self.is(word));
        match self.value {
            Value::Bool(bool) => Some(bool),
            _ if any(["true", "on", "yes"]) => Some(true),
            _ if any(["false", "off", "no"]) => Some(false),
            _ => None,
        }
    }

    /// The items of a list, or of comma-separated text. Anything else is a list of one.
    pub(crate) fn items(&self) -> Vec<Node> {
        match (self.unquoted(), self.text()) {
            (Value::List(items), _) => items,
            (_, Some(text)) => text
                .split(',')
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .map(|item| self.with(item))
                .collect(),
            (value, None) => vec![self.with(value)],
        }
    }

    /// The value of a key, if this is a table that has it.
    pub(crate) fn field(&self, wanted: &str) -> Option<&Node> {
        let Value::Table(entries) = &self.value else {
            return None;
        };
        let entry = entries.iter().find(|(name, _)| name == wanted);
        entry.map(|(_, node)| node)
    }

    pub(crate) fn field_mut(&mut self, wanted: &str) -> Option<&mut Node> {
        let Value::Table(entries) = &mut self.value else {
            return None;
        };
        let entry = entries.iter_mut().find(|(name, _)| name == wanted);
        entry.map(|(_, node)| node)
    }

    /// The values of a table. Empty for any other kind of value.
    pub(crate) fn into_children(self) -> Vec<Node> {
        match self.value {
            Value::Table(entries) => entries.into_iter().map(|(_, node)| node).collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn error(&self, problem: impl Display) -> Error {
        self.place.error(format_args!("{}: {problem}", self.key))
    }

    pub(crate) fn expected(&self, what: impl Display) -> Error {
        let found = match &self.value {
            Value::Text(text) => quote(text),
            Value::Integer(number) => number.to_string(),
            Value::Octal(number) => format!("{number:#o}"),
            Value::Float(number) => format!("{number:?}"),
            Value::Bool(bool) => bool.to_string(),
            Value::List(items) if items.is_empty() => "an empty list".to_owned(),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
        };
        self.error(format_args!("expected {what}, found {found}"))
    }
}

impl Value {
    /// A table at `key` that comes from the program, without the fields that are `None`.
    pub(crate) fn table<'a>(
        key: &str,
        fields: impl IntoIterator<Item = (&'a str, Option<Self>)>,
    ) -> Self {
        let entries = fields.into_iter().filter_map(|(name, value)| {
            Some((name.to_owned(), Node::from_code(&join(key, name), value?)))
        });
        Self::Table(entries.collect())
    }

    /// A list at `key` that comes from the program.
    pub(crate) fn list(key: &str, items: impl Iterator<Item = Self>) -> Self {
        Self::List(items.map(|item| Node::from_code(key, item)).collect())
    }

    pub(crate) fn from_table(table: &DeTable, key: &str, locate: Locate) -> Self {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(name, _)| name.span().start);
        let entries = entries.into_iter().map(|(name, value)| {
            let key = clip(&join(key, name.get_ref()));
            let value = Self::from_toml(value.get_ref(), &key, locate);
            let node = Node::new(locate(name.span()), &key, value);
            (name.get_ref().to_string(), node)
        });
        Self::Table(entries.collect())
    }

    fn from_toml(toml: &DeValue, key: &str, locate: Locate) -> Self {
        match toml {
            DeValue::String(text) => text.as_ref().into(),
            // A number that is too large stays text, so that its key's parser refuses it, and names
            // the valid range.
            DeValue::Integer(number) => match i128::from_str_radix(number.as_str(), number.radix())
            {
                Ok(value) if number.radix() == 8 => Self::Octal(value),
                Ok(value) => Self::Integer(value),
                Err(_) => number.to_string().into(),
            },
            DeValue::Float(number) => {
                let text = number.as_str();
                text.parse().map_or_else(|_| text.into(), Self::Float)
            }
            DeValue::Boolean(bool) => Self::Bool(*bool),
            DeValue::Datetime(date) => date.to_string().into(),
            DeValue::Array(items) => {
                let items = items.iter().map(|item| {
                    let value = Self::from_toml(item.get_ref(), key, locate);
                    Node::new(locate(item.span()), key, value)
                });
                Self::List(items.collect())
            }
            DeValue::Table(table) => Self::from_table(table, key, locate),
        }
    }
}

/// Writes a value in its inline TOML form.
impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.value(text.as_str()),
            Self::Integer(number) => f.value(number),
            Self::Octal(number) => write!(f, "{number:#o}"),
            Self::Float(number) => f.value(number),
            Self::Bool(bool) => f.value(bool),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| item.value.to_string()).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Table(entries) => {
                write!(f, "{{ {} }}", pairs(entries).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        Self::Integer(number as i128)
    }
}

/// The dotted key of `name` in `table`.
pub(crate) fn join(table: &str, name: &str) -> String {
    match table {
        "" => name.to_owned(),
        _ => format!("{table}.{name}"),
    }
}

/// Each entry as `key = value`.
pub(crate) fn pairs(entries: &Entries) -> impl Iterator<Item = String> {
    entries.iter().map(|(name, node)| pair(name, &node.value))
}

pub(crate) fn pair(name: &str, value: &Value) -> String {
    format!("{} = {value}", name.to_toml_key())
}
