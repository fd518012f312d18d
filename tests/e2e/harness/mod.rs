//! Servers to test, in this process or another, and clients for them.

mod client;
mod embedded;
mod external;
mod http2;
mod line_client;
mod load;
mod operator;
mod process;
mod procfs;
pub(crate) mod resp;
mod tls;
mod upstream;
pub(crate) mod web;

use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

pub(crate) use client::Client;
pub(crate) use embedded::{Embedded, settings, start_error};
pub(crate) use external::{external_program, redis_server, reserve_port};
pub(crate) use http2::Http2Client;
pub(crate) use line_client::LineClient;
pub(crate) use load::Load;
pub(crate) use operator::{ADMIN, fetch, metric};
pub(crate) use process::{CHAT, ECHO, LEDGER, PROBE, Process, Program};
pub(crate) use rustix::process::Signal;
pub(crate) use tls::{Authority, Expiring, Expiry, TlsClient, secure};
pub(crate) use upstream::Upstream;

pub(crate) const MIB: usize = 1 << 20;
/// Only a failing test waits this long.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// Calls `ask` until it returns a value.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        thread::sleep(millis(2));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Reports a skipped test. This avoids `eprintln!`, whose output the test runner hides when a test
/// passes.
pub(crate) fn skip(what: &str, why: &str) {
    let _ = writeln!(io::stderr(), "skipped {what}: {why}");
}

/// Whether this process, and those that it starts from now on, may open `count` sockets beside
/// those of other tests.
pub(crate) fn allow_sockets(count: u64) -> bool {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let allowed = setrlimit(Resource::Nofile, limit).is_ok()
        && limit.maximum.is_none_or(|most| most >= count + 2048);
    if !allowed {
        skip(
            &format!("a test with {count} clients"),
            "the open-file limit is too low",
        );
    }
    allowed
}
