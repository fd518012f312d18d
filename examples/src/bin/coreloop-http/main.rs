//! HTTP/1.1: a short text at `/hello`, and the files under `[app] root`.

mod body;
mod conditions;
mod files;
mod host;
mod request;
mod response;
mod status;
#[cfg(test)]
mod tests;

use coreloop::{Config, Conn, ConnId, Input, Rebalance, Result, Server, Service, Worker};
use files::{OpenFiles, Root};
use request::{Parser, Request};
use response::{Content, Responder, Response};
use status::Status;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How long an idle connection is kept once the server shuts down.
const LAST_REQUEST: Duration = Duration::from_secs(1);

/// The most memory that one worker's requests take while they wait for their files.
const MAX_WAITING: usize = 16 << 20;
/// Requests above `LARGE_REQUEST` are refused much earlier, so that they leave room for the others.
const MAX_WAITING_LARGE: usize = 4 << 20;
const LARGE_REQUEST: usize = 2 << 10;

#[derive(serde::Deserialize)]
struct App {
    root: Option<PathBuf>,
}

impl App {
    fn open_root(&self) -> Result<Option<Arc<Root>>> {
        Ok(self
            .root
            .as_deref()
            .map(Root::open)
            .transpose()?
            .map(Arc::new))
    }
}

#[derive(Default)]
struct Http {
    root: Option<Arc<Root>>,
    /// This turn's requests for files.
    waiting: Vec<(ConnId, Request<'static>)>,
    /// The size of the requests in `waiting` and in the blocking pool.
    waiting_bytes: usize,
    responder: Responder,
}

struct Client {
    parser: Parser,
    /// For the access log.
    address: String,
}

impl Service for Http {
    type Session = Client;
    type Event = ();
    const REBALANCE: Rebalance<Self> = Rebalance::ON;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Client> {
        Ok(Client {
            parser: Parser::default(),
            address: conn.peer().to_string(),
        })
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, client: &mut Client, input: &mut Input) -> Result {
        match client.parser.parse(input) {
            Ok(Some(request)) => self.serve(conn, client, request),
            Ok(None) if client.parser.take_expectation() => {
                conn.write("HTTP/1.1 100 Continue\r\n\r\n")
            }
            Ok(None) => {}
            Err(status) => self.respond(conn, client, &Request::UNREADABLE, status.into()),
        }
        Ok(())
    }

    /// A client's next request may already be on its way, so the connection stays open a moment.
    /// The response to that request has `Connection: close`.
    fn on_drain(&mut self, conn: &mut Conn<Self>, _: &mut Client) -> Result {
        conn.after(LAST_REQUEST, |_, conn, _| {
            conn.close_when_quiet();
            Ok(())
        });
        Ok(())
    }

    fn on_reload(&mut self, _: &mut Worker<Self>, config: &Config) -> Result {
        self.root = config.app::<App>()?.open_root()?;
        Ok(())
    }
}

impl Http {
    fn serve(&mut self, conn: &mut Conn<Self>, client: &Client, request: Request) {
        let response = match (request.path(), &*request.method, &self.root) {
            ("/hello", "GET" | "HEAD" | "POST", _) => {
                let conditions = request.conditions.as_ref();
                match conditions.and_then(|all| all.failure(&request.method, None)) {
                    None => Response::new(Status::OK, Content::Text("Hello, world!\n")),
                    Some(status) => status.into(),
                }
            }
            ("/hello", ..) => Response::not_allowed("GET, HEAD, POST"),
            (_, "GET" | "HEAD", Some(_)) if !self.has_room(&request) => Status::UNAVAILABLE.into(),
            (_, "GET" | "HEAD", Some(_)) => return self.ask_for_file(conn, request),
            (_, "GET" | "HEAD", None) => Status::NOT_FOUND.into(),
            _ => Response::not_allowed("GET, HEAD"),
        };
        self.respond(conn, client, &request, response);
    }

    fn has_room(&self, request: &Request) -> bool {
        match request.size() {
            ..=LARGE_REQUEST => self.waiting_bytes < MAX_WAITING,
            _ => self.waiting_bytes < MAX_WAITING_LARGE,
        }
    }

    /// Queues the request for `serve_files`. The connection is paused, so that its later requests
    /// are answered after this one.
    fn ask_for_file(&mut self, conn: &mut Conn<Self>, request: Request) {
        if self.waiting.is_empty() {
            let now = conn.worker().now();
            conn.worker().after(now, Self::serve_files);
        }
        self.waiting_bytes += request.size();
        self.waiting.push((conn.id(), request.into_owned()));
        conn.pause();
    }

    /// Answers this turn's requests for files. All were read before any file is opened, so they can
    /// share an open file, and no request gets a version that was replaced before the client asked.
    fn serve_files(&mut self, worker: &mut Worker<Self>) {
        let mut opened = OpenFiles::default();
        for (id, request) in mem::take(&mut self.waiting) {
            let Some(root) = &self.root else {
                self.finish(worker, id, &request, Status::NOT_FOUND.into());
                continue;
            };
            match root.serve_from_cache(&request, &mut opened) {
                Some(response) => self.finish(worker, id, &request, response),
                None => Self::serve_from_disk(worker, id, root.clone(), request),
            }
        }
    }

    fn serve_from_disk(
        worker: &mut Worker<Self>,
        id: ConnId,
        root: Arc<Root>,
        request: Request<'static>,
    ) {
        let request = Arc::new(request);
        let asked = request.clone();
        worker.spawn_blocking(
            move || root.serve(&asked),
            move |http, worker, response| {
                let response = response.unwrap_or(Status::UNAVAILABLE.into());
                http.finish(worker, id, &request, response);
            },
        );
    }

    fn finish(
        &mut self,
        worker: &mut Worker<Self>,
        id: ConnId,
        request: &Request,
        response: Response,
    ) {
        self.waiting_bytes -= request.size();
        let _ = worker.with(id, |conn, client| {
            conn.resume();
            self.respond(conn, client, request, response);
        });
    }

    fn respond(
        &mut self,
        conn: &mut Conn<Self>,
        client: &Client,
        request: &Request,
        response: Response,
    ) {
        let (status, now) = (response.status.code(), conn.worker().now());
        let bytes = self.responder.send(conn, now, request, response);
        tracing::info!(target: "access", peer = client.address, method = &*request.method, target = &*request.target, status, bytes);
    }
}

fn main() -> Result {
    let (config, app) = Config::from_args_checked(|app: &App| app.open_root().map(drop))?;
    let root = app.open_root()?;
    Ok(Server::new(config).run(move |_worker| {
        Ok(Http {
            root: root.clone(),
            ..Http::default()
        })
    })?)
}
