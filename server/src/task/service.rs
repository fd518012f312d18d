//! The service whose connections belong to tasks.

use super::bridge::{self, Bridge};
use super::conn::AsyncConn;
use super::conn_error::ConnError;
use crate::conn::{CloseReason, ConnId, Input};
use crate::error::Result;
use crate::net::endpoint::Endpoint;
use crate::service::{Conn, Service, Worker};
use crate::worker::state::WorkerContext;
use crate::worker::{handover, opening, scope, tasks};
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;

/// Starts the task for a new client, whose connection is in a slot.
type Accept = Box<dyn Fn(&mut WorkerContext, usize, AsyncConn)>;

/// A [`Service`] that gives each client a task of its own.
///
/// [`Server::run_async`](crate::Server::run_async) makes one. Make your own for one listener of
/// several, for a test server, or to give the tasks of a worker something in common.
///
/// ```
/// # use doctest::*;
/// use std::cell::Cell;
///
/// let server = TestServer::new("threads = 1".parse()?, |_worker| {
///     let clients = Cell::new(0);
///     Ok(AsyncService::new(async move |conn| {
///         clients.set(clients.get() + 1);
///         writeln!(conn, "you are client {} of this worker", clients.get());
///         Ok(())
///     }))
/// })?;
/// server.connect();
/// assert_eq!(server.connect().read_text(), "you are client 2 of this worker\n");
/// # Result::<()>::Ok(())
/// ```
pub struct AsyncService {
    /// Absent in the service that every worker has for the connections which tasks open or are handed.
    accept: Option<Accept>,
}

impl AsyncService {
    /// A service that calls `handler` for each client, after any PROXY header and TLS handshake.
    ///
    /// When the handler returns `Err`, what it wrote is sent and the connection closes. When the handler
    /// panics, what it has just written for its last frame is taken back, and only that connection closes.
    pub fn new<F: AsyncFn(AsyncConn) -> Result + 'static>(handler: F) -> Self {
        Self::shared::<F, _>(Rc::new(handler))
    }

    /// Like [`new`](Self::new), for a handler behind any pointer.
    pub(crate) fn shared<F: AsyncFn(AsyncConn) -> Result + 'static, P>(handler: P) -> Self
    where
        P: std::ops::Deref<Target = F> + 'static,
    {
        // A task that captured its connection would keep the room for that beside the handler's own
        // copy. So the connection waits here for the task's first poll, which follows at once.
        let shared = Rc::new((handler, Cell::new(None)));
        let accept = move |w: &mut WorkerContext, index, conn| {
            let own = shared.clone();
            let task = async move { own.0(own.1.take().expect("a client is waiting")).await };
            shared.1.set(Some(conn));
            if let Some(slot) = bridge::add_handler::<F>(w, index, task) {
                tasks::poll_in_callback(w, slot, None);
            }
            shared.1.take(); // Drops a connection that has got no task.
        };
        Self {
            accept: Some(Box::new(accept)),
        }
    }

    /// The factory of the service that is the last of every server.
    pub(crate) fn built_in(_: &mut Worker<Self>) -> Result<Self> {
        Ok(Self { accept: None })
    }
}

/// The session of an [`AsyncService`], which only that service makes and uses. An `AsyncSession` is not
/// `Send`, as a task cannot change workers. To give a connection to a task, use [`Conn::hand_to_task`].
#[derive(Debug)]
pub struct AsyncSession(Bridge, PhantomData<Rc<()>>);

impl Service for AsyncService {
    type Session = AsyncSession;
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<AsyncSession> {
        let accept = self
            .accept
            .as_ref()
            .ok_or("this service takes no clients")?;
        let (w, index) = &mut conn.context();
        let (bridge, handle) = Bridge::attach(w, *index);
        accept(w, *index, handle);
        bridge.pause_unless_read(w);
        Ok(AsyncSession(bridge, PhantomData))
    }

