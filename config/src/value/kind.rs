//! The `Kind` trait, and the wrappers that read `"auto"` or `"off"` as `None`.

use crate::error::Error;
use crate::tree::{Node, Value};

/// The syntax of a `T` in the settings. `parse` reads back whatever `print` writes for a valid value.
pub(crate) trait Kind<T> {
    fn parse(&self, node: &Node) -> Result<T, Error>;

    fn print(&self, value: &T) -> Value;

    /// Applies `node` to the value from the earlier layers. Most kinds replace the whole value.
    fn update(&self, value: &mut T, node: &Node) -> Result<(), Error> {
        *value = self.parse(node)?;
        Ok(())
    }
}

/// A kind, or `"auto"` for `None`.
pub(crate) struct Auto<K>(pub(crate) K);

impl<T, K: Kind<T>> Kind<Option<T>> for Auto<K> {
    fn parse(&self, node: &Node) -> Result<Option<T>, Error> {
        if node.is("auto") {
            return Ok(None);
        }
        let value = self.0.parse(node);
        value
            .map(Some)
            .map_err(|e| e.with_hint(r#"or write "auto""#))
    }

    fn print(&self, value: &Option<T>) -> Value {
        value.as_ref().map_or("auto".into(), |v| self.0.print(v))
    }
}

/// A kind, or `"off"` for `None`.
pub(crate) struct Off<K>(pub(crate) K);

impl<T, K: Kind<T>> Kind<Option<T>> for Off<K> {
    fn parse(&self, node: &Node) -> Result<Option<T>, Error> {
        if node.bool() == Some(false) || node.is("none") || node.is("never") {
            return Ok(None);
        }
        let value = self.0.parse(node);
        value
            .map(Some)
            .map_err(|e| e.with_hint(r#"or write "off""#))
    }

    fn print(&self, value: &Option<T>) -> Value {
        value.as_ref().map_or("off".into(), |v| self.0.print(v))
    }
}
