//! Echo under TLS 1.3, full handshakes, and idle memory. Both servers use rustls with aws-lc.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use coreloop::config::{Listen, Tls};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::harness::{Bench, Contender, Program, Role, Table};
use crate::load::tls::{self, CERT, KEY};
use crate::load::{KIB, Plan, Transport, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{self, ANY_PORT, Server};
use crate::suites::memory::{self, CONNECTIONS};

/// coreloop's default.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

const IDLE_TARGET_BYTES: f64 = 4096.0;

/// Each with what an operation is, and the rate at which its latency is measured.
const CASES: [(Workload, &str, u32); 3] = [
    (Workload::echo(64, 64), "request", 10_000),
    (Workload::echo(64, 16 * KIB), "request", 4_000),
    (Workload::connect(4, 64), "handshake", 500),
];

pub const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::server("tokio-rustls", Role::Reference, on_tokio),
    Contender::server("coreloop-tls", Role::Subject, on_coreloop),
);

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (workload, operation, rate) in CASES {
        let case = format!("tls-{workload}");
        let outcomes = ServerCase::new(case, &CONTENDERS, operation, Turn::Paced(rate)).run(
            bench,
            |bench, program| {
                let (server, transport) = start(bench, program)?;
                LoadedServer::new(server, Plan::from(workload).over(transport))
            },
        )?;
        if let Some(outcomes) = outcomes {
            outcomes.judge(bench, Target::Ahead);
        }
    }
    compare_idle(bench)
}

fn compare_idle(bench: &mut Bench) -> Result<()> {
    let case = format!("tls-idle-{CONNECTIONS}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let mut table = Table::new(&case, &["contender", "bytes per connection"]);
    for program in bench.build(&CONTENDERS[..2])? {
        let (server, transport) = start(bench, &program)?;
        let plan = |workload| Plan::from(workload).over(transport.clone());
        let bytes = memory::bytes_per_connection_with(&server, CONNECTIONS, plan)?;
        let measured = format!("{bytes:.0}");
        if program.role == Role::Subject {
            let target = format!("{}: at most {IDLE_TARGET_BYTES} bytes", program.name);
            (bench.verdicts).judge(&case, target, &measured, bytes <= IDLE_TARGET_BYTES);
        }
        table.row([program.name.into(), measured]);
    }
    println!("{table}");
    Ok(())
}

/// Returns the server, and the transport of the clients that trust it.
fn start(bench: &Bench, program: &Program) -> Result<(Server, Transport)> {
    let folder = servers::folder()?;
    let transport = tls::make_certificate(folder.path())?;
    let server = Server::start_in(folder, bench, program, program.command())?;
    Ok((server, transport))
}

fn on_coreloop() -> Result<()> {
    let mut listen = Listen::new("main", ANY_PORT);
    listen.tls = Some(Tls::new(CERT, KEY));
    servers::coreloop::serve_on(listen)
}

/// This server issues session tickets, as coreloop does.
fn on_tokio() -> Result<()> {
    let chain = vec![CertificateDer::from_pem_file(CERT)?];
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(KEY)?)?;
    config.ticketer = Ticketer::new()?;
    let acceptor = TlsAcceptor::from(Arc::new(config));

    servers::tokio::accept(|stream| {
        let handshake = timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream));
        async move {
            let mut stream = handshake.await??;
            servers::tokio::echo(&mut stream, |_| ()).await?;
            stream.shutdown().await
        }
    })
}
