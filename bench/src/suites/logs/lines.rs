//! The lines that are logged. All contenders run this very code.

use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use tracing::{debug, info, info_span};

use crate::harness::runner::Report;
use crate::sys::thread_cpu_time;

const LINES: u64 = 5000;
/// Lines below the level are so cheap that a turn needs many more.
const HIDDEN_LINES: u64 = 2_000_000;

const PATH: &str = "/api/users/42";

/// The number of the next line. Only one thread logs.
static NEXT: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Plain,
    BelowLevel,
    Json,
    Long,
    NonAscii,
    Display,
    InSpan,
}

impl Case {
    pub const ALL: [(&str, Self); 7] = [
        ("three-fields", Self::Plain),
        ("below-level", Self::BelowLevel),
        ("json", Self::Json),
        ("long-field", Self::Long),
        ("non-ascii", Self::NonAscii),
        ("display", Self::Display),
        ("in-span", Self::InSpan),
    ];

    pub fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|&(known, _)| known == name);
        Ok(found.context("no such case")?.1)
    }

    /// Logs a turn's lines, and reports the calling thread's CPU.
    #[inline(never)]
    pub fn take_turn(self) -> Report {
        match self {
            Self::Plain | Self::Json => timed(LINES, || request(64)),
            Self::BelowLevel => timed(HIDDEN_LINES, || {
                debug!(seq = number(), path = PATH, bytes = 64, "served")
            }),
            Self::Long => with_path(&PATH.repeat(80)),
            Self::NonAscii => with_path("/größe/путь/ユーザー/用户/🦀"),
            Self::Display => {
                let peer = SocketAddr::from(([192, 0, 2, 17], 54321));
                timed(
                    LINES,
                    || info!(seq = number(), %peer, path = %PATH, "served"),
                )
            }
            Self::InSpan => info_span!("conn", id = 7, user = "ada").in_scope(|| with_path(PATH)),
        }
    }
}

/// The line with three fields.
pub fn request(bytes: usize) {
    served(black_box(PATH), bytes);
}

fn served(path: &str, bytes: usize) {
    info!(seq = number(), path, bytes, "served");
}

fn with_path(path: &str) -> Report {
    timed(LINES, || served(path, 64))
}

fn number() -> u64 {
    // Not `fetch_add`, whose lock would be timed as well.
    let number = NEXT.load(Relaxed);
    NEXT.store(number + 1, Relaxed);
    number
}

fn timed(lines: u64, log: impl Fn()) -> Report {
    let start = thread_cpu_time();
    (0..lines).for_each(|_| log());
    Report::new(lines, thread_cpu_time() - start)
}
