//! Echo as an `async` function with a timeout on each read, and callback echo beside tokio.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use anyhow::Result;
use coreloop::task::{AsyncConn, timeout};
use coreloop::{Config, Input, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use super::{on_tokio, server};
use crate::harness::{Bench, Contender, Role, Table, runner};
use crate::load::{KIB, Workload};
use crate::server_case::{LoadedServer, Outcomes, ServerCase, Target, Turn};
use crate::servers::coreloop::Echo;
use crate::servers::tokio::in_time;
use crate::servers::{CONTROL, CORELOOP, FLOOR, IDLE_TIMEOUT, READ_SIZE, Server};
use crate::suites::memory::{CONNECTIONS, bytes_per_connection};

const CHUNK: Contender = Contender::server("coreloop-chunk", Role::Subject, || {
    Ok(server(Config::default()).run_async(copy_chunks)?)
});
const IN_PLACE: Contender = Contender::server("coreloop-read-with", Role::Subject, || {
    Ok(server(Config::default()).run_async(answer_in_place)?)
});
const TWO_WORKERS: Contender = Contender::server("coreloop-two-workers", Role::Subject, || {
    Ok(server(runner::config(2)).run_async(copy_chunks)?)
});
const HOSTING: Contender = Contender::server("coreloop-hosting", Role::Subject, || {
    let server = server(Config::default()).with_tokio();
    Ok(server.run(|_| Ok(Echo::<_, false>(|_| ())))?)
});
const READABLE: Contender = Contender::server("tokio-readable", Role::Peer, || {
    on_tokio::run(on_tokio::accept(share_buffer))
});
const TUTORIAL: Contender = Contender::server("tokio-tutorial", Role::Peer, || {
    on_tokio::run(on_tokio::accept(own_buffer))
});

pub const SERVED: [Contender; 6] = [CHUNK, IN_PLACE, TWO_WORKERS, HOSTING, READABLE, TUTORIAL];

/// Each load, and the target for a worker that hosts tokio where that takes part.
const CASES: [(Workload, Option<f64>); 4] = [
    (Workload::echo(1, 64), Some(1.15)),
    (Workload::echo(256, 64), Some(1.03)),
    (Workload::echo(1000, 64), None),
    (Workload::echo(64, 16 * KIB), None),
];
const HEADLINE: Workload = Workload::echo(256, 64);
const TASK_TARGET: Target = Target::AtMost(1.05);
const TARGET_BYTES: f64 = 384.0;

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (workload, hosting_limit) in CASES {
        let mut contenders = vec![FLOOR, READABLE, CHUNK, IN_PLACE, TUTORIAL, CORELOOP];
        contenders.extend(hosting_limit.map(|_| HOSTING));
        contenders.push(CONTROL);
        let Some(outcomes) = measure(bench, case(workload, &contenders), workload)? else {
            continue;
        };
        let (case, floor) = (&outcomes.case, outcomes.reference());
        for subject in outcomes.with_role(Role::Subject) {
            let name = subject.program.name;
            if [CHUNK.name, IN_PLACE.name].contains(&name) {
                TASK_TARGET.judge(bench, case, subject, floor);
                for peer in outcomes.with_role(Role::Peer) {
                    Target::Level.judge(bench, case, subject, peer);
                }
            } else if let Some(limit) = hosting_limit.filter(|_| name == HOSTING.name) {
                Target::AtMost(limit).judge(bench, case, subject, floor);
            }
        }
        if workload == HEADLINE {
            outcomes.headline(bench);
        }
    }
    let contenders = [FLOOR, CHUNK, TWO_WORKERS, CONTROL];
    let two_workers = case(format!("{HEADLINE}-two-workers"), &contenders).targeted(false);
    measure(bench, two_workers, HEADLINE).map(drop)
}

fn case(name: impl ToString, contenders: &[Contender]) -> ServerCase<'_> {
    ServerCase::new(name, contenders, "request", Turn::Paced(10_000))
}

fn measure(bench: &mut Bench, case: ServerCase, workload: Workload) -> Result<Option<Outcomes>> {
    case.run(bench, |bench, program| {
        LoadedServer::new(Server::start(bench, program)?, workload)
    })
}

pub fn compare_memory(bench: &mut Bench) -> Result<()> {
    let case = format!("idle-{CONNECTIONS}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let mut table = Table::new(&case, &["contender", "bytes per connection"]);
    for program in bench.build(&[CHUNK, IN_PLACE, CORELOOP, READABLE, TUTORIAL])? {
        let bytes = bytes_per_connection(&Server::start(bench, &program)?, CONNECTIONS)?;
        let measured = format!("{bytes:.1}");
        if [CHUNK.name, IN_PLACE.name].contains(&program.name) {
            let target = format!("{}: at most {TARGET_BYTES} bytes", program.name);
            (bench.verdicts).judge(&case, target, &measured, bytes <= TARGET_BYTES);
        }
        table.row([program.name.into(), measured]);
    }
    println!("{table}");
    Ok(())
}

async fn copy_chunks(mut conn: AsyncConn) -> coreloop::Result {
    loop {
        let request = timeout(IDLE_TIMEOUT, conn.chunk()).await??;
        conn.write(request);
    }
}

async fn answer_in_place(mut conn: AsyncConn) -> coreloop::Result {
    let answer = |stream: &mut Stream, input: &mut Input| {
        let request = input.take_all();
        Ok((!request.is_empty()).then(|| stream.write(request)))
    };
    loop {
        timeout(IDLE_TIMEOUT, conn.read_with(answer)).await??;
    }
}

/// A buffer for each task, and `timeout` around each read.
async fn own_buffer(mut stream: TcpStream) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(READ_SIZE);
    while tokio::time::timeout(IDLE_TIMEOUT, stream.read_buf(&mut buffer)).await?? > 0 {
        stream.write_all(&buffer).await?;
        buffer.clear();
    }
    Ok(())
}

/// One buffer for the thread, and a timer whose deadline each read only moves.
async fn share_buffer(mut stream: TcpStream) -> io::Result<()> {
    let mut timer = pin!(tokio::time::sleep(IDLE_TIMEOUT));
    loop {
        let echo = poll_fn(|cx| poll_echo(&mut stream, cx));
        let Some(unsent) = in_time(echo, timer.as_mut()).await.transpose()?.flatten() else {
            return Ok(());
        };
        stream.write_all(&unsent).await?;
    }
}

/// Gives what the socket has not taken of the reply, or `None` at the end of the input.
///
/// This waits as `readable()` does. But `try_read` clears readiness only when a further `recv` fails,
/// and `poll_read` does so after a short read, which saves a system call per request.
fn poll_echo(stream: &mut TcpStream, cx: &mut Context) -> Poll<io::Result<Option<Vec<u8>>>> {
    thread_local! {
        static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE]);
    }
    BUFFER.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(buffer);
        ready!(Pin::new(&mut *stream).poll_read(cx, &mut buffer))?;
        let request = buffer.filled();
        let sent = match stream.try_write(request) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        Poll::Ready(Ok((!request.is_empty()).then(|| request[sent..].to_vec())))
    })
}
