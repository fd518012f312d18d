//! WebSocket: echo, idle connections and a room.

use anyhow::Result;
use bytes::Bytes;

use super::websocket_servers::{
    CORELOOP, CORELOOP_OTHERS, CORELOOP_ROOM, FASTWEBSOCKETS, TUNGSTENITE, TUNGSTENITE_LARGE,
    TUNGSTENITE_ROOM,
};
use crate::harness::{Bench, Role, Table};
use crate::load::websocket::{self, Upgrade};
use crate::load::{Exchange, Expected, KIB, Payloads, Plan, Size};
use crate::server_case::{LoadedServer, ServerCase, Target, Turn};
use crate::servers::{FLOOR, Server};
use crate::suites::memory::most_connections;

/// Exchanges are made beforehand, and so many pass before one repeats.
const DISTINCT: usize = 17;
const IDLE_CONNECTIONS: usize = 10_000;
const IDLE_TARGET_BYTES: f64 = 160.0;
const ROOMS: [(Shape, Option<f64>); 2] = [
    (Shape::binary(1000, 128, 64), Some(0.33)),
    (Shape::binary(1000, 16, 64), None),
];

/// Each shape, and its target as a multiple of the floor.
const ECHOES: [(Shape, Option<f64>); 4] = [
    (Shape::binary(200, 1, 64), Some(1.03)),
    (Shape::binary(50, 64, 32), Some(1.25)),
    (Shape::binary(50, 1, 16_000), Some(1.10)),
    (Shape::binary(50, 1, 16_000).text(), None),
];

#[derive(Clone, Copy)]
struct Shape {
    clients: usize,
    /// The messages that a client sends at once.
    depth: usize,
    size: usize,
    is_text: bool,
}

pub fn compare(bench: &mut Bench) -> Result<()> {
    for (shape, target) in ECHOES {
        echo(bench, shape, target)?;
    }
    idle(bench)?;
    (ROOMS.into_iter()).try_for_each(|(shape, target)| room(bench, shape, target))
}

fn echo(bench: &mut Bench, shape: Shape, target: Option<f64>) -> Result<()> {
    let tungstenite = match shape.size > 4 * KIB {
        true => TUNGSTENITE_LARGE,
        false => TUNGSTENITE,
    };
    let contenders = [
        FLOOR,
        tungstenite,
        CORELOOP,
        FASTWEBSOCKETS,
        FLOOR.control(),
    ];
    let outcomes = ServerCase::new(
        shape.name("echo"),
        &contenders,
        "message",
        Turn::Paced(2_000),
    )
    .targeted(target.is_some())
    .run(bench, |bench, program| {
        let plan = match program.role {
            Role::Reference | Role::Control => floor_plan(shape),
            Role::Peer | Role::Subject => echo_plan(shape),
        };
        LoadedServer::new(Server::start(bench, program)?, plan)
    })?;
    if let Some((outcomes, target)) = outcomes.zip(target) {
        outcomes.judge(bench, Target::AtMost(target));
        if shape.size < KIB {
            outcomes.headline(bench);
        }
    }
    Ok(())
}

fn idle(bench: &mut Bench) -> Result<()> {
    let case = format!("ws-idle-{IDLE_CONNECTIONS}");
    if !bench.wants(&case) {
        return Ok(());
    }
    if most_connections(bench) < IDLE_CONNECTIONS {
        let target = "an open-file limit with room for the connections";
        (bench.verdicts).judge(&case, target, bench.open_file_limit, false);
        return Ok(());
    }
    let mut table = Table::new(&case, &["contender", "bytes per WebSocket"]);
    for program in bench.build(&[TUNGSTENITE, CORELOOP, FASTWEBSOCKETS])? {
        let bytes = bytes_per_websocket(&Server::start(bench, &program)?)?;
        let measured = format!("{bytes:.1}");
        if program.role == Role::Subject {
            let target = format!("{}: at most {IDLE_TARGET_BYTES} bytes", program.name);
            (bench.verdicts).judge(&case, target, &measured, bytes <= IDLE_TARGET_BYTES);
        }
        table.row([program.name.into(), measured]);
    }
    println!("{table}");
    Ok(())
}

