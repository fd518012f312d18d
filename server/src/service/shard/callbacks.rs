//! The trait of a service whose state is divided among the workers.

use crate::conn::ReplyBuffer;
use crate::service::callbacks::Service;
use crate::service::context::Worker;

pub(crate) const DEFAULT_REPLY_SIZE: usize = 4096;

/// A service whose state is divided among the workers by key, so that each part needs no lock.
///
/// [`Conn::forward`](crate::Conn::forward) sends a request to the worker that owns its key. There
/// [`on_forwarded`](Self::on_forwarded) writes the reply, which reaches the client in its place among
/// the connection's other output.
///
/// Requests take effect as if one thread ran them all, and those of each connection in their order.
/// So no client that forwards its own requests sees the effect of a later request without that of an
/// earlier one, or half of a [`forward_all`](crate::Conn::forward_all).
///
/// ```
/// use coreloop::{Conn, Input, ReplyBuffer, Result, Service, Shard, Worker};
/// use std::collections::HashMap;
///
/// /// Answers each line with how often any client has sent it.
/// #[derive(Default)]
/// struct Tally(HashMap<Vec<u8>, u64>);
///
/// impl Service for Tally {
///     type Session = ();
///     type Event = ();
///
///     fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
///         Ok(())
///     }
///
///     fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
///         if let Some(word) = input.line(80)? {
///             conn.forward((), &[word]);
///         }
///         Ok(())
///     }
/// }
///
/// impl Shard for Tally {
///     type Request = ();
///     type Outcome = ();
///
///     fn on_forwarded(&mut self, _: &mut Worker<Self>, _: (), args: &[&[u8]], reply: &mut ReplyBuffer) {
///         let count = self.0.entry(args[0].to_vec()).or_default();
///         *count += 1;
///         writeln!(reply, "{count}");
///     }
/// }
///
/// let server = coreloop::testing::TestServer::new("threads = 4".parse()?, |_| Ok(Tally::default()))?;
/// let client = server.connect();
/// client.send("red\ngreen\nred\n");
/// assert_eq!(client.read_text(), "1\n1\n2\n");
/// # Result::<()>::Ok(())
/// ```
#[allow(unused_variables)]
pub trait Shard: Service {
    /// What a request has beside its arguments, such as an enum that says what to do. Bytes belong
    /// in the arguments, where they need no allocation and count toward `limits.max_buffered`.
    type Request: Send + 'static;

    /// What [`forward_all`](crate::Conn::forward_all) learns of each request, such as a count. Use
    /// `()` if you don't call that.
    type Outcome: Send + 'static;

    /// Runs a request on the worker that owns its key. The reply may be empty. To keep a large
    /// argument without a copy, use [`Worker::to_bytes`].
    ///
    /// If this panics, the connection closes once its earlier replies have been sent.
    fn on_forwarded(
        &mut self,
        worker: &mut Worker<Self>,
        request: Self::Request,
        args: &[&[u8]],
        reply: &mut ReplyBuffer,
    ) -> Self::Outcome;

    /// The index of the worker that runs a request. `key` is the first argument, and is empty if
    /// there is none. By default this is [`Worker::shard`] of the key.
    #[inline]
    fn owner(worker: &Worker<Self>, request: &Self::Request, key: &[u8]) -> usize {
        worker.shard(key)
    }

    /// The most bytes that the reply to a request may have, shared ones included. This much is reserved
    /// while the request is under way, so that replies cannot pile up beyond `limits.max_buffered`.
    /// The default is 4 KiB.
    #[inline]
    fn reply_size(request: &Self::Request) -> usize {
        DEFAULT_REPLY_SIZE
    }

    /// Shows up to 32 requests, just before they run. A service with a large table can look up
    /// their entries here, so that the CPU waits for all the cache misses at once.
    #[inline]
    fn prefetch<'a>(&self, requests: impl Iterator<Item = &'a Self::Request>) {}
}

/// What becomes of the replies to the single requests of a [`forward_all`](crate::Conn::forward_all).
///
/// ```
/// # use doctest::*;
/// // Here each owner answers with its word in capitals.
/// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
///     let words = input.take_all().split(|&byte| byte == b' ');
///     conn.forward_all(words.map(|word| ((), [word])), |outcomes, reply| {
///         writeln!(reply, "{} words:", outcomes.len());
///         Merge::KeepReplies
///     });
///     Ok(())
/// }
///
/// # let server = serve(on_data);
/// let client = server.connect();
/// client.send("red green");
/// assert_eq!(client.read_text(), "2 words:\nRED\nGREEN\n");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// They follow what the merging function has written, in the order of the requests.
    KeepReplies,
    /// They are dropped, so that what the merging function has written is the whole reply.
    DropReplies,
}
