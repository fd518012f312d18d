//! UDP echo, in bursts.

use anyhow::Result;
use coreloop::config::Listen;
use socket2::SockRef;
use tokio::net::UdpSocket;

use crate::harness::{Bench, Contender, Role};
use crate::load::{Exchange, MIB, Payloads, Plan, Size, Transport};
use crate::server_case::{LoadedServer, Outcome, Outcomes, ServerCase, Target, Turn};
use crate::servers::{self, ANY_PORT, READ_SIZE, Server};

/// The same as in peers/transports/udp.h.
const RECEIVE_BUFFER: usize = 4 * MIB;

const AGAINST_PEERS: Target = Target::Cheaper(1.3);
const AGAINST_BARE: Target = Target::AtMost(1.03);

/// Clients, datagrams per burst, their size, and whether there is a target. So few are under way
/// that they fit the receive buffer under the default `net.core.rmem_max`, and none is lost.
const SHAPES: [(usize, usize, usize, bool); 3] = [
    (4, 32, 64, true),
    // No peer has two replies due, so none can be joined.
    (128, 1, 64, false),
    (4, 32, 1200, false),
];

const BARE: Contender = Contender::bare("mmsg", "transports/mmsg.c");

pub const CONTENDERS: [Contender; 5] = [
    BARE,
    Contender::server("tokio-udp", Role::Peer, on_tokio),
    Contender::server("coreloop-udp", Role::Subject, on_coreloop),
    Contender::c_peer("libuv-udp", "transports/libuv.c", "libuv"),
    BARE.control(),
];

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (clients, burst, size, has_target) in SHAPES {
        let case = format!("udp-{clients}x{burst}x{}", Size(size));
        let outcomes = ServerCase::new(case, &CONTENDERS, "datagram", Turn::Paced(2_000))
            .targeted(has_target)
            .run(bench, |bench, program| {
                let mut payloads = Payloads::new(burst * size);
                let plan = Plan::new(clients, move |_| Exchange::echo(payloads.fresh(), burst));
                LoadedServer::new(
                    Server::start(bench, program)?,
                    plan.over(Transport::Udp(size)),
                )
            })?;
        let Some(outcomes) = outcomes else {
            continue;
        };
        if has_target {
            judge(bench, &outcomes);
        }
        if has_target || burst == 1 {
            outcomes.headline(bench);
        }
    }
    Ok(())
}

/// Where even the bare loop misses the target against the peers, that loop is the measure.
fn judge(bench: &mut Bench, outcomes: &Outcomes) {
    let bare = outcomes.reference();
    for subject in outcomes.with_role(Role::Subject) {
        let Some(peer) = outcomes.best_peer(subject) else {
            continue;
        };
        let reaches = |outcome: &Outcome| AGAINST_PEERS.is_met(outcome.over(peer));
        if reaches(subject) || reaches(bare) {
            AGAINST_PEERS.judge(bench, &outcomes.case, subject, peer);
        } else {
            AGAINST_BARE.judge(bench, &outcomes.case, subject, bare);
        }
    }
}

fn on_coreloop() -> Result<()> {
    servers::coreloop::serve_on(Listen::new("main", format!("udp:{ANY_PORT}")))
}

/// tokio has no call for a batch.
#[tokio::main(flavor = "current_thread")]
async fn on_tokio() -> Result<()> {
    let socket = UdpSocket::bind(ANY_PORT).await?;
    SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
    eprintln!("listen=udp:{}", socket.local_addr()?);
    let mut buffer = vec![0; READ_SIZE];
    loop {
        let (size, peer) = socket.recv_from(&mut buffer).await?;
        socket.send_to(&buffer[..size], peer).await?;
    }
}