fn bytes_per_websocket(server: &Server) -> Result<f64> {
    let open = |clients| {
        let mut generator = server.open(echo_plan(Shape::binary(clients, 1, 64)))?;
        server
            .process
            .annotate(generator.request_from_each_in_turn())?;
        anyhow::Ok(generator)
    };
    // What the first message brings into memory is no cost of each connection.
    let _first = open(1)?;
    let before = server.process.anonymous_bytes()?;
    let mut clients = open(IDLE_CONNECTIONS)?;
    let after = server.process.anonymous_bytes()?;
    // A server that had dropped connections would seem to need little memory.
    server.process.annotate(clients.request_from_each())?;
    Ok(after.saturating_sub(before) as f64 / IDLE_CONNECTIONS as f64)
}

fn room(bench: &mut Bench, shape: Shape, target: Option<f64>) -> Result<()> {
    let contenders = [
        TUNGSTENITE_ROOM,
        CORELOOP_ROOM,
        CORELOOP_OTHERS,
        TUNGSTENITE_ROOM.control(),
    ];
    let outcomes = ServerCase::new(shape.name("room"), &contenders, "delivery", Turn::Bulk)
        .targeted(target.is_some())
        .run(bench, |bench, program| {
            LoadedServer::new(Server::start(bench, program)?, room_plan(shape))
        })?;
    if let Some((outcomes, target)) = outcomes.zip(target) {
        outcomes.judge(bench, Target::AtMost(target));
    }
    Ok(())
}

/// The floor knows no WebSocket, so it returns the frames as they are.
fn floor_plan(shape: Shape) -> Plan {
    let mut bursts = shape.bursts();
    Plan::new(shape.clients, move |_| {
        let [masked, _] = bursts();
        Exchange::echo(masked, shape.depth)
    })
}

fn echo_plan(shape: Shape) -> Plan {
    let mut bursts = shape.bursts();
    after_handshakes(shape.clients, move |_| {
        let [masked, plain] = bursts();
        Exchange::new(masked, plain, shape.depth)
    })
}

/// The first client sends a burst, and all clients must get it.
fn room_plan(shape: Shape) -> Plan {
    let (mut bursts, mut plain) = (shape.bursts(), Bytes::new());
    let mut plan = after_handshakes(shape.clients, move |client| {
        let mut masked = Bytes::new();
        if client == 0 {
            [masked, plain] = bursts();
        }
        Exchange::new(masked, plain.clone(), shape.depth)
    });
    plan.lockstep = true;
    plan
}

/// A plan in which each client's first exchange is the handshake.
fn after_handshakes(clients: usize, mut script: impl FnMut(usize) -> Exchange + 'static) -> Plan {
    let mut opened = 0;
    Plan::new(clients, move |client| {
        if client < opened {
            return script(client);
        }
        opened += 1;
        Exchange {
            request: websocket::request("/").into(),
            reply: Expected::Upgrade(Upgrade::default()),
            operations: 0,
        }
    })
}

impl Shape {
    const fn binary(clients: usize, depth: usize, size: usize) -> Self {
        Self {
            clients,
            depth,
            size,
            is_text: false,
        }
    }

    const fn text(self) -> Self {
        Self {
            is_text: true,
            ..self
        }
    }

    fn name(self, kind: &str) -> String {
        let text = if self.is_text { "-text" } else { "" };
        let (clients, depth, size) = (self.clients, self.depth, Size(self.size));
        format!("ws-{kind}-{clients}x{depth}x{size}{text}")
    }

    /// Gives one burst after another, as a client sends it and as a server does.
    fn bursts(self) -> impl FnMut() -> [Bytes; 2] {
        let mut payloads = Payloads::new(self.size);
        let mut message = || {
            let noise = payloads.fresh().iter();
            let letter = |&byte: &u8| if self.is_text { b'a' + byte % 26 } else { byte };
            websocket::frames(&Vec::from_iter(noise.map(letter)), self.is_text)
        };
        let burst = |_| {
            let messages = Vec::from_iter((0..self.depth).map(|_| message()));
            [0, 1].map(|side| Bytes::from_iter(messages.iter().flat_map(|one| one[side].clone())))
        };
        let (bursts, mut turn) = (Vec::from_iter((0..DISTINCT).map(burst)), 0);
        move || {
            turn += 1;
            bursts[turn % DISTINCT].clone()
        }
    }
}
