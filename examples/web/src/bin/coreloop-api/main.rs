//! An ordinary axum router and tonic's health service on one port, over HTTP/1.1 and HTTP/2.

mod counters;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::Path;
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use coreloop::{Config, Result, Server, Worker, task, web};
use counters::{App, Counters};
use futures_util::{StreamExt, stream};
use std::convert::Infallible;
use std::time::Duration;
use tonic_health::ServingStatus;

/// A body that is known to be no larger is read whole before it is echoed, since many clients read nothing
/// until they have sent all. Any other is echoed as it comes.
const READ_WHOLE: u64 = 16 << 20;

fn main() -> Result {
    let (config, app) = Config::from_args_checked(App::check)?;
    let server = Server::new(config).with_tokio();
    Ok(server.service(move |_| Counters::new(&app)).run(routes)?)
}

fn routes(worker: &mut Worker<web::HttpService>) -> Result<web::HttpService> {
    let (mut reporter, health) = tonic_health::server::health_reporter();
    worker.spawn_daemon(async move {
        task::draining().await;
        reporter
            .set_service_status("", ServingStatus::NotServing)
            .await;
        reporter.clear_service_status("").await; // This ends the streams that watch it.
    })?;
    let router = axum::Router::new()
        .route("/hello", get(async || "Hello, world!\n"))
        .route("/echo", post(echo))
        .route("/count/{key}", get(count))
        .route("/events", get(events))
        .route_service("/grpc.health.v1.Health/{method}", health);
    Ok(web::http(router.with_state(())))
}

async fn echo(mut body: Body) -> Response {
    if body
        .size_hint()
        .upper()
        .is_some_and(|len| len <= READ_WHOLE)
    {
        body = match to_bytes(body, usize::MAX).await {
            Ok(bytes) => bytes.into(),
            Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
        };
    }
    ([(CONTENT_TYPE, "application/octet-stream")], body).into_response()
}

async fn count(Path(key): Path<String>) -> (StatusCode, String) {
    match counters::increment(&key).await {
        Ok(count) => (StatusCode::OK, format!("{count}\n")),
        Err(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("cannot count: {error}\n"),
        ),
    }
}

/// Counts the seconds from zero, until the server shuts down.
async fn events() -> impl IntoResponse {
    let numbers = stream::iter(0u64..).then(async |number| {
        task::sleep(Duration::from_secs(number.min(1))).await;
        Ok::<_, Infallible>(Event::default().data(number.to_string()))
    });
    Sse::new(numbers.take_until(task::draining()))
}