    #[inline]
    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut AsyncSession,
        input: &mut Input,
    ) -> Result {
        session.0.on_data(&mut conn.context().0, input);
        Ok(())
    }

    fn on_eof(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut AsyncSession,
        rest: &mut Input,
    ) -> Result {
        session.0.on_eof(&mut conn.context().0, rest);
        Ok(())
    }

    fn on_ready(&mut self, conn: &mut Conn<Self>, session: &mut AsyncSession) -> Result {
        session.0.pause_unless_read(&mut conn.context().0);
        self.on_writable(conn, session)
    }

    fn on_writable(&mut self, conn: &mut Conn<Self>, session: &mut AsyncSession) -> Result {
        session.0.on_writable(&mut conn.context().0);
        Ok(())
    }

    fn on_drain(&mut self, conn: &mut Conn<Self>, session: &mut AsyncSession) -> Result {
        session.0.on_drain(&mut conn.context().0);
        Ok(())
    }

    fn on_close(
        &mut self,
        worker: &mut Worker<Self>,
        _: ConnId,
        session: AsyncSession,
        why: CloseReason,
    ) {
        session.0.on_close(worker.context(), why);
    }
}

impl fmt::Debug for AsyncService {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("AsyncService").finish_non_exhaustive()
    }
}

/// Gives the connection in a slot, which belongs to the built-in service, its session and its handle.
fn adopt(w: &mut WorkerContext, index: usize) -> AsyncConn {
    let (bridge, conn) = Bridge::attach(w, index);
    let services = &mut w.state.services;
    (services.sessions(services.built_in())).put(index, AsyncSession(bridge, PhantomData));
    conn
}

/// Opens a connection from the task's worker, as [`Worker::connect`] does, and waits until it is
/// connected and has finished any TLS handshake.
///
/// ```
/// # use doctest::*;
/// async fn ping(conn: AsyncConn) -> Result {
///     let mut redis = task::connect(&"cache:6379".parse()?).await?;
///     redis.write("PING\r\n");
///     Ok(conn.write(redis.line(80).await?))
/// }
///
/// # let server = serve_async(ping);
/// let (redis, client) = (server.listen("cache:6379"), server.connect());
/// let redis = redis.accept().unwrap();
/// assert_eq!(redis.read_text(), "PING\r\n");
/// redis.send("+PONG\r\n");
/// assert_eq!(client.read_text(), "+PONG");
/// ```
pub async fn connect(to: &Endpoint) -> Result<AsyncConn, ConnError> {
    let mut conn = scope::with(|scope| {
        let service = scope.w.state.services.built_in();
        let index = opening::connect(&mut scope.w, service, to);
        adopt(&mut scope.w, index)
    });
    conn.established().await?;
    Ok(conn)
}

/// # Tasks
impl<S: Service> Conn<'_, S> {
    /// Like [`hand_to`](Self::hand_to), to a new task that runs `handler` as an [`AsyncService`] would.
    ///
    /// ```
    /// # use doctest::*;
    /// fn on_data(conn: &mut Conn<App>, input: &mut Input) -> Result {
    ///     let Some(b"sign up") = input.line(32)? else { return Ok(()) };
    ///     conn.hand_to_task(async |mut conn| {
    ///         conn.write("name?\n");
    ///         let name = conn.line(32).await?;
    ///         writeln!(conn, "welcome, {}", name.escape_ascii());
    ///         Ok(())
    ///     })
    /// }
    ///
    /// # let server = serve(on_data);
    /// let client = server.connect();
    /// client.send("sign up\nann\n");
    /// assert_eq!(client.read_text(), "name?\nwelcome, ann\n");
    /// # Result::<()>::Ok(())
    /// ```
    pub fn hand_to_task<F: AsyncFnOnce(AsyncConn) -> Result + 'static>(
        &mut self,
        handler: F,
    ) -> Result {
        let start = move |w: &mut WorkerContext, index| {
            let conn = adopt(w, index);
            if let Some(slot) =
                bridge::add_handler::<F>(w, index, async move { handler(conn).await })
            {
                tasks::executor(w.state).queue().push(slot);
            }
        };
        let (mut w, index) = self.context();
        let to = w.state.services.built_in();
        handover::request(&mut w, index, to, Box::new(start))
    }
}
