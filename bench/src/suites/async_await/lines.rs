//! Pipelined lines, each checked for UTF-8 and sent back, with one `await` for each.

use anyhow::Result;
use coreloop::task::AsyncConn;
use coreloop::{Config, Input, Stream};
use futures_util::{FutureExt, SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use super::server;
use crate::harness::{Bench, Contender, Role};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::local_runtime;
use crate::servers::{IDLE_TIMEOUT, READ_SIZE, Server};
use crate::suites::transports::frames;

const CODEC: Contender = Contender::server("tokio-codec", Role::Reference, || {
    let task = |stream| frames::on_tokio(stream, codec(), |line| line);
    local_runtime::run(local_runtime::accept(task))
});
const FRAMED: Contender = Contender::server("tokio-framed", Role::Peer, || {
    local_runtime::run(local_runtime::accept(framed))
});
const LINE: Contender = Contender::server("coreloop-line", Role::Subject, || {
    Ok(server(Config::default()).run_async(copy_lines)?)
});
const IN_PLACE: Contender = Contender::server("coreloop-line-with", Role::Subject, || {
    Ok(server(Config::default()).run_async(answer_in_place)?)
});

pub const CONTENDERS: [Contender; 5] = [CODEC, LINE, IN_PLACE, FRAMED, CODEC.control()];

pub fn compare(bench: &mut Bench) -> Result<()> {
    let case = ServerCase::new("lines-16x256x32B", &CONTENDERS, "line", Turn::Paced(2_000));
    let outcomes = case.run(bench, |bench, program| {
        let plan = frames::plan(frames::line, 256, 32);
        LoadedServer::new(Server::start(bench, program)?, plan)
    })?;
    if let Some(outcomes) = outcomes {
        outcomes.judge(bench, Target::AtMost(0.6));
    }
    Ok(())
}

async fn copy_lines(mut conn: AsyncConn) -> coreloop::Result {
    loop {
        let line = conn.line(READ_SIZE).await?;
        conn.write(str::from_utf8(&line)?);
        conn.write("\n");
    }
}

async fn answer_in_place(mut conn: AsyncConn) -> coreloop::Result {
    let answer = |stream: &mut Stream, input: &mut Input| {
        let Some(line) = input.line(READ_SIZE)? else {
            return Ok(None);
        };
        stream.write(str::from_utf8(line)?);
        stream.write("\n");
        Ok(Some(()))
    };
    loop {
        conn.read_with(answer).await?;
    }
}

fn codec() -> LinesCodec {
    LinesCodec::new_with_max_length(READ_SIZE)
}

/// Flushes, and sets a timer, only when no further line is ready.
async fn framed(stream: TcpStream) -> Result<()> {
    let mut lines = Framed::with_capacity(stream, codec(), READ_SIZE);
    while let Some(first) = timeout(IDLE_TIMEOUT, lines.next()).await? {
        lines.feed(first?).await?;
        while let Some(Some(line)) = lines.next().now_or_never() {
            lines.feed(line?).await?;
        }
        SinkExt::<String>::flush(&mut lines).await?;
    }
    Ok(())
}
