//! The service that the end-to-end tests drive, in their own process or as the `probe` program.

pub mod async_probe;
pub mod ledger;
pub mod moving_echo;
pub mod websocket;

mod hub;

pub use hub::{Hub, HubRecord};

use coreloop::{
    Address, CloseReason, Conn, ConnId, Endpoint, Input, Reply, Result, Service, UdpPeer, Worker,
};
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, process, thread};
use tracing::{info, info_span};

/// The reply to `fill`. The pattern repeats after a prime number of bytes, so a lost or repeated
/// block shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

/// Blocks for as long as there is a file at `path`.
pub fn hold(path: &str) {
    while Path::new(path).exists() {
        thread::sleep(Duration::from_millis(2));
    }
}

/// The callbacks that have run, on all workers of a server.
#[derive(Debug, Default)]
pub struct CallLog {
    /// Calls of `on_open`.
    pub opened: Vec<(ConnId, Address)>,
    /// Calls of `on_ready`.
    pub ready: Vec<ConnId>,
    /// Calls of `on_datagram`, with the worker's index.
    pub datagrams: Vec<(usize, UdpPeer)>,
    /// The replies that the commands `defer` and `defer-unordered` leave for the test to send.
    pub replies: Vec<Reply>,
    /// Calls of `on_eof`.
    pub ended: Vec<ConnId>,
    /// Calls of `on_close`, with the reason as `Debug` prints it.
    pub closed: Vec<(ConnId, String)>,
    /// Calls of `on_panic`.
    pub panics: Vec<String>,
}

/// A service that executes lines of commands. The commands on one line are separated by `;`, and
/// run in one callback.
#[derive(Debug, Default)]
pub struct Probe {
    /// Where the probe records its callbacks.
    pub call_log: Arc<Mutex<CallLog>>,
    /// The events that this worker got.
    pub events: Vec<u64>,
    /// The callback that panics the next time that it runs.
    pub panic_in: Option<&'static str>,
    /// The callback that returns an error: `on_panic` or `on_stop`.
    pub fail_in: Option<&'static str>,
    /// Where `on_close` connects again.
    pub reconnect_to: Option<Endpoint>,
    /// The commands that the next `on_ready` executes.
    pub when_ready: Option<&'static str>,
    logged: usize,
    files: Vec<File>,
}

/// What a connection's commands have asked for.
#[derive(Debug, Default)]
pub struct Session {
    outlives_input: bool,
    blocks_left: usize,
}

struct PanicsInDrop;

impl Drop for PanicsInDrop {
    fn drop(&mut self) {
        panic!("the drop panics");
    }
}

impl Probe {
    fn enter(&mut self, callback: &str) -> Result {
        if self.panic_in.take_if(|name| *name == callback).is_some() {
            panic!("{callback} panics");
        }
        match self.fail_in == Some(callback) {
            true => Err(format!("{callback} fails").into()),
            false => Ok(()),
        }
    }

