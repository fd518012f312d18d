//! One axum router, served by `axum::serve`, by hyper alone and by coreloop.

use anyhow::Result;
use axum::body::Bytes;
use axum::routing::{get, post};
use coreloop::config::Listen;
use coreloop::{Config, web};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};

use crate::harness::{Contender, Role};
use crate::servers::{self, ANY_PORT};
use crate::suites::servers::http::HELLO;

pub const ALL: [Contender; 4] = [AXUM, PIPELINE_FLUSH, CORELOOP, CORELOOP_TOKIO];

pub const AXUM: Contender = Contender::server("axum-serve", Role::Reference, serve_with_axum);
pub const PIPELINE_FLUSH: Contender = Contender::server(
    "hyper-pipeline-flush",
    Role::Peer,
    serve_with_pipeline_flush,
);
pub const CORELOOP: Contender = Contender::server("coreloop-axum", Role::Subject, || serve(false));
/// As a server whose handlers use tokio's libraries runs.
pub const CORELOOP_TOKIO: Contender =
    Contender::server("coreloop-axum-with-tokio", Role::Subject, || serve(true));

pub const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";

fn router() -> axum::Router {
    axum::Router::new()
        .route("/hello", get(async || HELLO))
        .route("/echo", post(async |body: Bytes| body))
        .route_service(HEALTH_CHECK, tonic_health::server::health_reporter().1)
        .with_state(())
}

fn serve(hosts_tokio: bool) -> Result<()> {
    let server = servers::coreloop::server(Config::default(), Listen::new("main", ANY_PORT));
    let server = if hosts_tokio {
        server.with_tokio()
    } else {
        server
    };
    Ok(server.run(|_worker| Ok(web::http(router())))?)
}

#[tokio::main(flavor = "current_thread")]
async fn serve_with_axum() -> Result<()> {
    let listener = servers::tokio::listen()?;
    eprintln!("listen={}", listener.local_addr()?);
    Ok(axum::serve(listener, router()).await?)
}

fn serve_with_pipeline_flush() -> Result<()> {
    let service = TowerToHyperService::new(router());
    servers::tokio::accept(|stream| {
        (http1::Builder::new().pipeline_flush(true))
            .serve_connection(TokioIo::new(stream), service.clone())
    })
}
