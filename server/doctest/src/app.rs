//! Test servers that run an example's callback, handler or task.

use coreloop::task::{AsyncConn, AsyncService};
use coreloop::testing::TestServer;
use coreloop::{
    CloseReason, Config, Conn, ConnId, Input, ReplyBuffer, Result, Server, Service, Shard, Stream,
    UdpPeer, Worker,
};
use std::time::Duration;

/// The service that stands for the reader's own. By default it echoes.
#[derive(Debug, Default)]
pub struct App {
    /// For the example to count with.
    pub count: u64,
    /// The events and the datagrams that have arrived.
    pub received: Vec<String>,
    /// The reasons that `on_close` was given.
    pub closed: Vec<CloseReason>,
    on_data: OnData,
}

#[derive(Clone, Copy, Debug, Default)]
enum OnData {
    #[default]
    Echo,
    Conn(fn(&mut Conn<App>, &mut Input) -> Result),
    Stream(fn(&mut Stream, &mut Input) -> Result),
}

impl App {
    pub(crate) fn with_stream(on_data: fn(&mut Stream, &mut Input) -> Result) -> Self {
        Self::new(OnData::Stream(on_data))
    }

    fn new(on_data: OnData) -> Self {
        Self {
            on_data,
            ..Self::default()
        }
    }
}

impl Service for App {
    type Session = ();
    type Event = String;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        match self.on_data {
            OnData::Echo => conn.write(input.take_all()),
            OnData::Conn(on_data) => on_data(conn, input)?,
            OnData::Stream(on_data) => on_data(conn, input)?,
        }
        Ok(())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, _: (), why: CloseReason) {
        self.closed.push(why);
    }

    fn on_datagram(&mut self, _: &mut Worker<Self>, _: UdpPeer, datagram: &[u8]) -> Result {
        self.received.push(str::from_utf8(datagram)?.into());
        Ok(())
    }

    fn on_event(&mut self, _: &mut Worker<Self>, event: String) {
        self.received.push(event);
    }
}

/// A request is answered with a line that has its key in capitals. Its outcome is the key's length.
impl Shard for App {
    type Request = ();
    type Outcome = usize;

    fn on_forwarded(
        &mut self,
        _: &mut Worker<Self>,
        (): (),
        args: &[&[u8]],
        reply: &mut ReplyBuffer,
    ) -> usize {
        writeln!(reply, "{}", args[0].to_ascii_uppercase().escape_ascii());
        args[0].len()
    }
}

/// A second service, whose session is a player's name. It puts that name before each line.
#[derive(Debug, Default)]
pub struct Lobby {
    /// The events that have arrived.
    pub news: Vec<String>,
}

impl Service for Lobby {
    type Session = String;
    type Event = String;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<String> {
        Ok("guest".into())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, name: &mut String, input: &mut Input) -> Result {
        if let Some(line) = input.line(80)? {
            writeln!(conn, "{name}: {}", line.escape_ascii());
        }
        Ok(())
    }

    fn on_event(&mut self, _: &mut Worker<Self>, event: String) {
        self.news.push(event);
    }
}

/// A test server with two workers, whose [`App`] echoes.
pub fn server() -> TestServer<App> {
    server_with("")
}

/// Like [`server`], with these settings.
pub fn server_with(settings: &str) -> TestServer<App> {
    start(settings, OnData::Echo)
}

/// A test server with two workers, whose [`App`] calls `on_data`.
pub fn serve(on_data: fn(&mut Conn<App>, &mut Input) -> Result) -> TestServer<App> {
    start("", OnData::Conn(on_data))
}

/// Like [`serve`], for a callback that takes a `Stream`.
pub fn serve_stream(on_data: fn(&mut Stream, &mut Input) -> Result) -> TestServer<App> {
    start("", OnData::Stream(on_data))
}

/// Like [`serve`], with a [`Lobby`] as a second service.
pub fn serve_with_lobby(on_data: fn(&mut Conn<App>, &mut Input) -> Result) -> TestServer {
    with_lobby(move |_| Ok(App::new(OnData::Conn(on_data))))
}

/// A test server with two workers, which gives each client a task that runs `handler`. It has a
/// [`Lobby`] as a second service.
pub fn serve_async<F>(handler: F) -> TestServer
where
    F: AsyncFn(AsyncConn) -> Result + Copy + Send + Sync + 'static,
{
    with_lobby(move |_| Ok(AsyncService::new(handler)))
}

/// Runs `future` on a test server that has an [`App`] and a [`Lobby`]. Panics unless the future
/// succeeds within a day of that server's time.
pub fn run_task(future: impl Future<Output = Result> + 'static) {
    let server = with_lobby(|_| Ok(App::default()));
    server.with_service(0, |_: &mut App, worker| {
        let count = |app: &mut App, _: &mut Worker<App>, result: Result<Result, _>| {
            result.unwrap().unwrap();
            app.count += 1;
        };
        worker.spawn_then(future, count).unwrap();
    });
    server.advance(Duration::from_secs(24 * 60 * 60));
    assert_eq!(server.with_service(0, |app: &mut App, _| app.count), 1);
}

fn start(settings: &str, on_data: OnData) -> TestServer<App> {
    TestServer::new(settings.parse().unwrap(), |_| Ok(App::new(on_data))).unwrap()
}

fn with_lobby<S: Service>(
    make: impl Fn(&mut Worker<S>) -> Result<S> + Send + Sync + 'static,
) -> TestServer {
    let server = Server::new(Config::default()).on("main", make);
    TestServer::from_server(server.service(|_| Ok(Lobby::default())), None).unwrap()
}
