//! The one-bit facts about a connection. They are packed because every idle connection has them.

use bitflags::bitflags;

bitflags! {
    /// The reasons not to read from a connection. Reading goes on when none holds.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub(crate) struct Pause: u16 {
        /// The service has called `pause`.
        const SERVICE = 1;
        /// The connection's own output is above the high-water mark.
        const CONGESTED = 1 << 1;
        /// Too much of what its input has caused is under way: posts, jobs or published messages.
        const IN_FLIGHT = 1 << 2;
        /// The connection that it is linked to has no room.
        const SINK = 1 << 3;
        /// Too many replies are deferred, or they are likely to be too large.
        const PENDING = 1 << 4;
        /// Its read rate is used up. Input that has been read is still delivered.
        const RATE = 1 << 5;
        /// It is connecting, or waits for a PROXY header or a TLS handshake.
        const HANDSHAKE = 1 << 6;
        /// It is about to move to another worker.
        const MOVING = 1 << 7;
        /// It is about to be handed to another service.
        const HANDOVER = 1 << 8;
        /// The server is near `max_buffered`, and has no room for more of its input.
        const MEMORY = 1 << 9;
        /// The connection belongs to tasks, and none of them waits for its input.
        const TASK = 1 << 10;
        /// An upgrade is about to hand the connections over.
        const UPGRADE = 1 << 11;
        /// Its service forwards requests, and the worker's budget for those is used up.
        const FORWARDING = 1 << 12;
        /// It waits until all its deferred and forwarded replies have come.
        const REPLIES = 1 << 13;
        /// Memory is tight, and it has forwarded more than its allowance.
        const LONG_PIPELINE = 1 << 14;
        /// The reasons that end when the service is ready for more.
        const BY_SERVICE = Self::SERVICE.bits() | Self::TASK.bits();
    }
}

bitflags! {
    #[derive(Clone, Copy, Default, PartialEq)]
    pub(crate) struct Flags: u16 {
        /// The table lists the connection for the end of the turn.
        const DIRTY = 1;
        /// The last review found nothing under way, and only reads and writes have come since.
        /// If they leave nothing under way either, the next review can be skipped.
        const STEADY = 1 << 1;
        /// The peer has sent something, so `close_when_quiet` need not wait for a first request.
        const HAS_RECEIVED = 1 << 2;
        /// The service has asked for `on_data`, with or without new input.
        const WANTS_ON_DATA = 1 << 3;
        /// The table lists the connection for a flush at the end of the running callback.
        const WANTS_FLUSH = 1 << 4;
        /// The service has chosen that congestion does not stop reading.
        const READS_WHILE_CONGESTED = 1 << 5;
        /// The service has chosen that congestion stops reading.
        const PAUSES_WHILE_CONGESTED = 1 << 6;
        /// A second descriptor is reserved for this client until `on_open`, in case it connects outward.
        const RESERVES_FD = 1 << 7;
        /// The client counts toward the server's `max_connections_per_ip`.
        const COUNTED_BY_SERVER = 1 << 8;
        /// The client counts toward its listener's own `max_connections_per_ip`.
        const COUNTED_BY_LISTENER = 1 << 9;
        /// The client has passed the check of `max_connections_per_ip`.
        const ADMITTED = 1 << 10;
        /// `on_drain` has run.
        const DRAINED = 1 << 11;
        /// The service has chosen the connection's worker, so rebalancing leaves it alone.
        const PLACED = 1 << 12;
        /// The peer's progress has been sampled, and the connection has held something ever since.
        const SAMPLED = 1 << 13;
        /// The connection has held more than its allowance while memory was tight.
        const HEAVY = 1 << 14;
        /// The connection has subscribed to a topic.
        const SUBSCRIBED = 1 << 15;
    }
}

bitflags! {
    /// What the running callback has left for its worker to do when it returns.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub(crate) struct FollowUp: u8 {
        const PANIC = 1;
        const FLUSH = 1 << 1;
        /// The connection that is being read has published to itself.
        const MESSAGES = 1 << 2;
    }
}
