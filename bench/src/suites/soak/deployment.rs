//! One example as an operator runs it: its folder, its settings and its signals.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use socket2::SockAddr;
use tempfile::TempDir;

use super::example::{self, DATAGRAM, Example};
use super::group::Group;
use super::server_log::{self, ServerLog};
use crate::harness::{Bench, Process};
use crate::load::tls::{self, CERT, KEY};
use crate::load::{Content, Link, Transport};
use crate::servers::{self, ANY_PORT};
use crate::sys;

pub const WORKERS: usize = 2;
pub const OPEN_FILES: usize = 128;

const SETTINGS: &str = "server.toml";

pub struct Deployment {
    pub example: Example,
    pub process: Process,
    pub server_log: ServerLog,
    /// The first endpoint is plain TCP.
    pub endpoints: Vec<Endpoint>,
    settings: String,
    reloads: usize,
    folder: TempDir,
}

/// A listener, and how to talk to it.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SockAddr,
    pub transport: Transport,
}

impl Deployment {
    /// A proxy needs an `upstream`. `extra_settings` are whole lines.
    pub fn start(
        bench: &mut Bench,
        group: &Group,
        example: Example,
        upstream: Option<&Endpoint>,
        open_files: usize,
        extra_settings: &str,
    ) -> Result<Self> {
        let folder = servers::folder()?;
        let mut settings = format!(
            "threads = {WORKERS}\npin = false\nlimits.blocking_threads = 1\nlog.file = {:?}\n",
            server_log::FILE
        );
        settings += extra_settings;
        let mut listeners = vec![(format!("address = {ANY_PORT:?}"), Transport::Tcp)];
        match example {
            Example::Echo => listeners.extend([
                (
                    format!("address = {ANY_PORT:?}, tls = {{ cert = {CERT:?}, key = {KEY:?} }}"),
                    tls::make_certificate(folder.path())?,
                ),
                ("address = 'unix:echo.sock'".into(), Transport::Unix),
                (
                    format!("address = 'udp:{ANY_PORT}'"),
                    Transport::Udp(DATAGRAM),
                ),
            ]),
            Example::Http => {
                Content::noise(example::FILE_SIZE).save(&folder.path().join(example::FILE))?;
                settings += "app.root = '.'\n";
            }
            Example::Proxy => {
                let address = &upstream.context("no upstream")?.address;
                let text = match address.as_pathname() {
                    Some(path) => format!("unix:{}", path.display()),
                    None => address.as_socket().context("no IP address")?.to_string(),
                };
                settings += &format!("app.upstream = ['{text}']\n");
            }
            Example::Chat | Example::Rpc | Example::Kv => {}
            Example::Api | Example::Ws | Example::Smtp => {}
        }
        let tables = (listeners.iter().enumerate())
            .map(|(index, (keys, _))| format!("{{ name = 'listener{index}', {keys} }}"));
        settings += &format!("listen = [{}]\n", Vec::from_iter(tables).join(", "));
        fs::write(folder.path().join(SETTINGS), &settings)?;

        let program = bench.build(&[example.contender()])?.remove(0);
        let mut command = program.command();
        command.args(["--config", SETTINGS]).current_dir(&folder);
        sys::limit_open_files(&mut command, open_files);
        group.add(&mut command);
        let process = bench.spawn(program.name, command)?;

        let server_log = ServerLog::new(folder.path());
        let addresses = process.annotate(server_log.await_line(0, " listen="))?;
        let endpoints = (addresses.split(',').zip(listeners)).map(|(text, (_, transport))| {
            let address = servers::address(text, folder.path())?;
            Ok(Endpoint { address, transport })
        });
        let endpoints = endpoints.collect::<Result<_>>()?;
        Ok(Self {
            example,
            process,
            server_log,
            endpoints,
            settings,
            reloads: 0,
            folder,
        })
    }

    /// The listener whose [`Endpoint::kind`] this is.
    pub fn endpoint(&self, kind: &str) -> Result<&Endpoint> {
        let endpoint = self
            .endpoints
            .iter()
            .find(|endpoint| endpoint.kind() == kind);
        endpoint.with_context(|| format!("no {kind} listener"))
    }

    /// The server's working directory.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Turns the idle timeout on or off, which touches every open connection.
    pub fn reload(&mut self) -> Result<()> {
        self.reloads += 1;
        let idle = ["off", "60s"][self.reloads % 2];
        let settings = format!("{}timeouts.idle = '{idle}'\n", self.settings);
        fs::write(self.folder.path().join(SETTINGS), settings)?;
        self.command(libc::SIGHUP, "reloaded").map(drop)
    }

    pub fn rotate(&mut self) -> Result<()> {
        self.server_log.rotate()?;
        self.command(libc::SIGHUP, "reloaded").map(drop)
    }

    /// Returns once the old process has gone.
    pub fn upgrade(&mut self) -> Result<()> {
        let successor = self.command(libc::SIGUSR2, "the new process is serving pid=")?;
        self.process.await_exit(Some(successor.parse()?))
    }

    pub fn stop(&mut self) -> Result<()> {
        self.process.signal(libc::SIGTERM)?;
        self.process.await_exit(None)
    }

    fn command(&self, signal: libc::c_int, answer: &str) -> Result<String> {
        let from = self.server_log.end();
        self.process.signal(signal)?;
        self.server_log.await_line(from, answer)
    }
}

impl Endpoint {
    pub fn is_stream(&self) -> bool {
        !matches!(self.transport, Transport::Udp(_))
    }

    pub fn connect(&self) -> Result<Link> {
        Link::connect(&self.address, &self.transport)
    }

    pub fn kind(&self) -> &'static str {
        match self.transport {
            Transport::Tcp => "TCP",
            Transport::Tls(_) => "TLS",
            Transport::Unix => "Unix",
            Transport::Udp(_) => "UDP",
        }
    }
}
