//! Pausing the publishers who outrun the faster half of a topic's subscribers.

use super::state::WorkerContext;
use crate::conn::{ConnContext, ConnId, Connection, backlog};
use crate::shared::budget::Usage;
use crate::shared::topics::{Delivery, Readers};
use std::mem;
use std::time::Duration;

/// How often a worker that has paused a publisher looks at the subscribers again.
const POLL: Duration = Duration::from_millis(2);

/// The backlog at which a subscriber meets its policy.
#[inline]
pub(super) fn most_behind(conn: &Connection, cx: &ConnContext, usage: Usage) -> usize {
    conn.max_write_buffer(cx).min(usage.eighths(2))
}

/// For messages to one topic, which have just been written to its subscribers.
pub(super) fn after_delivery(w: &mut WorkerContext, run: &[Delivery]) {
    let (key, settings, now) = (run[0].key, w.state.topic_settings, w.lp.now());
    let messages = || {
        run.iter()
            .filter_map(|delivery| delivery.message.as_deref())
    };
    let except = messages().next_back().and_then(|last| last.except);
    let Some(max_pause) = settings.max_pause else {
        return;
    };
    if !is_outrun(w, key, except, false) {
        return;
    }
    let topic = w.state.pacing.topics.entry(key).or_default();
    topic.except = except;
    for message in messages() {
        if let Some(cause) = &message.cause {
            let seconds = message.bytes.len() as f64 / settings.min_rate as f64;
            topic.extend(
                cause.origin(),
                Duration::from_secs_f64(seconds),
                max_pause,
                now,
            );
        }
    }
    poll_later(w);
}

/// Counts the worker's subscribers that are behind, and compares with the rest of the server.
/// A `poll` also has the other workers count theirs again.
fn is_outrun(w: &mut WorkerContext, key: u32, except: Option<ConnId>, is_poll: bool) -> bool {
    let (state, cx) = (&mut *w.state, w.table.cx());
    let Some(topic) = state.subscriptions.topic_mut(key) else {
        return false;
    };
    let max_pause = state.topic_settings.max_pause.unwrap_or_default();
    let mut readers = Readers::default();
    for subscriber in &topic.subscribers {
        let conn = &w.table[subscriber.slot as usize];
        let held_up = backlog::held_up(conn);
        if held_up == 0 && conn.takes_output() || Some(conn.id()) == except {
            continue;
        }
        let mark = (conn.high_water(cx)).min(most_behind(conn, cx, state.budget.usage) / 4);
        if !conn.takes_output() || backlog::stalled_for(conn, w.lp.now()) >= max_pause {
            readers.stopped += 1;
        } else if held_up > mark.min(cx.memory.allowance().per_connection) {
            readers.behind += 1;
        }
    }
    // Most of the time all keep up, which the directory knows already.
    if mem::replace(&mut topic.readers, readers) == readers && readers.behind == 0 && !is_poll {
        topic.has_outlasted_pause = false;
        return false;
    }
    let mut wake = |worker| state.outboxes.announce_deliveries(worker);
    let ask = is_poll.then_some(&mut wake as &mut dyn FnMut(usize));
    let (own, left_out) = ((state.index, readers), usize::from(except.is_some()));
    let is_outrun = (state.shared.status.topics()).is_outrun(&topic.name, own, left_out, ask);
    topic.has_outlasted_pause &= is_outrun;
    is_outrun
}

fn poll_later(w: &mut WorkerContext) {
    if !w.state.pacing.topics.is_empty() && !mem::replace(&mut w.state.pacing.will_poll, true) {
        w.lp.after(POLL, |driver, lp| poll(&mut driver.context(lp)));
    }
}

fn poll(w: &mut WorkerContext) {
    let mut topics = mem::take(&mut w.state.pacing.topics);
    topics.retain(|&key, paced| {
        let goes_on = is_outrun(w, key, paced.except, true);
        if goes_on
            && paced.expire(w.lp.now())
            && let Some(topic) = w.state.subscriptions.topic_mut(key)
        {
            topic.has_outlasted_pause = true;
        }
        goes_on && paced.has_publishers()
    });
    (w.state.pacing.topics, w.state.pacing.will_poll) = (topics, false);
    poll_later(w);
}
