//! Passing the keys to the new process of an upgrade.

use crate::Kv;
use crate::key::{self, Key};
use coreloop::{Persist, Result, Saver, Worker};
use serde_bytes::Bytes;

impl Persist for Kv {
    /// A key, its value and its deadline. Names of fields would be most of a small entry's size.
    type Item<'a> = (&'a Bytes, &'a Bytes, Option<i64>);

    fn save(&mut self, worker: &mut Worker<Self>, saver: &mut Saver<Self>) -> Result {
        self.store
            .entries(worker)
            .try_for_each(|(entry, deadline)| {
                saver.save(&(Bytes::new(entry.key()), Bytes::new(entry.value()), deadline))
            })
    }

    fn owner(worker: &Worker<Self>, (key, ..): &Self::Item<'_>) -> usize {
        key::owner(worker, Key::new(key).hash)
    }

    fn restore(
        &mut self,
        worker: &mut Worker<Self>,
        (key, value, deadline): Self::Item<'_>,
    ) -> Result {
        let key = Key::new(key);
        self.store.set(worker, key, value);
        if let Some(at) = deadline {
            self.store.expire_at(worker, key, at);
        }
        Ok(())
    }
}
