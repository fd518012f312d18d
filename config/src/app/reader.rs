//! A serde deserializer over the tree.
//!
//! The deserializer in `toml` does not fit: it knows nothing of variables, lets unknown keys pass, and can't
//! take text for the number that the program's type asks for.

use std::any::type_name;
use std::cell::RefCell;
use std::path::PathBuf;
use std::slice::IterMut;

use serde::de::value::{SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::error::AppError;
use super::variant::Variant;
use crate::error::{Error, Place};
use crate::key_names::normalize;
use crate::spelling::{find, one_of};
use crate::target::Target;
use crate::tree::{Node, Value};
use crate::value::{Delay, FilePath, Kind, resolve_path};

type Result<T, E = AppError> = std::result::Result<T, E>;
type Warnings = RefCell<Vec<String>>;

/// Deserializes `node`, and gives the node's place to an error that has none yet.
pub(super) fn read<'de, S: DeserializeSeed<'de>>(
    seed: S,
    node: &mut Node,
    warnings: &Warnings,
) -> Result<S::Value, Error> {
    let result = seed.deserialize(Reader { node, warnings });
    result.map_err(|error| error.at(node))
}

struct Reader<'a> {
    node: &'a mut Node,
    warnings: &'a Warnings,
}

impl Reader<'_> {
    /// Hands the value to `visitor` without converting it.
    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &mut self.node.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::Integer(number) | Value::Octal(number) => {
                match (i64::try_from(*number), u64::try_from(*number)) {
                    (Ok(number), _) => visitor.visit_i64(number),
                    (_, Ok(number)) => visitor.visit_u64(number),
                    _ => visitor.visit_i128(*number),
                }
            }
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Bool(bool) => visitor.visit_bool(*bool),
            Value::List(items) => {
                let mut list = List(items.iter_mut(), self.warnings);
                let value = visitor.visit_seq(&mut list)?;
                match list.0.len() {
                    0 => Ok(value),
                    extra => Err(de::Error::custom(format!("too many items; remove {extra}"))),
                }
            }
            Value::Table(entries) => visitor.visit_map(Table {
                entries: entries.iter_mut(),
                value: None,
                warnings: self.warnings,
            }),
        }
    }

    fn normalize_keys(&mut self, known: &[&str]) -> Result<(), Error> {
        self.node.value = self.node.unquoted();
        normalize(self.node, known, &mut self.warnings.borrow_mut())
    }
}

/// Methods that first convert the value to the type asked for, where that can be done.
macro_rules! converting {
    ($($($method:ident)+ => $convert:expr;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            let convert: fn(&Node) -> Option<Value> = $convert;
            if let Some(value) = convert(self.node) {
                self.node.value = value;
            }
            self.visit(visitor)
        }
    )+)*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = AppError;

    converting! {
        // No type is asked for, so only a variable's text is read as TOML: a variable has no other
        // way to hold a number.
        deserialize_any => |node| matches!(node.place, Place::Variable(_)).then(|| node.unquoted());
        deserialize_bool => |node| node.bool().map(Value::Bool);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
            => |node| node.integer().map(Value::Integer);
        deserialize_f32 deserialize_f64 deserialize_map => |node| Some(node.unquoted());
        deserialize_seq => |node| Some(Value::List(node.items()));
        deserialize_char deserialize_str deserialize_identifier
        deserialize_bytes deserialize_byte_buf deserialize_ignored_any => |_| None;
    }

    /// Serde asks for a path as for any text, so only the type's name tells them apart.
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let wanted = type_name::<V::Value>();
        if wanted == type_name::<PathBuf>() {
            self.node.value = FilePath.print(&FilePath.parse(self.node)?);
        } else if wanted == type_name::<Target>()
            && let Some(Ok(target)) = self.node.text().map(Target::parse)
            && let Some(file) = target.file()
        {
            self.node.value = Target::Unix(resolve_path(file, self.node)?)
                .to_string()
                .into();
        }
        self.visit(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        self.normalize_keys(&[])?;
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        name: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        if (name, fields) == ("Duration", &["secs", "nanos"]) {
            let duration = Delay.parse(self.node)?;
            let parts = [duration.as_secs(), duration.subsec_nanos().into()];
            return visitor.visit_seq(SeqDeserializer::new(parts.into_iter()));
        }
        // Some types ask for a struct but also take a short form, so any other value is passed on.
        if let Value::Table(_) = self.node.unquoted() {
            self.normalize_keys(fields)?;
        }
        self.visit(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        let warnings = self.warnings;
        let respell = |word| StrDeserializer::new(find(word, variants).unwrap_or(word));
        match &mut self.node.value {
            Value::Text(word) => visitor.visit_enum(respell(word)),
            Value::Table(entries) if entries.len() == 1 => {
                let (word, node) = &mut entries[0];
                visitor.visit_enum(Variant(respell(word), Reader { node, warnings }))
            }
            _ => Err(AppError::Expected(one_of(variants))),
        }
    }
}

struct List<'a>(IterMut<'a, Node>, &'a Warnings);

impl<'de> SeqAccess<'de> for List<'_> {
    type Error = AppError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let item = self.0.next().map(|item| read(seed, item, self.1));
        Ok(item.transpose()?)
    }
}

struct Table<'a> {
    entries: IterMut<'a, (String, Node)>,
    /// The value of the key that was read last.
    value: Option<&'a mut Node>,
    warnings: &'a Warnings,
}

impl<'de> MapAccess<'de> for Table<'_> {
    type Error = AppError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((name, node)) = self.entries.next() else {
            return Ok(None);
        };
        // Wrapped in a node, a key can become a number or an enum too.
        let mut key = node.with(name.as_str());
        self.value = Some(node);
        Ok(Some(read(seed, &mut key, self.warnings)?))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let node = self.value.take().expect("serde asks for the key first");
        Ok(read(seed, node, self.warnings)?)
    }
}
