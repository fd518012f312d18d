//! The service for HTTP. A connection has a task only from a whole head until it is idle again.

use super::dispatch::{App, BoxError, Dispatch};
use super::feed::{Feed, HTTP2_HEAD, MAX_HEAD};
use super::io::Link;
use super::request_body::RequestBody;
use super::traffic::Traffic;
use super::watch::KEEP_ALIVE;
use super::{http1, http2};
use crate::conn::{CloseReason, ConnId, Input, Pause, Stream, receive, timeouts};
use crate::error::Result;
use crate::executor::Slot;
use crate::service::{Conn, Service, Worker};
use crate::task::AsyncConn;
use crate::task::bridge::{self, Bridge};
use crate::worker::scope;
use crate::worker::state::WorkerContext;
use http::{Request, Response};
use std::fmt;
use std::rc::Rc;

/// How often a client may send only line ends before a request. Each time restarts `timeouts.idle`.
const MAX_BLANKS: u8 = 4;

/// Serves HTTP/1.1, HTTP/2 and gRPC with a tower service, such as an axum `Router` or tonic's `Routes`. This
/// needs the cargo feature `http`.
///
/// Each connection gets a clone of `app`. Handlers run in the worker's [tasks](crate::task), and learn of their client
/// from [`peer`](super::peer()). If they use tokio's libraries, add `Server::with_tokio`.
///
/// ```
/// use axum::{Router, routing::get};
/// use coreloop::{Config, Result, Server, web};
///
/// fn main() -> Result {
/// #   let _client = doctest::expect_answer("GET /hello HTTP/1.1\r\nHost: a\r\n\r\n", "\r\n\r\nhello\n");
///     let router = || Router::new().route("/hello", get(async || "hello\n"));
///     Ok(Server::new(Config::load("server.toml")?).run(move |_worker| Ok(web::http(router())))?)
/// }
/// ```
pub fn http<S, B>(app: S) -> HttpService
where
    S: tower_service::Service<Request<RequestBody>, Response = Response<B>> + Clone + 'static,
    S::Error: Into<BoxError>,
    B: http_body::Body + 'static,
    B::Error: Into<BoxError>,
{
    HttpService {
        start: Box::new(move |w, conn, is_http2| start(app.clone(), w, conn, is_http2)),
    }
}

/// The [`Service`] that [`http()`] makes. This needs the cargo feature `http`.
///
/// ```
/// # use doctest::*;
/// use axum::{Router, routing::get};
///
/// fn make(_: &mut Worker<web::HttpService>) -> Result<web::HttpService> {
///     Ok(web::http(Router::new().route("/", get(async || "hello"))))
/// }
///
/// let server = TestServer::new(Config::default(), make)?;
/// let client = server.connect();
/// client.send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
/// assert!(client.read_text().starts_with("HTTP/1.1 200 OK"));
/// # Result::<()>::Ok(())
/// ```
pub struct HttpService {
    start: Box<StartTask>,
}

/// Adds the task for a connection, which speaks HTTP/2 if the flag is set.
type StartTask = dyn Fn(&mut WorkerContext, AsyncConn, bool) -> Option<Slot>;

/// The session of an [`HttpService`]. Pass the default to [`hand_to`](Conn::hand_to), so that one
/// port serves HTTP beside another protocol. This needs the cargo feature `http`.
///
/// ```
/// # use doctest::*;
/// async fn sniff(mut conn: AsyncConn) -> Result {
///     let start = conn.read_with(|_, input| Ok(input.peek().first_chunk::<4>().copied())).await?;
///     match &start {
///         b"GET " => conn.hand_to::<web::HttpService>(web::HttpSession::default()),
///         _ => Err("not HTTP".into()),
///     }
/// }
///
/// let server = Server::new(Config::default())
///     .on("main", |_| Ok(AsyncService::new(sniff)))
///     .service(|_| Ok(web::http(axum::Router::new())));
/// # let server = TestServer::from_server(server, None)?;
/// let client = server.connect();
/// client.send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
/// assert!(client.read_text().starts_with("HTTP/1.1 404"));
/// # Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct HttpSession(Phase);

#[derive(Debug)]
enum Phase {
    Idle {
        /// This many bytes of the next head have been searched for its end.
        searched: u32,
        /// How often the client has sent nothing but line ends.
        blanks: u8,
    },
    Served(Bridge),
}

impl Default for HttpSession {
    fn default() -> Self {
        Self(Phase::Idle {
            searched: 0,
            blanks: 0,
        })
    }
}

impl Service for HttpService {
    type Session = HttpSession;
    type Event = ();

    const ALPN: &[&str] = &["h2", "http/1.1"];

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<HttpSession> {
        let mut session = HttpSession::default();
        self.on_ready(conn, &mut session)?;
        Ok(session)
    }

