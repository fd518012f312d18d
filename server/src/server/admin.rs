//! The admin endpoint: a small server of its own, on one unpinned thread.

use crate::conn::Input;
use crate::error::{Error, Result};
use crate::listen::Listener;
use crate::observe::metrics::Registry;
use crate::shared::environment::Environment;
use crate::worker::{Conn, Mail, Report, ServerShared, Service, WorkerBuilder};
use coreloop_config::{Config, Dispatch};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub(crate) const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST: usize = 8 << 10;
/// For a whole request, and for any progress with the answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long an exit waits for requests under way.
const LAST_ANSWERS: Duration = Duration::from_millis(500);
const TEXT: &str = "text/plain; charset=utf-8";

pub(crate) struct Admin {
    crew: Arc<ServerShared<Pages>>,
    is_ready: Arc<AtomicBool>,
    drained: mpsc::Receiver<()>,
    thread: Option<JoinHandle<()>>,
}

impl Admin {
    pub(crate) fn start(metrics: Arc<Registry>) -> Result<Self, Error> {
        let mut config = Config::default();
        config.dispatch = Dispatch::Reuseport; // Its one worker accepts for itself.
        config.timeouts.write = Some(PATIENCE);
        let (tell, drained) = mpsc::channel();
        let report = move |report| _ = matches!(report, Report::Drained).then(|| tell.send(()));
        let (crew, mut mailboxes) =
            ServerShared::new(config, 1, Environment::real(), Arc::new(report))?;
        crew.seats.set_max(MAX_CONNECTIONS, usize::MAX);
        let is_ready = Arc::new(AtomicBool::new(true));
        let pages = Pages {
            metrics,
            is_ready: is_ready.clone(),
        };
        let recruit = WorkerBuilder {
            index: 0,
            crew: crew.clone(),
            mailbox: mailboxes.remove(0),
            udp: Vec::new(),
            core: None,
        };
        let thread = Some(recruit.spawn("admin".into(), |_| Ok(pages))?);
        Ok(Self {
            crew,
            is_ready,
            drained,
            thread,
        })
    }

    pub(crate) fn serve(&self, listeners: Vec<Listener>) {
        self.crew.mail(0, Mail::Serve(listeners, Vec::new()));
    }

    /// The server drains. This goes on answering, to say so.
    pub(crate) fn set_unready(&self) {
        self.is_ready.store(false, Ordering::Relaxed);
    }

    /// Another process answers from now on.
    pub(crate) fn retire(&self) {
        self.crew.mail(0, Mail::Drain);
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        self.retire();
        let _ = self.drained.recv_timeout(LAST_ANSWERS);
        self.crew.workers[0].stop();
        let _ = self.thread.take().map(JoinHandle::join); // It runs no code that could be stuck.
    }
}

struct Pages {
    metrics: Arc<Registry>,
    is_ready: Arc<AtomicBool>,
}

impl Service for Pages {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result {
        conn.after(PATIENCE, |_, conn, _| {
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
    /// Its status, type and body.
    fn page(&self, path: Option<&str>) -> (&'static str, &'static str, String) {
        let verdict = |trouble: String| match trouble.is_empty() {
            true => ("200 OK", TEXT, "ok\n".into()),
            false => ("503 Service Unavailable", TEXT, trouble),
        };
        match path {
            Some("/healthz") => verdict(
                self.metrics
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
                self.metrics.snapshot().to_string(),
            ),
            _ => (
                "404 Not Found",
                TEXT,
                "try /healthz, /readyz or /metrics\n".into(),
            ),
        }
    }
}
