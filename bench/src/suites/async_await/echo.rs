//! Echo as an `async` function with a timeout on each read, and callback echo beside tokio.

use anyhow::Result;
use coreloop::task::{AsyncConn, timeout};
use coreloop::{Config, Input, Stream};

use super::server;
use crate::harness::{Bench, Contender, Role, Table, runner};
use crate::load::{KIB, Workload};
use crate::server_case::{LoadedServer, Outcomes, ServerCase, Target, Turn};
use crate::servers::coreloop::Echo;
use crate::servers::{CONTROL, CORELOOP, FLOOR, IDLE_TIMEOUT, READABLE, Server, TUTORIAL};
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

pub const SERVED: [Contender; 4] = [CHUNK, IN_PLACE, TWO_WORKERS, HOSTING];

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
    let contenders = [FLOOR, TWO_WORKERS, READABLE, CHUNK, CONTROL];
    let two_workers = case(format!("{HEADLINE}-two-workers"), &contenders).targeted(false);
    if let Some(outcomes) = measure(bench, two_workers, HEADLINE)? {
        outcomes.headline(bench);
    }
    Ok(())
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
