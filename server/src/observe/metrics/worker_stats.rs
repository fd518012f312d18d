//! The figures that each worker publishes. Only that worker writes them, so they need no locked instruction.

use super::snapshot::Snapshot;
use crate::observe::log;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

/// The buckets of `loop_lag_seconds`, each in seconds and in nanoseconds.
const LAG_BOUNDS: [(f64, u64); 5] = [
    (1e-4, 100_000),
    (1e-3, 1_000_000),
    (0.01, 10_000_000),
    (0.1, 100_000_000),
    (1.0, 1_000_000_000),
];

macro_rules! activities {
    ($($variant:ident: $name:literal,)*) => {
        /// What a worker is doing.
        #[derive(Clone, Copy)]
        #[cfg_attr(not(feature = "upgrade"), expect(dead_code))]
        pub(crate) enum Activity { $($variant,)* }

        const ACTIVITIES: &[&str] = &[$($name,)*];
    };
}

activities! {
    Open: "on_open", Ready: "on_ready", Data: "on_data", Eof: "on_eof", Writable: "on_writable",
    Drain: "on_drain", DrainStart: "on_drain_start", Source: "source", Close: "on_close", Event: "on_event", Datagram: "on_datagram",
    Move: "on_leave or on_arrive", Reload: "on_reload", Request: "on_forwarded", Post: "post", Continuation: "continuation", Timer: "timer", Idle: "idle",
    Output: "output", Upgrade: "save, restore or resume", Task: "task", Tokio: "a task of tokio",
}

/// The low byte of the heartbeat between turns.
const AT_REST: u64 = 0xff;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

/// The fields are ordered by how often they change, so that a turn touches few cache lines.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct WorkerStats {
    /// Counts activities in its high bytes, and names the present one in its low byte.
    heartbeat: Counter,
    /// The id of the connection that the present activity is about, or zero.
    conn: Counter,
    /// The dispatcher is watching the heartbeat, and need not be told of new activity.
    pub(crate) watched: AtomicBool,
    pub(crate) stuck: AtomicBool,
    pub(crate) received: Counter,
    pub(crate) sent: Counter,
    /// The memory of the connections' own buffers.
    pub(crate) buffered: Counter,
    pub(crate) timers: Counter,
    /// The time spent in turns, in nanoseconds.
    pub(crate) busy: Counter,
    turns: [AtomicU64; LAG_BOUNDS.len() + 1],
    /// Gives the name of the task that was last polled.
    pub(crate) task: AtomicCell<Option<fn() -> &'static str>>,
    pub(crate) tasks: Counter,
    pub(crate) inbound: Counter,
    pub(crate) outbound: Counter,
    pub(crate) accepts: Counter,
    pub(crate) datagrams: Counter,
    pub(crate) idle_runs: Counter,
    pub(crate) source_runs: Counter,
    pub(crate) panics: Counter,
    pub(crate) stalls: Counter,
    pub(crate) dropped_lines: Counter,
    pub(crate) subscriptions: Counter,
    pub(crate) dropped_messages: Counter,
    /// The memory that counts toward `max_buffered` beside `buffered`. Any thread changes it.
    pub(crate) charged: Arc<AtomicUsize>,
    /// Connections sent to other workers: first by rebalancing, then by the service.
    pub(crate) moves: [Counter; 2],
    /// The last window of rebalancing in which another worker has given this one connections.
    pub(crate) last_given: AtomicU64,
    /// One count for each of `close_reasons`.
    pub(crate) closes: Box<[Counter]>,
    close_reasons: &'static [&'static str],
    mailbox_depth: Option<Box<dyn Fn() -> usize + Send + Sync>>,
}

impl WorkerStats {
    pub(crate) fn new(
        close_reasons: &'static [&'static str],
        mailbox_depth: impl Fn() -> usize + Send + Sync + 'static,
    ) -> Self {
        Self {
            heartbeat: Counter(AT_REST.into()),
            mailbox_depth: Some(Box::new(mailbox_depth)),
            closes: close_reasons.iter().map(|_| Counter::default()).collect(),
            close_reasons,
            ..Self::default()
        }
    }

    /// True if the dispatcher must be told to watch again.
    #[inline(always)]
    pub(crate) fn begin(&self, activity: Activity, conn: u64) -> bool {
        self.heartbeat
            .set((self.heartbeat.get() | AT_REST) + 1 + activity as u64);
        self.conn.set(conn);
        !self.watched.load(Relaxed) && !self.watched.swap(true, Relaxed)
    }

    #[inline]
    pub(crate) fn end_turn(&self, length: Duration) {
        let nanos = length.as_nanos() as u64;
        let turns = &self.turns[LAG_BOUNDS
            .iter()
            .take_while(|bound| bound.1 < nanos)
            .count()];
        turns.store(turns.load(Relaxed) + 1, Relaxed);
        self.add_busy(length);
        self.rest();
    }

    #[inline]
    pub(crate) fn add_busy(&self, time: Duration) {
        self.busy.add(time.as_nanos() as u64);
    }

    /// Says that the worker is in no activity.
    #[inline]
    pub(crate) fn rest(&self) {
        self.heartbeat.set(self.heartbeat.get() | AT_REST);
    }

    /// The name of the task that a heartbeat stands for.
    pub(crate) fn task_name(&self, heartbeat: u64) -> Option<&'static str> {
        let name = self.task.load();
        name.filter(|_| heartbeat & AT_REST == Activity::Task as u64)
            .map(|name| name())
    }

    pub(crate) fn is_in_tokio(&self, heartbeat: u64) -> bool {
        heartbeat & AT_REST == Activity::Tokio as u64
    }

    /// A value that changes with each activity.
    pub(crate) fn heartbeat(&self) -> u64 {
        self.heartbeat.get()
    }

    /// The activity that a heartbeat stands for, with its connection's id or zero. `None` between turns.
    pub(crate) fn activity(&self, heartbeat: u64) -> Option<(&'static str, u64)> {
        Some((
            ACTIVITIES.get((heartbeat & AT_REST) as usize)?,
            self.conn.get(),
        ))
    }
}

