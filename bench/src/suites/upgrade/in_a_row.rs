//! A hundred upgrades of each example, whose clients stay and check every byte.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::client::Client;
use super::deployment::{Deployment, TCP, TRANSPORTS, descriptors, memory};
use crate::harness::{Bench, Table};
use crate::suites::soak::Group;

const UPGRADES: usize = 100;
/// The numbers of workers, in turn. The tenth upgrade and the last have the same.
const THREADS: [usize; 5] = [3, 1, 2, 2, 2];
const MEMORY_TOLERANCE: u64 = 1 << 20;

/// What a group of clients does once at first, and then in each round. It has one client per transport.
struct Script {
    program: &'static str,
    join: fn(&mut Client, usize) -> Result<()>,
    round: fn(&mut [Client], usize) -> Result<()>,
}

const SCRIPTS: [Script; 5] = [
    Script {
        program: "coreloop-echo",
        join: |_, _| Ok(()),
        round: echo,
    },
    Script {
        program: "coreloop-chat",
        join: join_chat,
        round: chat,
    },
    Script {
        program: "coreloop-kv",
        join: |_, _| Ok(()),
        round: count,
    },
    Script {
        program: "coreloop-proxy",
        join: |_, _| Ok(()),
        round: echo,
    },
    Script {
        program: "coreloop-ws",
        join: join_room,
        round: broadcast,
    },
];

pub fn run(bench: &mut Bench, group: &Group) -> Result<()> {
    let mut table = Table::new(
        "in a row",
        &["case", "checked rounds", "descriptors", "memory, KiB"],
    );
    for script in &SCRIPTS {
        let case = format!(
            "{UPGRADES}-{}",
            script.program.trim_start_matches("coreloop-")
        );
        if !bench.wants(&case) {
            continue;
        }
        let upstream = Deployment::start(bench, group, "coreloop-echo", "")?;
        let more = match (script.program, upstream.listener(TCP).0.as_socket()) {
            ("coreloop-proxy", Some(address)) => {
                format!("app.upstream = ['{address}']\napp.check_interval = '1h'\n")
            }
            _ => String::new(),
        };
        let mut server = Deployment::start(bench, group, script.program, &more)?;
        let outcome = upgrade_under_load(&mut server, script);
        let mut judge = |target: &str, measured: String, met| {
            bench.verdicts.judge(&case, target, measured, met)
        };
        let target = "no connection closed, no byte changed";
        let (rounds, [(files, bytes), (last_files, last_bytes)]) = match outcome {
            Ok(outcome) => outcome,
            Err(error) => {
                judge(target, format!("{error:#}"), false);
                continue;
            }
        };
        let errors = server.log.audit()?.errors.len();
        judge(
            target,
            format!("{rounds} rounds, {errors} errors logged"),
            errors == 0,
        );
        let (files_text, memory_text) = (
            format!("{files}, then {last_files}"),
            format!("{}, then {}", bytes >> 10, last_bytes >> 10),
        );
        judge(
            "descriptors don't grow",
            files_text.clone(),
            last_files <= files,
        );
        judge(
            "memory doesn't grow, within 1 MiB",
            format!("{memory_text} KiB"),
            last_bytes <= bytes + MEMORY_TOLERANCE,
        );
        let has_ended = server.await_earlier(0).is_ok();
        judge(
            "the first process ends with its TLS connection",
            (if has_ended { "ended" } else { "stays" }).into(),
            has_ended,
        );
        table.row([case, rounds.to_string(), files_text, memory_text]);
    }
    println!("{table}");
    Ok(())
}

/// Returns the number of rounds, and the descriptors and memory of all processes after the tenth
/// upgrade and after the last.
fn upgrade_under_load(
    server: &mut Deployment,
    script: &Script,
) -> Result<(usize, [(usize, u64); 2])> {
    let join = |listener| {
        let mut client = server.connect(listener)?;
        (script.join)(&mut client, listener).map(|()| client)
    };
    let mut clients = (0..TRANSPORTS).map(join).collect::<Result<Vec<_>>>()?;
    let (is_over, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let load = scope.spawn(|| -> Result<()> {
            while !is_over.load(Relaxed) {
                (script.round)(&mut clients, rounds.load(Relaxed) + 1)?;
                rounds.fetch_add(1, Relaxed);
            }
            Ok(())
        });
        let mut usage = [(0, 0); 2];
        let upgraded = (1..=UPGRADES).try_for_each(|upgrade| {
            let goal = rounds.load(Relaxed) + 3;
            while rounds.load(Relaxed) < goal {
                ensure!(!load.is_finished(), "a client has failed");
                thread::sleep(Duration::from_millis(1));
            }
            ensure!(
                server.upgrade(THREADS[(upgrade - 1) % THREADS.len()])? == 0,
                "a connection was not kept"
            );
            server.await_earlier(1)?;
            if upgrade == 10 || upgrade == UPGRADES {
                thread::sleep(Duration::from_millis(100)); // The old channel has yet to be closed.
                let pids = || server.pids.iter().copied();
                usage[upgrade / UPGRADES] =
                    (pids().map(descriptors).sum(), pids().map(memory).sum());
            }
            Ok(())
        });
        is_over.store(true, Relaxed);
        load.join().expect("a client has panicked").and(upgraded)?;
        Ok((rounds.load(Relaxed), usage))
    })
}

fn echo(clients: &mut [Client], round: usize) -> Result<()> {
    let bytes = format!("{round:07},").repeat(1 + round * 997 % 12_000);
    clients
        .iter_mut()
        .try_for_each(|client| client.send_slowly(&bytes))?;
    clients
        .iter_mut()
        .try_for_each(|client| client.expect(&bytes))
}

fn count(clients: &mut [Client], round: usize) -> Result<()> {
    for (index, client) in clients.iter_mut().enumerate() {
        client.send_slowly(String::from_iter(
            (0..15).map(|key| format!("INCR {index}-{key}\r\n")),
        ))?;
    }
    (clients.iter_mut()).try_for_each(|client| client.expect(format!(":{round}\r\n").repeat(15)))
}

fn join_chat(client: &mut Client, index: usize) -> Result<()> {
    client.send(format!("/nick m{index}\n/nick\n"))?;
    client.expect("* usage: /nick NAME, with 1 to 64 characters\n")
}

fn chat(clients: &mut [Client], round: usize) -> Result<()> {
    let speaker = round % clients.len();
    clients[speaker].send_slowly(format!("line {round}\n"))?;
    let mut others = clients
        .iter_mut()
        .enumerate()
        .filter(|&(index, _)| index != speaker);
    others.try_for_each(|(_, client)| client.expect(format!("m{speaker}: line {round}\n")))
}

fn join_room(client: &mut Client, _: usize) -> Result<()> {
    client.send(
        "GET /room/a HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n",
    )?;
    ensure!(
        client.head()?.starts_with("HTTP/1.1 101"),
        "the WebSocket was refused"
    );
    // The pong shows that the socket is in its room.
    client.send(b"\x89\x80\0\0\0\0")?;
    client.expect(b"\x8a\0")
}

/// One member sends a message in two fragments, and all get it.
fn broadcast(clients: &mut [Client], round: usize) -> Result<()> {
    let text = format!("{round:08}");
    let frames = [b"\x01\x88\0\0\0\0", text.as_bytes(), b"\x80\x81\0\0\0\0!"].concat();
    clients[round % TRANSPORTS].send_slowly(frames)?;
    (clients.iter_mut())
        .try_for_each(|client| client.expect([b"\x81\x09", text.as_bytes(), b"!"].concat()))
}