    fn execute(&mut self, conn: &mut Conn<Self>, session: &mut Session, command: &str) -> Result {
        let (word, text) = command.split_once(' ').unwrap_or((command, ""));
        match word {
            "echo" => writeln!(conn, "{text}"),
            "fill" => conn.write(pattern(text.parse()?)),
            "blocks" => {
                session.blocks_left = text.parse()?;
                self.on_writable(conn, session)?;
            }
            "worker" => writeln!(conn, "{}", conn.id().worker()),
            "close" => conn.close(),
            "abort" => conn.abort(),
            "abort-nth" => {
                let (id, _) = self.call_log.lock().unwrap().opened[text.parse::<usize>()?];
                if let Ok(mut other) = conn.worker().stream(id) {
                    other.abort();
                }
            }
            "pause" => conn.pause(),
            "end-output" => conn.shutdown_write(),
            "outlive-input" => session.outlives_input = true,
            "fail" => return Err("told to fail".into()),
            "panic" => panic!("told to panic"),
            "panic-twice" => {
                let _second = PanicsInDrop;
                panic!("told to panic");
            }
            "defer" => self.call_log.lock().unwrap().replies.push(conn.defer()),
            "defer-unordered" => self
                .call_log
                .lock()
                .unwrap()
                .replies
                .push(conn.defer_unordered()),
            "starttls" => conn.start_tls()?,
            "file" => {
                let (len, path) = text.split_once(' ').ok_or("file LENGTH PATH")?;
                conn.write_file(File::open(path)?, 0..len.parse()?);
            }
            "exhaust-descriptors" => {
                (self.files).extend(iter::from_fn(|| File::open("/dev/null").ok()))
            }
            "later" => {
                let (millis, command) = text.split_once(' ').ok_or("later MILLIS COMMAND")?;
                let command = command.to_owned();
                conn.after(
                    Duration::from_millis(millis.parse()?),
                    move |probe, conn, session| probe.execute(conn, session, &command),
                );
            }
            "block" => thread::sleep(Duration::from_millis(text.parse()?)),
            "hold" => hold(text),
            "peer" => writeln!(conn, "{}", conn.peer()),
            "local" => {
                let local = conn.local()?;
                writeln!(conn, "{local}");
            }
            "never-idle" => conn.set_idle_timeout(None),
            "reload" => conn.worker().handle().reload(),
            "saturate" => _ = conn.worker().every(Duration::ZERO, |_, _| {}),
            "tick" => {
                _ = conn
                    .worker()
                    .every(Duration::from_millis(text.parse()?), |_, _| {})
            }
            "log" => {
                let (count, width) = text.split_once(' ').unwrap_or((text, "0"));
                let padding = "x".repeat(width.parse()?);
                for _ in 0..count.parse()? {
                    info!(padding, n = self.logged, "numbered");
                    self.logged += 1;
                }
            }
            "quote" => {
                let text = text.replace("<LF>", "\n");
                let _outer = info_span!("outer", id = 7).entered();
                let _inner = info_span!("inner", text).entered();
                info!(plain = text, shown = %text, yes = true, half = 0.5, "quote {text}");
            }
            "on-signal" => {
                let id = conn.id();
                let tell = move |_: &mut Self, worker: &mut Worker<Self>| {
                    _ = worker.stream(id).map(|mut stream| stream.write("signal\n"))
                };
                match conn.worker().watch_signal(text.parse()?, tell) {
                    Ok(_) => conn.write("waiting\n"),
                    Err(error) => writeln!(conn, "{error}"),
                }
            }
            "shutdown" => conn.worker().shutdown(),
            "exit" => process::exit(text.parse()?),
            _ => return Err(format!("unknown command {word:?}").into()),
        }
        Ok(())
    }
}

impl Service for Probe {
    type Session = Session;
    type Event = u64;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Session> {
        self.enter("on_open")?;
        self.call_log
            .lock()
            .unwrap()
            .opened
            .push((conn.id(), conn.peer()));
        Ok(Session::default())
    }

    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Session,
        input: &mut Input,
    ) -> Result {
        let Some(line) = input.line(usize::MAX)? else {
            return Ok(());
        };
        let mut commands = str::from_utf8(line)?.split(';');
        commands.try_for_each(|command| self.execute(conn, session, command))
    }

    fn on_ready(&mut self, conn: &mut Conn<Self>, session: &mut Session) -> Result {
        self.call_log.lock().unwrap().ready.push(conn.id());
        let mut commands = self
            .when_ready
            .take()
            .into_iter()
            .flat_map(|line| line.split(';'));
        commands.try_for_each(|command| self.execute(conn, session, command))
    }

    fn on_eof(&mut self, conn: &mut Conn<Self>, session: &mut Session, _: &mut Input) -> Result {
        self.enter("on_eof")?;
        self.call_log.lock().unwrap().ended.push(conn.id());
        if !session.outlives_input {
            conn.close();
        }
        Ok(())
    }

    /// Each block is 64 periods of the pattern.
    fn on_writable(&mut self, conn: &mut Conn<Self>, session: &mut Session) -> Result {
        self.enter("on_writable")?;
        while session.blocks_left > 0 && !conn.is_congested() {
            conn.write(pattern(251 * 64));
            session.blocks_left -= 1;
        }
        Ok(())
    }

    fn on_drain_start(&mut self, _: &mut Worker<Self>, why: coreloop::DrainReason) {
        info!(?why, "on_drain_start");
        let _ = self.enter("on_drain_start");
    }

    fn on_drain(&mut self, conn: &mut Conn<Self>, _: &mut Session) -> Result {
        self.enter("on_drain")?;
        conn.close_when_quiet();
        Ok(())
    }

    fn on_close(&mut self, worker: &mut Worker<Self>, id: ConnId, _: Session, why: CloseReason) {
        self.call_log
            .lock()
            .unwrap()
            .closed
            .push((id, format!("{why:?}")));
        if let Some(endpoint) = &self.reconnect_to {
            let _ = worker.reconnect(endpoint, Session::default());
        }
        let _ = self.enter("on_close");
    }

    fn on_datagram(&mut self, worker: &mut Worker<Self>, from: UdpPeer, bytes: &[u8]) -> Result {
        self.enter("on_datagram")?;
        self.call_log
            .lock()
            .unwrap()
            .datagrams
            .push((worker.index(), from));
        Ok(worker.send_to(&from, bytes)?)
    }

    fn on_event(&mut self, _: &mut Worker<Self>, event: u64) {
        let _ = self.enter("on_event");
        self.events.push(event);
    }

    fn on_panic(&mut self, _: &mut Worker<Self>, message: &str) -> Result {
        self.call_log.lock().unwrap().panics.push(message.into());
        self.enter("on_panic")
    }

    fn on_stop(mut self, _: &mut Worker<Self>) -> Result {
        info!("stopped");
        self.enter("on_stop")
    }
}

