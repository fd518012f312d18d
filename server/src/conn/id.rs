use std::fmt;

const INDEX_BITS: u32 = 24;
const WORKER_BITS: u32 = 10;
const GENERATION: u64 = 1 << (INDEX_BITS + WORKER_BITS);

/// Names a connection across the whole server. No id is used twice, so a stale one is harmless.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let client = server.connect();
/// let id: ConnId = server.with(0, |_, worker| worker.connections()[0]);
/// assert_eq!(id.worker(), 0);
///
/// drop(client);
/// let _next = server.connect();
/// assert!(server.with(0, |_, worker| worker.stream(id).is_err()));
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(u64);

impl ConnId {
    /// Most connections on one worker.
    pub(crate) const SLOTS: usize = 1 << INDEX_BITS;

    /// The worker that owns the connection.
    pub fn worker(self) -> usize {
        ((self.0 % GENERATION) >> INDEX_BITS) as usize
    }

    /// The first id of a slot.
    pub(super) fn first(worker: usize, index: usize) -> Self {
        Self(GENERATION | (worker as u64) << INDEX_BITS | index as u64)
    }

    /// The slot's next id, unless its generations are used up. The last one is left out, because
    /// the loop keeps the highest tokens for itself.
    pub(super) fn successor(self) -> Option<Self> {
        self.0
            .checked_add(2 * GENERATION)
            .map(|_| Self(self.0 + GENERATION))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize % Self::SLOTS
    }

    /// The inverse of `u64::from`. No id is below 2^34.
    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        (bits >= GENERATION).then_some(Self(bits))
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl ConnId {
    pub(super) fn new(worker: usize, index: usize, generation: u32) -> Self {
        Self((u64::from(generation) * GENERATION) | (worker as u64) << INDEX_BITS | index as u64)
    }

    pub(super) fn generation(self) -> u32 {
        (self.0 / GENERATION) as u32
    }

    /// The old process's id with these bits, as it is, for finding its slot.
    pub(super) fn of_old_process(bits: u64) -> Self {
        Self(bits)
    }

    /// The new value of an id that the old process has saved. An id whose connection is not kept gets
    /// generation zero, which no connection has.
    pub(crate) fn translate(old: u64, ids: Option<&crate::saved::ids::Translation>) -> Self {
        let Some(ids) = ids else {
            return Self(0);
        };
        ids.connections.get(&old).map_or_else(
            || {
                let index = ids.number_of_unknown(old) % Self::SLOTS;
                Self::new(Self(old).worker() % ids.workers, index, 0)
            },
            |&new| Self(new),
        )
    }
}

/// For the state and the sessions that an [upgrade](crate::Upgrade) keeps.
#[cfg(feature = "upgrade")]
impl serde::Serialize for ConnId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(self.0)
    }
}

/// The result names the same connection if an upgrade has kept that, and otherwise finds nothing.
#[cfg(feature = "upgrade")]
impl<'de> serde::Deserialize<'de> for ConnId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let old = u64::deserialize(deserializer)?;
        Ok(crate::saved::ids::with_translation(|ids| {
            Self::translate(old, ids)
        }))
    }
}

/// For protocols that number their clients.
impl From<ConnId> for u64 {
    fn from(id: ConnId) -> Self {
        id.0
    }
}

/// Worker, slot and generation, such as `0.17.2`.
impl fmt::Display for ConnId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}.{}.{}",
            self.worker(),
            self.index(),
            self.0 / GENERATION
        )
    }
}

impl fmt::Debug for ConnId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ConnId({self})")
    }
}

/// The position of a service among those of a server. Each worker has all of them, in this order.
pub(crate) type ServiceId = u8;

/// Why a connection or a service could not be reached.
///
/// ```
/// # use doctest::*;
/// # let server = server();
/// let _client = server.connect();
/// let id = server.with(0, |_, worker| worker.connections()[0]);
/// assert_eq!(server.with(1, |_, worker| worker.stream(id).err()), Some(Missing::OtherWorker));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Missing {
    /// The connection has closed, or the service has stopped.
    #[error("the connection has closed, or the service has stopped")]
    Gone,
    /// The session or the service is in use by a callback that is running, or is not built yet.
    #[error("the session or service is in use by a running callback, or is not built yet")]
    Busy,
    /// The connection belongs to [another worker](ConnId::worker). Post to that one.
    #[error("the connection belongs to another worker")]
    OtherWorker,
    /// The connection belongs to [another service](crate::Worker::service).
    #[error("the connection belongs to another service")]
    OtherService,
    /// The closure panicked. That has been logged, and if the closure was given a connection, that
    /// one closes.
    #[error("the closure panicked")]
    Panicked,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_runs_out_of_ids_rather_than_repeat_one() {
        let first = ConnId::first(1023, ConnId::SLOTS - 1);
        assert_eq!(first.successor().unwrap().to_string(), "1023.16777215.2");
        let last = ConnId(u64::MAX - 2 * GENERATION).successor().unwrap();
        assert_eq!(
            (last.worker(), last.index(), last.successor()),
            (1023, first.index(), None)
        );
    }
}
