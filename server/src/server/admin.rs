//! The admin endpoint: a small server of its own, on one unpinned thread.

use crate::conn::Input;
use crate::error::{Error, Result};
use crate::listen::ListenerSet;
use crate::service::{Conn, Listeners, Service, ServiceRegistry};
use crate::shared::environment::Environment;
use crate::shared::messages::{Command, DrainReason, Report};
use crate::shared::state::ServerShared;
use crate::shared::status::ServerStatus;
use crate::worker::state::WorkerHandle;
use crate::worker::thread;
use coreloop_config::{Config, Dispatch};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

const MAX_CONNECTIONS: usize = 64;
/// Descriptors that are held in reserve, so that the endpoint answers when the service has used up
/// all others.
const SPARE_FDS: usize = 16;
/// The most descriptors that the endpoint opens: three for its loop, the spares, and its clients.
pub(super) const MAX_FDS: usize = 3 + SPARE_FDS + MAX_CONNECTIONS;
const MAX_REQUEST: usize = 8 << 10;
/// The time for a whole request, and for any progress with the answer.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long an exit waits for requests under way.
const LAST_ANSWERS: Duration = Duration::from_millis(500);
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) struct Admin {
    shared: Arc<ServerShared>,
    worker: WorkerHandle,
    is_ready: Arc<AtomicBool>,
    drained: mpsc::Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

impl Admin {
    /// Starts the endpoint for the server with this `status`. It has no listener yet.
    pub(super) fn start(status: Arc<ServerStatus>) -> Result<Self, Error> {
        let mut config = Config::default();
        config.dispatch = Dispatch::Reuseport; // The one worker accepts for itself.
        config.timeouts.write = Some(TIMEOUT);
        let is_ready = Arc::new(AtomicBool::new(true));
        let pages = Pages {
            status,
            is_ready: is_ready.clone(),
        };
        let mut services = ServiceRegistry::new();
        services.add(Listeners::Others, move |_| Ok(pages.clone()));
        let routing = services.route(&config.listen)?;

        let (tell, drained) = mpsc::channel();
        let report = move |report| _ = matches!(report, Report::Drained).then(|| tell.send(()));
        let mut one = thread::prepare(config, Environment::real(false), &routing, &[None], report)?;
        (one.shared.limiter).set_limits(MAX_CONNECTIONS, usize::MAX, [].into_iter());
        let builder = one.builders.remove(0);
        Ok(Self {
            thread: Some(builder.spawn("admin".into(), move |w, id| services.make(w, id))?),
            worker: one.handles[0].clone(),
            shared: one.shared,
            is_ready,
            drained,
        })
    }

    pub(super) fn serve(&self, listeners: &ListenerSet) {
        let listeners = listeners.admin_listeners(SPARE_FDS);
        (self.shared).command(0, Command::Serve(Box::new((listeners, Vec::new()))));
    }

    /// Has `/readyz` say that the server drains.
    pub(crate) fn set_unready(&self) {
        self.is_ready.store(false, Ordering::Relaxed);
    }

    /// Stops accepting, as when another process answers from now on.
    pub(crate) fn close(&self) {
        self.shared.command(0, Command::Drain(DrainReason::Stop));
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        self.close();
        let _ = self.drained.recv_timeout(LAST_ANSWERS);
        self.worker.stop();
        let _ = self.thread.take().map(JoinHandle::join); // The thread runs no code that could be stuck.
    }
}

#[derive(Clone)]
struct Pages {
    status: Arc<ServerStatus>,
    is_ready: Arc<AtomicBool>,
}

impl Service for Pages {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result {
        conn.after(TIMEOUT, |_, conn, _| {
            conn.abort();
            Ok(())
        });
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let (mut request, bytes) = (httparse::Request::new(&mut headers), input.peek());
        let (status, kind, body) = match request.parse(&bytes[..bytes.len().min(MAX_REQUEST)]) {
            Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST => return Ok(()),
            Ok(httparse::Status::Partial) => (
                "431 Request Header Fields Too Large",
                TEXT,
                "too large\n".into(),
            ),
            Err(error) => ("400 Bad Request", TEXT, format!("{error}\n")),
            Ok(_) if !matches!(request.method, Some("GET" | "HEAD" | "OPTIONS")) => {
                ("405 Method Not Allowed", TEXT, "use GET\n".into())
            }
            Ok(_) => self.page(request.path.and_then(|path| path.split('?').next())),
        };
        let len = body.len();
        write!(
            conn,
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\n"
        );
        conn.write("Allow: GET, HEAD, OPTIONS\r\nConnection: close\r\n\r\n");
        if request.method != Some("HEAD") {
            conn.write_bytes(body);
        }
        conn.close();
        Ok(())
    }
}

impl Pages {
    /// A page's status line, content type and body.
    fn page(&self, path: Option<&str>) -> (&'static str, &'static str, String) {
        let verdict = |trouble: String| match trouble.is_empty() {
            true => ("200 OK", TEXT, "ok\n".into()),
            false => ("503 Service Unavailable", TEXT, trouble),
        };
        match path {
            Some("/healthz") => verdict(
                self.status
                    .metrics()
                    .stuck()
                    .map(|worker| format!("worker-{worker} is stuck\n"))
                    .collect(),
            ),
            Some("/readyz") => verdict(
                if self.is_ready.load(Ordering::Relaxed) {
                    ""
                } else {
                    "draining\n"
                }
                .into(),
            ),
            Some("/metrics") => (
                "200 OK",
                "text/plain; version=0.0.4; charset=utf-8",
                self.status.metrics().snapshot().to_string(),
            ),
            _ => (
                "404 Not Found",
                TEXT,
                "try /healthz, /readyz or /metrics\n".into(),
            ),
        }
    }
}
