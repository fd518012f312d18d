//! Pipelined frames. Each is decoded, and encoded again as its own reply.

use std::pin::pin;

use anyhow::{Error, Result};
use bytes::{Bytes, BytesMut};
use coreloop::codec::LengthPrefix;
use coreloop::config::Listen;
use coreloop::{Config, Input, Stream};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec, LinesCodec};

use crate::harness::{Bench, Contender, Role};
use crate::load::{Exchange, KIB, Payloads, Plan, Size};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::tokio::{accept, read_in_time};
use crate::servers::{self, ANY_PORT, IDLE_TIMEOUT, READ_SIZE, Server};

const CLIENTS: usize = 16;
/// Pipelines are made beforehand, and so many pass before one repeats.
const DISTINCT: usize = 17;

/// The frames in a pipeline, the size of each, and the target.
const SHAPES: [(usize, usize, Option<Target>); 3] = [
    (256, 32, Some(Target::Cheaper(2.0))),
    (1, 32, None),
    (4, 16 * KIB, None),
];

pub const PREFIXED: [Contender; 3] = Contender::with_control(
    Contender::server("tokio-prefixed", Role::Reference, tokio_prefixed),
    Contender::server("coreloop-prefixed", Role::Subject, coreloop_prefixed),
);

pub const LINES: [Contender; 3] = Contender::with_control(
    Contender::server("tokio-lines", Role::Reference, tokio_lines),
    Contender::server("coreloop-lines", Role::Subject, coreloop_lines),
);

/// Makes a frame of noise.
type Framing = fn(&[u8]) -> Vec<u8>;

pub fn compare(bench: &mut Bench) -> Result<()> {
    let framings: [(_, _, Framing); 2] = [("prefixed", PREFIXED, prefixed), ("lines", LINES, line)];
    for (name, contenders, framing) in framings {
        for (depth, size, target) in SHAPES {
            let case = format!("{name}-{CLIENTS}x{depth}x{}", Size(size));
            let outcomes = ServerCase::new(case, &contenders, "frame", Turn::Paced(2_000))
                .targeted(target.is_some())
                .run(bench, |bench, program| {
                    LoadedServer::new(Server::start(bench, program)?, plan(framing, depth, size))
                })?;
            let Some(outcomes) = outcomes else {
                continue;
            };
            if let Some(target) = target {
                outcomes.judge(bench, target);
            }
            if name == "prefixed" && size < KIB {
                outcomes.headline(bench);
            }
        }
    }
    Ok(())
}

pub fn plan(framing: Framing, depth: usize, size: usize) -> Plan {
    let mut payloads = Payloads::new(size);
    let pipeline = |_| Bytes::from_iter((0..depth).flat_map(|_| framing(payloads.fresh())));
    let pipelines: Vec<_> = (0..DISTINCT).map(pipeline).collect();
    let mut turn = 0;
    Plan::new(CLIENTS, move |_| {
        turn += 1;
        Exchange::echo(pipelines[turn % DISTINCT].clone(), depth)
    })
}

fn prefixed(noise: &[u8]) -> Vec<u8> {
    [&(noise.len() as u32).to_be_bytes(), noise].concat()
}

pub fn line(noise: &[u8]) -> Vec<u8> {
    let letters = noise.iter().map(|byte| b'a' + byte % 26);
    letters.chain([b'\n']).collect()
}

fn coreloop_prefixed() -> Result<()> {
    const FRAMES: LengthPrefix = LengthPrefix::new(4);
    on_coreloop(|stream, input| match input.frame(FRAMES)? {
        Some(frame) => stream.write_frame(FRAMES, frame),
        None => Ok(()),
    })
}

/// Checks for UTF-8, because `LinesCodec` does.
fn coreloop_lines() -> Result<()> {
    on_coreloop(|stream, input| {
        if let Some(line) = input.line(READ_SIZE)? {
            stream.write(str::from_utf8(line)?);
            stream.write("\n");
        }
        Ok(())
    })
}

fn on_coreloop(
    on_data: impl Fn(&mut Stream, &mut Input) -> coreloop::Result + Send + Sync + 'static,
) -> Result<()> {
    let server = servers::coreloop::server(Config::default(), Listen::new("main", ANY_PORT));
    Ok(server.serve(on_data)?)
}

fn tokio_prefixed() -> Result<()> {
    accept(|stream| on_tokio(stream, LengthDelimitedCodec::new(), BytesMut::freeze))
}

fn tokio_lines() -> Result<()> {
    let codec = || LinesCodec::new_with_max_length(READ_SIZE);
    accept(|stream| on_tokio(stream, codec(), |line| line))
}

/// Drives the codec itself, with one write for all the frames of a read. `Framed` would add its
/// polling to every frame.
pub async fn on_tokio<C, R>(
    mut stream: TcpStream,
    mut codec: C,
    reply: impl Fn(C::Item) -> R,
) -> Result<()>
where
    C: Decoder + Encoder<R>,
    Error: From<<C as Decoder>::Error> + From<<C as Encoder<R>>::Error>,
{
    let (mut input, mut output) = (BytesMut::with_capacity(2 * READ_SIZE), BytesMut::new());
    let mut timer = pin!(sleep(IDLE_TIMEOUT));
    while read_in_time(&mut stream, &mut input, timer.as_mut()).await? {
        while let Some(frame) = codec.decode(&mut input)? {
            codec.encode(reply(frame), &mut output)?;
        }
        stream.write_all(&output).await?;
        output.clear();
        input.reserve(READ_SIZE);
    }
    Ok(())
}