/// Compiles and runs the manual's snippets.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    mod readme {}
    #[doc = include_str!("../../docs/guide/async.md")]
    mod guide_async {}
    #[doc = include_str!("../../docs/guide/blocking.md")]
    mod guide_blocking {}
    #[doc = include_str!("../../docs/guide/closing.md")]
    mod guide_closing {}
    #[doc = include_str!("../../docs/guide/deferred-replies.md")]
    mod guide_deferred_replies {}
    #[doc = include_str!("../../docs/guide/http.md")]
    mod guide_http {}
    #[doc = include_str!("../../docs/guide/input.md")]
    mod guide_input {}
    #[doc = include_str!("../../docs/guide/latency.md")]
    mod guide_latency {}
    #[doc = include_str!("../../docs/guide/logs.md")]
    mod guide_logs {}
    #[doc = include_str!("../../docs/guide/mixing.md")]
    mod guide_mixing {}
    #[doc = include_str!("../../docs/guide/output.md")]
    mod guide_output {}
    #[doc = include_str!("../../docs/guide/services.md")]
    mod guide_services {}
    #[doc = include_str!("../../docs/guide/several-services.md")]
    mod guide_several_services {}
    #[doc = include_str!("../../docs/guide/sharding.md")]
    mod guide_sharding {}
    #[doc = include_str!("../../docs/guide/shutdown.md")]
    mod guide_shutdown {}
    #[doc = include_str!("../../docs/guide/sources.md")]
    mod guide_sources {}
    #[doc = include_str!("../../docs/guide/tasks.md")]
    mod guide_tasks {}
    #[doc = include_str!("../../docs/guide/testing.md")]
    mod guide_testing {}
    #[doc = include_str!("../../docs/guide/timers.md")]
    mod guide_timers {}
    #[doc = include_str!("../../docs/guide/tokio.md")]
    mod guide_tokio {}
    #[doc = include_str!("../../docs/guide/topics.md")]
    mod guide_topics {}
    #[doc = include_str!("../../docs/guide/upgrades.md")]
    mod guide_upgrades {}
    #[doc = include_str!("../../docs/guide/websocket.md")]
    mod guide_websocket {}
    #[doc = include_str!("../../docs/guide/workers.md")]
    mod guide_workers {}
    #[doc = include_str!("../../docs/operations/reload.md")]
    mod operations_reload {}
    #[doc = include_str!("../../docs/recipes/codecs.md")]
    mod recipes_codecs {}
    #[doc = include_str!("../../docs/recipes/database.md")]
    mod recipes_database {}
    #[doc = include_str!("../../docs/recipes/embedding.md")]
    mod recipes_embedding {}
    #[doc = include_str!("../../docs/recipes/files.md")]
    mod recipes_files {}
    #[doc = include_str!("../../docs/recipes/journal.md")]
    mod recipes_journal {}
    #[doc = include_str!("../../docs/recipes/outbound.md")]
    mod recipes_outbound {}
    #[doc = include_str!("../../docs/recipes/proxy.md")]
    mod recipes_proxy {}
    #[doc = include_str!("../../docs/recipes/tls.md")]
    mod recipes_tls {}
    #[doc = include_str!("../../docs/recipes/udp.md")]
    mod recipes_udp {}
    #[doc = include_str!("../../docs/recipes/unix-sockets.md")]
    mod recipes_unix_sockets {}
    #[doc = include_str!("../../docs/recipes/websocket-client.md")]
    mod recipes_websocket_client {}
    #[doc = include_str!("../../docs/recipes/websocket-login.md")]
    mod recipes_websocket_login {}
    #[doc = include_str!("../../docs/settings.md")]
    mod settings {}
    #[doc = include_str!("../../docs/tutorial.md")]
    mod tutorial {}
}
