//! What the lines of one thread begin with, formatted as seldom as possible.

use super::escape::{Place, push_escaped};
use super::field_key::FieldKey;
use coreloop_config::Format;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use std::collections::hash_map::Entry;
use std::thread;
use tracing::field::Field;
use tracing::{Event, Level, Metadata};
use tracing_log::NormalizeEvent;

const DIGIT_PAIRS: [[u8; 2]; 100] = {
    let (mut pairs, mut n) = ([[0; 2]; 100], 0);
    while n < 100 {
        pairs[n as usize] = [b'0' + n / 10, b'0' + n % 10];
        n += 1;
    }
    pairs
};

pub(super) struct Stamp {
    second: i64,
    /// The text of `second`, as far as the decimal point.
    date: [u8; 19],
    thread: String,
    /// The key is the address of a call site's metadata, and whether the format is JSON.
    sites: FxHashMap<(usize, bool), CallSite>,
}

/// What all lines from one call site have in common.
pub(super) struct CallSite {
    /// As [`origin`] makes it.
    pub(super) origin: Vec<u8>,
    /// By the field's index, as far as the first name that is too long to be kept.
    pub(super) keys: Vec<FieldKey>,
}

impl CallSite {
    #[cold]
    fn new(site: &Metadata, thread: &str, format: Format) -> Self {
        let key = |field: Field| FieldKey::new(field.name(), format == Format::Json);
        Self {
            origin: origin(*site.level(), thread, site.target(), format),
            keys: site.fields().iter().map_while(key).collect(),
        }
    }
}

impl Stamp {
    pub(super) fn new() -> Self {
        let current = thread::current();
        Self {
            second: i64::MAX,
            date: *b"0000-00-00T00:00:00",
            thread: current
                .name()
                .map_or_else(|| format!("{:?}", current.id()), str::to_owned),
            sites: FxHashMap::default(),
        }
    }

    #[inline(always)]
    pub(super) fn push_time(&mut self, line: &mut Vec<u8>) {
        let now = clock_gettime(ClockId::Realtime);
        if now.tv_sec != self.second {
            self.set_second(now.tv_sec);
        }
        let micros = now.tv_nsec as u32 / 1000;
        let [[a, b], [c, d], [e, f]] =
            [10_000, 100, 1].map(|unit| DIGIT_PAIRS[(micros / unit % 100) as usize]);
        line.extend_from_slice(&self.date);
        line.extend_from_slice(&[b'.', a, b, c, d, e, f, b'Z']);
    }

    #[cold]
    fn set_second(&mut self, second: i64) {
        let text = jiff::Timestamp::from_second(second)
            .unwrap_or_default()
            .to_string();
        self.date = *text.as_bytes().first_chunk().unwrap_or(&self.date);
        self.second = second;
    }

    /// The constant parts of the lines from the event's call site. `None` for a record of the `log`
    /// crate, whose call site does not tell its target.
    #[inline(always)]
    pub(super) fn site_of(&mut self, event: &Event, format: Format) -> Option<&CallSite> {
        let site = event.metadata();
        let key = (std::ptr::from_ref(site).addr(), format == Format::Json);
        match self.sites.entry(key) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(_) if event.is_log() => None,
            Entry::Vacant(new) => Some(new.insert(CallSite::new(site, &self.thread, format))),
        }
    }

    pub(super) fn uncached_origin(&self, site: &Metadata, format: Format) -> Vec<u8> {
        origin(*site.level(), &self.thread, site.target(), format)
    }
}

/// The part of a line that follows the time: its level, thread and target.
#[cold]
pub(super) fn origin(level: Level, thread: &str, target: &str, format: Format) -> Vec<u8> {
    let separators = match format {
        Format::Json => [r#"","level":""#, r#"","thread":""#, r#"","target":""#, "\""],
        _ => [" ", " ", " ", ":"],
    };
    let mut bytes = Vec::new();
    for (separator, part) in separators
        .into_iter()
        .zip([level.as_str(), thread, target, ""])
    {
        bytes.extend_from_slice(separator.as_bytes());
        push_escaped(&mut bytes, part, Place::Quoted);
    }
    bytes
}
