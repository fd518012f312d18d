//! `MGET`, whose reply can be many times the size of its request.

use crate::Kv;
use crate::command::Part;
use crate::entry::SHARED;
use crate::reply::{Out, Outcome, Value};
use crate::request::Arg;
use coreloop::Worker;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The most memory that a reply takes beyond what the store has anyway.
const MAX_COPIED: usize = 8 << 20;
/// The most bytes of values in a reply, shared ones included.
const MAX_LEN: usize = 512 << 20;
/// What each value takes in a reply apart from its bytes.
const OVERHEAD: usize = 64;

/// The size of one reply so far. All workers that add to the reply count here.
#[derive(Default)]
pub(crate) struct Size {
    copied: AtomicUsize,
    len: AtomicUsize,
}

impl Size {
    fn add(&self, copied: usize, len: usize) -> Outcome {
        let add = |sum: &AtomicUsize, more| sum.fetch_add(more, Ordering::Relaxed) + more;
        if add(&self.copied, copied) > MAX_COPIED {
            return Err("the reply would exceed 8 MiB of small values; ask for fewer keys".into());
        }
        if add(&self.len, len) > MAX_LEN {
            return Err("the reply would exceed 512 MiB; ask for fewer keys".into());
        }
        Ok(())
    }
}

/// The most memory that the reply for so many keys can take.
pub(crate) fn most_copied(keys: usize) -> usize {
    MAX_COPIED.min(keys * (SHARED + OVERHEAD))
}

/// Collects the values that this worker has.
pub(crate) fn run(kv: &mut Kv, worker: &Worker<Kv>, args: &[Arg], size: &Size) -> Outcome<Part> {
    let mut part = Part::default();
    for (index, key) in args[1..].iter().enumerate() {
        let Some(entry) = kv.store.get(worker, key) else {
            continue;
        };
        let (value, copied) = match entry.reply() {
            Value::Copied(bytes) => (Value::Copied(bytes.into()), bytes.len()),
            Value::Shared(encoded) => (Value::Shared(encoded), 0),
        };
        size.add(copied + OVERHEAD, entry.value().len())?;
        part.values.push((index, value));
    }
    Ok(part)
}

/// Writes the values that all workers have collected for so many keys.
pub(crate) fn reply(mut all: Part, keys: usize, out: &mut Out) {
    all.values.sort_by_key(|&(index, _)| index);
    let mut found = all.values.into_iter().peekable();
    out.array(keys);
    for key in 0..keys {
        let value = found.next_if(|&(index, _)| index == key);
        out.value_or_nil(value.map(|(_, value)| value));
    }
}
