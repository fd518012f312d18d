//! A key with its value and its deadline.

use coreloop::Bytes;
use std::num::NonZeroI64;

/// A value of this size or more is shared with its request and with replies, instead of copied.
pub(crate) const SHARED: usize = 4 << 10;

pub(crate) struct Entry {
    content: Content,
    /// The length of the key in `Content::Small`.
    key_len: u32,
    /// The low half of the key's hash, so that a table is resized without reading any key.
    hash: u32,
    /// In milliseconds since 1970.
    deadline: Option<NonZeroI64>,
}

const _: () = assert!(size_of::<Entry>() <= 32);

enum Content {
    /// The key and then the value, in one allocation.
    Small(Box<[u8]>),
    Large(Box<Large>),
}

struct Large {
    key: Box<[u8]>,
    value: Bytes,
}

/// A value that is about to be stored.
pub(crate) enum Value<'a> {
    Small(&'a [u8]),
    Large(Bytes),
}

impl Content {
    #[inline]
    fn new(key: &[u8], value: Value) -> Self {
        match value {
            Value::Small(value) => Self::Small([key, value].concat().into()),
            Value::Large(value) => {
                let key = key.into();
                Self::Large(Box::new(Large { key, value }))
            }
        }
    }
}

impl Entry {
    #[inline]
    pub(crate) fn new(hash: u64, key: &[u8], value: Value) -> Self {
        Self {
            content: Content::new(key, value),
            key_len: key.len() as u32,
            hash: hash as u32,
            deadline: None,
        }
    }

    #[inline]
    pub(crate) fn short_hash(&self) -> u32 {
        self.hash
    }

    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        match &self.content {
            Content::Small(bytes) => &bytes[..self.key_len as usize],
            Content::Large(large) => &large.key,
        }
    }

    #[inline]
    pub(crate) fn value(&self) -> &[u8] {
        match &self.content {
            Content::Small(bytes) => &bytes[self.key_len as usize..],
            Content::Large(large) => &large.value,
        }
    }

    /// The value, if it is large.
    #[inline]
    pub(crate) fn shared(&self) -> Option<&Bytes> {
        match &self.content {
            Content::Small(_) => None,
            Content::Large(large) => Some(&large.value),
        }
    }

    #[inline]
    pub(crate) fn set_value(&mut self, value: Value) {
        let key_len = self.key_len as usize;
        match (&mut self.content, value) {
            (Content::Small(bytes), Value::Small(value))
                if bytes.len() == key_len + value.len() =>
            {
                bytes[key_len..].copy_from_slice(value)
            }
            (_, value) => self.content = Content::new(self.key(), value),
        }
    }

    #[inline]
    pub(crate) fn expires_at(&self) -> Option<i64> {
        self.deadline.map(i64::from)
    }

    /// Sets or removes the deadline, and returns the old one.
    #[inline]
    pub(crate) fn replace_deadline(&mut self, at: Option<i64>) -> Option<i64> {
        let old = self.expires_at();
        self.deadline = at.and_then(NonZeroI64::new);
        old
    }

    /// Frees all but the allocation that holds the key.
    pub(crate) fn into_key_block(self) -> Box<[u8]> {
        match self.content {
            Content::Small(bytes) => bytes,
            Content::Large(large) => large.key,
        }
    }

    /// How long freeing the entry takes, as a multiple of what a small entry takes.
    pub(crate) fn cost_of_freeing(&self) -> usize {
        1 + (self.key().len() + self.value().len()) / SHARED
    }
}
