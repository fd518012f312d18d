//! A handler whose state is divided among the workers.

use super::context::WebSocket;
use super::handler::Handler;
use crate::conn::ReplyBuffer;
use crate::service::{Shard, Worker};

/// A [`Handler`] that forwards requests to the workers which own their keys, with
/// `socket.conn().forward(..)`. This has the same items as [`Shard`] has for a service, and needs the
/// cargo feature `websocket`.
///
/// A reply is sent as it is, so it must consist of whole frames, as from [`Message::to_frame`](super::Message::to_frame).
///
/// ```
/// # use doctest::*;
/// # use coreloop::web::websocket::*;
/// # use std::collections::HashMap;
/// #[derive(Default)]
/// struct Votes(HashMap<Vec<u8>, u64>);
///
/// impl Handler for Votes {
///     fn on_message(&mut self, socket: &mut Socket<Self>, _: &mut (), choice: Message) -> Result {
///         socket.conn().forward((), &[choice.as_bytes()]);
///         Ok(())
///     }
///     // …
/// #   type Session = ();
/// #   type Event = ();
/// #   fn on_request(&mut self, _: &Stream, _: &Request) -> Result<(), Rejection> { Ok(()) }
/// }
///
/// impl ShardHandler for Votes {
///     type Request = ();
///     type Outcome = ();
///
///     fn on_forwarded(&mut self, _: &mut Worker<WebSocket<Self>>, _: (), args: &[&[u8]], reply: &mut ReplyBuffer) {
///         let votes = self.0.entry(args[0].to_vec()).or_default();
///         *votes += 1;
///         reply.write(Message::Text(&votes.to_string()).to_frame());
///     }
/// }
///
/// let server = TestServer::new("threads = 4".parse()?, |_| Ok(WebSocket::new(Votes::default())))?;
/// let browser = Browser::open(&server, "/");
/// ["tea", "coffee", "tea"].iter().for_each(|choice| browser.send(choice));
/// assert_eq!(browser.receive(), ["1", "1", "2"]);
/// # Result::<()>::Ok(())
/// ```
#[allow(unused_variables)]
pub trait ShardHandler: Handler {
    /// See [`Shard::Request`].
    type Request: Send + 'static;

    /// See [`Shard::Outcome`].
    type Outcome: Send + 'static;

    /// See [`Shard::on_forwarded`].
    fn on_forwarded(
        &mut self,
        worker: &mut Worker<WebSocket<Self>>,
        request: Self::Request,
        args: &[&[u8]],
        reply: &mut ReplyBuffer,
    ) -> Self::Outcome;

    /// See [`Shard::owner`].
    fn owner(worker: &Worker<WebSocket<Self>>, request: &Self::Request, key: &[u8]) -> usize {
        worker.shard(key)
    }

    /// See [`Shard::reply_size`].
    fn reply_size(request: &Self::Request) -> usize {
        crate::service::DEFAULT_REPLY_SIZE
    }

    /// See [`Shard::prefetch`].
    fn prefetch<'a>(&self, requests: impl Iterator<Item = &'a Self::Request>) {}
}

impl<H: ShardHandler> Shard for WebSocket<H> {
    type Request = H::Request;
    type Outcome = H::Outcome;

    #[inline]
    fn on_forwarded(
        &mut self,
        worker: &mut Worker<Self>,
        request: H::Request,
        args: &[&[u8]],
        reply: &mut ReplyBuffer,
    ) -> H::Outcome {
        self.handler.on_forwarded(worker, request, args, reply)
    }

    #[inline]
    fn owner(worker: &Worker<Self>, request: &H::Request, key: &[u8]) -> usize {
        H::owner(worker, request, key)
    }

    #[inline]
    fn reply_size(request: &H::Request) -> usize {
        H::reply_size(request)
    }

    #[inline]
    fn prefetch<'a>(&self, requests: impl Iterator<Item = &'a H::Request>) {
        self.handler.prefetch(requests);
    }
}
