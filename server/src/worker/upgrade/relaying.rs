//! The connections of a worker that only keeps TLS sessions for a later process.

use crate::conn::tls_split::TlsEnd;
use crate::conn::{ConnId, Stream};
use crate::net::relay::RelayChannel;
use crate::worker::state::WorkerContext;
use crate::worker::watch;
use std::sync::Arc;

/// Adds an encrypted connection and its stream in the channel, each of which relays to the other.
pub(crate) fn add_pair(
    w: &mut WorkerContext,
    end: TlsEnd,
    channel: &Arc<RelayChannel>,
) -> [ConnId; 2] {
    let pair = end.into_pair(channel, w.table.cx_mut(), w.lp.now());
    let [encrypted, plain] = pair.map(|conn| {
        w.state
            .shared
            .limiter
            .add_inherited(w.state.index, conn.listener(), false);
        w.table.insert(conn)
    });
    for (source, sink) in [(encrypted, plain), (plain, encrypted)] {
        let _ = Stream::new(w.table, source.index(), w.lp.now()).relay_to(sink); // The sink is open.
    }
    watch::watch(w, encrypted.index());
    watch::watch(w, plain.index());
    w.publish_connections();
    [encrypted, plain]
}
