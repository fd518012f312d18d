//! `coreloop-http` against nginx, both with an access log.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::launch::{Launch, SETTINGS, idle_timeout};
use crate::harness::log_file::LogFile;
use crate::harness::{Bench, Contender, Program, Role};
use crate::load::{Content, Exchange, KIB, MIB, Plan, Size};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{IDLE_TIMEOUT, Server};

const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::installed("nginx"),
    Contender::example("coreloop-http"),
);

pub const HELLO: &str = "Hello, world!\n";
/// In the server's working directory.
const ROOT: &str = "root";

const CASES: [Case; 4] = [
    Case::hello(16, 5.0, 2_000),
    Case::hello(1, 1.3, 10_000),
    Case::file(64, 4 * KIB, Turn::Paced(10_000)),
    Case::file(2, 10 * MIB, Turn::Bulk),
];

struct Case {
    clients: usize,
    depth: usize,
    /// The size of the file that is asked for, in place of `/hello`.
    file: Option<usize>,
    turn: Turn,
    target: Target,
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    for case in CASES {
        let outcomes = ServerCase::new(case.name(), &CONTENDERS, "request", case.turn)
            .run(bench, |bench, program| case.start(bench, program))?;
        if let Some(outcomes) = outcomes {
            outcomes.judge(bench, case.target);
            if case.file.is_none() {
                outcomes.headline(bench);
            }
        }
    }
    Ok(())
}

impl Case {
    const fn hello(depth: usize, factor: f64, paced_rate: u32) -> Self {
        Self {
            clients: 64,
            depth,
            file: None,
            turn: Turn::Paced(paced_rate),
            target: Target::Cheaper(factor),
        }
    }

    const fn file(clients: usize, size: usize, turn: Turn) -> Self {
        Self {
            clients,
            depth: 1,
            file: Some(size),
            turn,
            target: Target::Level,
        }
    }

    fn name(&self) -> String {
        match self.file {
            Some(size) => format!("http-file-{}x{}", self.clients, Size(size)),
            None => format!("http-hello-{}x{}", self.clients, self.depth),
        }
    }

    fn start(&self, bench: &Bench, program: &Program) -> Result<LoadedServer> {
        let (launch, log) = (Launch::new(bench, program)?, LogFile::new()?);
        let root = launch.folder.path().join(ROOT);
        fs::create_dir(&root)?;
        let (path, body) = match self.file {
            Some(size) => {
                Content::noise(size).save(&root.join("noise.bin"))?;
                ("/noise.bin", Content::noise(size))
            }
            None => ("/hello", Content::exactly(HELLO)),
        };
        let server = match program.role {
            Role::Subject => start_coreloop(launch, &root, log.path())?,
            _ => start_nginx(launch, log.path())?,
        };

        let exchange = Exchange::get(path, self.depth, body);
        let plan = Plan::new(self.clients, move |_| exchange.clone());
        Ok(LoadedServer::new(server, plan)?.with_effect_check(log.counting(path)))
    }
}

fn start_coreloop(launch: Launch, root: &Path, log: &Path) -> Result<Server> {
    let idle = idle_timeout();
    launch.start_example(
        &format!("{idle}\nlog.file = {log:?}\napp.root = {root:?}"),
        1,
    )
}

/// Under load the log's buffer fills before it is due, so the short `flush` only ends the turn.
fn start_nginx(launch: Launch, log: &Path) -> Result<Server> {
    let (address, idle) = (launch.address, IDLE_TIMEOUT.as_secs());
    let settings = format!(
        "daemon off;
         master_process off;
         pid nginx.pid;
         error_log stderr;
         events {{ worker_connections 1024; }}
         http {{
             access_log {log:?} combined buffer=64k flush=10ms;
             sendfile on;
             tcp_nopush on;
             open_file_cache max=1000;
             keepalive_requests 1000000000;
             keepalive_timeout {idle}s;
             client_body_temp_path temp;
             fastcgi_temp_path temp;
             proxy_temp_path temp;
             scgi_temp_path temp;
             uwsgi_temp_path temp;
             server {{
                 listen {address};
                 root {ROOT};
                 location = /hello {{ return 200 {HELLO:?}; }}
             }}
         }}"
    );
    launch.start(&settings, &["-p", ".", "-e", "stderr", "-c", SETTINGS])
}