    fn on_ready(&mut self, conn: &mut Conn<Self>, _: &mut HttpSession) -> Result {
        let (w, index) = conn.context();
        let (conn, context) = w.table.mark_dirty(index);
        timeouts::restore(conn, context, Some(KEEP_ALIVE));
        Ok(())
    }

    #[inline]
    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut HttpSession,
        input: &mut Input,
    ) -> Result {
        if let Phase::Idle { searched, blanks } = session.0 {
            session.0 = self.await_head(conn, (searched, blanks), input)?;
        }
        if let Phase::Served(bridge) = &session.0 {
            bridge.on_data(&mut conn.context().0, input);
        }
        Ok(())
    }

    fn on_eof(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut HttpSession,
        rest: &mut Input,
    ) -> Result {
        match &session.0 {
            Phase::Idle { .. } => conn.close(),
            Phase::Served(bridge) => bridge.on_eof(&mut conn.context().0, rest),
        }
        Ok(())
    }

    fn on_writable(&mut self, conn: &mut Conn<Self>, session: &mut HttpSession) -> Result {
        if let Phase::Served(bridge) = &session.0 {
            bridge.on_writable(&mut conn.context().0);
        }
        Ok(())
    }

    /// A connection that has a task is closed by its next response, by GOAWAY, or when it has become idle.
    fn on_drain(&mut self, conn: &mut Conn<Self>, session: &mut HttpSession) -> Result {
        match &session.0 {
            Phase::Idle { .. } => conn.close_when_quiet(),
            Phase::Served(bridge) => bridge.on_drain(&mut conn.context().0),
        }
        Ok(())
    }

    fn on_close(
        &mut self,
        worker: &mut Worker<Self>,
        _: ConnId,
        session: HttpSession,
        why: CloseReason,
    ) {
        if let Phase::Served(bridge) = session.0 {
            bridge.on_close(worker.context(), why);
        }
    }
}

impl HttpService {
    #[inline(never)]
    fn await_head(
        &self,
        conn: &mut Conn<Self>,
        (searched, mut blanks): (u32, u8),
        input: &mut Input,
    ) -> Result<Phase> {
        let mut feed = Feed::Head {
            searched: searched as usize,
        };
        let line_ends = feed.skippable(input.peek());
        input.take(line_ends);
        blanks += u8::from(line_ends > 0 && input.peek().is_empty());
        if blanks > MAX_BLANKS {
            return Err("the client sends line ends in place of a request".into());
        }
        feed.look(input.peek(), MAX_HEAD.min(input.max_frame()));
        if let Feed::Head { searched } = feed {
            let searched = searched as u32;
            return Ok(Phase::Idle { searched, blanks });
        }
        let has_agreed_on_http2 = conn.tls().is_some_and(|tls| tls.alpn() == Some(b"h2"));
        let is_http2 = has_agreed_on_http2 || input.peek().starts_with(HTTP2_HEAD);
        let (w, index) = &mut conn.context();
        let (bridge, handle) = Bridge::attach(w, *index);
        if let Some(slot) = (self.start)(w, handle, is_http2) {
            bridge.begin_serving(w, slot);
        }
        Ok(Phase::Served(bridge))
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("HttpService").finish_non_exhaustive()
    }
}

fn start<S: App>(app: S, w: &mut WorkerContext, conn: AsyncConn, is_http2: bool) -> Option<Slot> {
    let (index, account) = (conn.id().index(), w.table.cx().memory.account().clone());
    let max_head = MAX_HEAD.min(w.table[index].limits(w.table.cx()).max_frame);
    let traffic = Traffic::new(Link::new(conn), is_http2, account);
    let dispatch = Dispatch::new(app, traffic.clone());
    match is_http2 {
        true => bridge::add_handler::<S>(w, index, http2::serve(dispatch, traffic, max_head)),
        false => bridge::add_handler::<S>(w, index, serve_http1(dispatch, traffic, max_head)),
    }
}

async fn serve_http1<S: App>(
    dispatch: Dispatch<S>,
    traffic: Rc<Traffic>,
    max_head: usize,
) -> Result {
    if let Some(unread) = http1::serve(dispatch, traffic.clone(), max_head).await? {
        scope::with(|scope| {
            let index = traffic.link.conn.locate(scope);
            index.map(|index| become_idle(&mut scope.w, index, &unread))
        })?;
    }
    Ok(())
}

/// Makes a connection a plain slot again. `unread` is what hyper has read and not used.
fn become_idle(w: &mut WorkerContext, index: usize, unread: &[u8]) {
    let sessions = w.state.services.sessions(w.table[index].service());
    if let Some(HttpSession(Phase::Served(bridge))) = sessions.take(index) {
        sessions.put(index, HttpSession::default());
        bridge.on_close(w, CloseReason::HandedOver);
    }
    let (conn, context) = w.table.mark_dirty(index);
    receive::put_before_unread(conn, unread, context);
    conn.resume(Pause::TASK);
    if context.is_draining {
        Stream::new(w.table, index, w.lp.now()).close_when_quiet();
    }
}
