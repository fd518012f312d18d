//! Counts and sizes.

use std::ops::RangeBounds;

use bytesize::ByteSize;

use super::kind::Kind;
use crate::error::Error;
use crate::tree::{Node, Value};

/// A whole number above zero.
pub(crate) struct Count;

impl Kind<usize> for Count {
    fn parse(&self, node: &Node) -> Result<usize, Error> {
        within(node, 1..).ok_or_else(|| node.expected("a whole number above zero"))
    }

    fn print(&self, count: &usize) -> Value {
        (*count).into()
    }
}

/// A whole number from 1 to the given maximum.
pub(crate) struct CountUpTo(pub(crate) usize);

impl Kind<usize> for CountUpTo {
    fn parse(&self, node: &Node) -> Result<usize, Error> {
        let Self(max) = *self;
        within(node, 1..=max).ok_or_else(|| node.expected(format!("a number from 1 to {max}")))
    }

    fn print(&self, count: &usize) -> Value {
        Count.print(count)
    }
}

/// A number of bytes above zero, with or without a unit.
pub(crate) struct Size;

impl Kind<usize> for Size {
    fn parse(&self, node: &Node) -> Result<usize, Error> {
        let with_unit = || {
            let ByteSize(bytes) = node.text()?.parse().ok()?;
            usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)
        };
        within(node, 1..)
            .or_else(with_unit)
            .ok_or_else(|| node.expected(r#"a size above zero, such as "16MiB""#))
    }

    /// Uses the largest unit that is exact. `ByteSize` would round.
    fn print(&self, &bytes: &usize) -> Value {
        [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift)
            .map_or(bytes.into(), |(shift, unit)| {
                format!("{}{unit}", bytes >> shift).into()
            })
    }
}

pub(super) fn within(node: &Node, range: impl RangeBounds<usize>) -> Option<usize> {
    let number = usize::try_from(node.integer()?).ok()?;
    range.contains(&number).then_some(number)
}
