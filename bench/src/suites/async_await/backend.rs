//! A server that asks a backend for each reply, through a client that is written for tokio.

use std::collections::VecDeque;
use std::env;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BytesMut};
use coreloop::Config;
use coreloop::task::AsyncService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use super::server;
use crate::harness::runner::or_exit;
use crate::harness::{Bench, Contender, Role};
use crate::load::{Plan, Upstream, Workload};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::local_runtime;
use crate::servers::tokio::read_in_time;
use crate::servers::{IDLE_TIMEOUT, READ_SIZE, Server};

/// The variable that gives a server its backend's address.
const BACKEND: &str = "BENCH_BACKEND";
const LIMIT: f64 = 1.05;
/// The most requests that wait for the client's task, and that it sends at once.
const QUEUE: usize = 1024;

pub const CONTENDERS: [Contender; 3] = Contender::with_control(
    Contender::server("tokio-backend", Role::Reference, on_tokio_alone),
    Contender::server("coreloop-backend", Role::Subject, on_coreloop),
);

pub fn compare(bench: &mut Bench) -> Result<()> {
    for clients in [1, 64] {
        let case = format!("backend-{clients}x64B");
        let server_case = ServerCase::new(&case, &CONTENDERS, "request", Turn::Paced(5_000));
        let outcomes = server_case.run(bench, |bench, program| {
            let (upstream, mut command) = (Upstream::listen()?, program.command());
            command.env(BACKEND, upstream.address()?.to_string());
            let plan = Plan {
                upstream: Some(upstream),
                ..Workload::echo(clients, 64).into()
            };
            LoadedServer::new(Server::start_as(bench, program, command)?, plan)
        })?;
        let Some(outcomes) = outcomes else {
            continue;
        };
        outcomes.judge(bench, Target::AtMost(LIMIT));
        for subject in outcomes.with_role(Role::Subject) {
            let (name, tokio) = (subject.program.name, outcomes.reference());
            let ratio = subject.latency_micros(0.5) / tokio.latency_micros(0.5);
            let target = format!("{name}: p50 at most {LIMIT}x {}", tokio.program.name);
            (bench.verdicts).judge(&case, target, format!("{ratio:.3}"), ratio <= LIMIT);
        }
    }
    Ok(())
}

fn on_coreloop() -> Result<()> {
    Ok(server(Config::default()).with_tokio().run(|worker| {
        let client = worker.block_on(Client::connect())??;
        Ok(AsyncService::new(async move |mut conn| {
            loop {
                let request = conn.chunk().await?;
                conn.write(client.call(request).await?);
            }
        }))
    })?)
}

fn on_tokio_alone() -> Result<()> {
    async fn serve(mut stream: TcpStream, client: Client) -> Result<()> {
        let mut buffer = Vec::with_capacity(READ_SIZE);
        let mut timer = std::pin::pin!(tokio::time::sleep(IDLE_TIMEOUT));
        while read_in_time(&mut stream, &mut buffer, timer.as_mut()).await? {
            let reply = client.call(buffer.clone()).await?;
            stream.write_all(&reply).await?;
            buffer.clear();
        }
        Ok(())
    }
    local_runtime::run(async {
        let client = Client::connect().await?;
        local_runtime::accept(|stream| serve(stream, client.clone())).await
    })
}

/// A client of an echo server, in the shape of the usual database clients: a task of tokio owns one
/// connection and pipelines all requests over it. The client parses nothing, so that the runtime's
/// share of the time is at its largest.
#[derive(Clone)]
struct Client(mpsc::Sender<Call>);

type Call = (Vec<u8>, oneshot::Sender<Vec<u8>>);

impl Client {
    async fn connect() -> Result<Self> {
        let address: SocketAddr = env::var(BACKEND).context(BACKEND)?.parse()?;
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, calls) = mpsc::channel(QUEUE);
        tokio::spawn(async { or_exit(pipeline(stream, calls).await) });
        Ok(Self(sender))
    }

    async fn call(&self, request: Vec<u8>) -> Result<Vec<u8>> {
        let (sender, reply) = oneshot::channel();
        self.0.send((request, sender)).await?;
        Ok(reply.await?)
    }
}

async fn pipeline(mut stream: TcpStream, mut calls: mpsc::Receiver<Call>) -> Result<()> {
    let (mut new, mut sent) = (Vec::new(), VecDeque::<Call>::new());
    let (mut input, mut output) = (BytesMut::with_capacity(2 * READ_SIZE), Vec::new());
    loop {
        tokio::select! {
            biased;
            size = stream.read_buf(&mut input) => {
                ensure!(size? > 0, "the backend has closed");
                while sent.front().is_some_and(|(request, _)| request.len() <= input.len())
                    && let Some((mut bytes, reply)) = sent.pop_front()
                {
                    input.copy_to_slice(&mut bytes);
                    let _ = reply.send(bytes);
                }
                input.reserve(READ_SIZE);
            }
            count = calls.recv_many(&mut new, QUEUE) => {
                if count == 0 {
                    return Ok(());
                }
                new.iter().for_each(|(request, _)| output.extend_from_slice(request));
                sent.extend(new.drain(..));
                stream.write_all(&output).await?;
                output.clear();
            }
        }
    }
}