pub(super) fn report(workers: &[Arc<WorkerStats>], snapshot: &mut Snapshot) {
    let label = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    let each = || {
        workers
            .iter()
            .zip(0u16..)
            .map(|(stats, index)| (stats, label("worker", &index.to_string())))
    };
    let mut family =
        |name: &str, help: &str, labels: &[(&str, &str)], value: &dyn Fn(&WorkerStats) -> f64| {
            snapshot.describe(
                &format!("coreloop_{name}"),
                if name.ends_with("_total") {
                    "counter"
                } else {
                    "gauge"
                },
                help,
            );
            for (stats, worker) in each() {
                let own = labels.iter().map(|(name, value)| label(name, value));
                snapshot.add(own.chain([worker]).collect(), value(stats));
            }
        };
    family(
        "connections",
        "Open connections.",
        &[("direction", "in")],
        &|v| v.inbound.get() as f64,
    );
    family("connections", "", &[("direction", "out")], &|v| {
        v.outbound.get() as f64
    });
    family("accepts_total", "Clients accepted.", &[], &|v| {
        v.accepts.get() as f64
    });
    for (index, reason) in workers[0].close_reasons.iter().enumerate() {
        family(
            "closes_total",
            "Connections ended.",
            &[("reason", reason)],
            &|v| v.closes[index].get() as f64,
        );
    }
    for (index, by) in ["rebalancing", "service"].into_iter().enumerate() {
        family(
            "moves_total",
            "Connections sent to another worker.",
            &[("by", by)],
            &|v| v.moves[index].get() as f64,
        );
    }
    family(
        "received_bytes_total",
        "Bytes received for the service.",
        &[],
        &|v| v.received.get() as f64,
    );
    family(
        "sent_bytes_total",
        "Bytes sent for the service.",
        &[],
        &|v| v.sent.get() as f64,
    );
    family("datagrams_total", "Datagrams received.", &[], &|v| {
        v.datagrams.get() as f64
    });
    family(
        "buffered_bytes",
        "Bytes that count toward limits.max_buffered.",
        &[],
        &|v| v.buffered.get() as f64 + v.charged.load(Relaxed) as f64,
    );
    family("subscriptions", "Subscriptions to topics.", &[], &|v| {
        v.subscriptions.get() as f64
    });
    family(
        "dropped_messages_total",
        "Messages that subscribers have missed for being behind.",
        &[],
        &|v| v.dropped_messages.get() as f64,
    );
    family(
        "busy_seconds_total",
        "Time spent other than waiting.",
        &[],
        &|v| v.busy.get() as f64 / 1e9,
    );
    family("tasks", "Async tasks that have not ended.", &[], &|v| {
        v.tasks.get() as f64
    });
    family("timers", "Timers that are set.", &[], &|v| {
        v.timers.get() as f64
    });
    family("mailbox_depth", "Posts that wait.", &[], &|v| {
        v.mailbox_depth.as_ref().map_or(0, |depth| depth()) as f64
    });
    family(
        "idle_runs_total",
        "Runs of the service's idle work.",
        &[],
        &|v| v.idle_runs.get() as f64,
    );
    family(
        "source_runs_total",
        "Runs of the services' sources.",
        &[],
        &|v| v.source_runs.get() as f64,
    );
    family(
        "panics_total",
        "Callbacks and tasks that panicked.",
        &[],
        &|v| v.panics.get() as f64,
    );
    family(
        "stalls_total",
        "Callbacks that outlasted timeouts.stall.",
        &[],
        &|v| v.stalls.get() as f64,
    );
    family(
        "stuck",
        "1 while a callback outlasts timeouts.stall.",
        &[],
        &|v| f64::from(v.stuck.load(Relaxed)),
    );
    family(
        "log_dropped_lines_total",
        "Log lines dropped while the log was stuck or slow.",
        &[],
        &|v| v.dropped_lines.get() as f64,
    );
    let of_workers = workers.iter().map(|stats| stats.dropped_lines.get()).sum();
    snapshot.add(
        vec![label("worker", "none")],
        log::dropped_lines().saturating_sub(of_workers) as f64,
    );

    snapshot.describe(
        "coreloop_loop_lag_seconds",
        "histogram",
        "Length of a turn: how long a new event may wait.",
    );
    for (stats, worker) in each() {
        snapshot.add_histogram(
            &vec![worker],
            &LAG_BOUNDS.map(|bound| bound.0),
            &stats.turns,
            stats.busy.get() as f64 / 1e9,
        );
    }
}
