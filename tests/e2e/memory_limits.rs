//! `limits.max_buffered = "auto"` under the kernel's limits on a process's memory.

use crate::harness::*;
use std::io::Write;
use std::thread;

/// Sends unfinished frames that add up to more than the limit, which is in KiB.
fn survives_unfinished_frames(option: &str, limit: usize) {
    let script = format!("ulimit -c 0 && ulimit {option} {limit}");
    let mut server = Program::after_script(&script, PROBE).serve("threads = 2");
    let frame = vec![b'x'; 4 * MIB];
    let clients = Vec::from_iter((0..=limit * 1024 / frame.len()).map(|_| server.connect()));
    thread::scope(|scope| {
        for client in &clients {
            client
                .socket()
                .set_write_timeout(Some(millis(2000)))
                .unwrap();
            // The server may slow or reset this client.
            scope.spawn(|| client.socket().write(&frame));
        }
    });
    server.await_log("max_buffered");
    server.connect().ping();
    drop(clients);
    server.terminate();
}

#[test]
fn unfinished_frames_are_shed_before_the_address_space_runs_out() {
    survives_unfinished_frames("-v", 512 << 10);
}

#[test]
fn unfinished_frames_are_shed_before_the_data_limit_is_reached() {
    survives_unfinished_frames("-d", 256 << 10);
}
