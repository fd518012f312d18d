//! A worker's part in a reload.

use super::state::WorkerContext;
use super::{callback, memory, per_ip, priority};
use crate::conn::ServiceId;
use crate::error::{Result, WithSources};
use crate::shared::messages::{NewSettings, Proposal};
use coreloop_config::Config;
use std::mem;
use std::sync::atomic::Ordering::SeqCst;
use tracing::error;

/// Asks each service in turn. If one refuses, those that have accepted get the old settings back.
pub(super) fn propose(w: &mut WorkerContext, proposal: Proposal) {
    if proposal.is_claimed.swap(true, SeqCst) {
        return;
    }
    let answer = w.state.services.ids().try_for_each(|service| {
        tell(w, service, &proposal.config).inspect_err(|_| {
            let old = w.state.shared.status.config();
            (0..service).for_each(|earlier| tell_or_log(w, earlier, &old));
        })
    });
    let _ = proposal.answer.send(answer);
}

pub(super) fn apply(w: &mut WorkerContext, new: NewSettings) {
    let old = mem::replace(&mut w.table.cx_mut().listeners, new.listeners.clone());
    for index in 0..w.table.slots() {
        let listener = w.table.get(index).map(|conn| usize::from(conn.listener()));
        if listener.is_some_and(|listener| old[listener].limits != new.listeners[listener].limits) {
            let (conn, cx) = w.table.mark_dirty(index);
            conn.apply_settings(cx, w.lp.now());
            per_ip::recount(conn, cx, &w.state.shared.per_ip);
        }
    }
    priority::follow_listeners(w);
    w.lp.set_spin(new.config.spin.unwrap_or_default());
    w.state.topic_settings = new.config.topics;
    if let Some(executor) = &mut w.state.executor {
        executor.set_max_tasks(new.config.limits.max_tasks);
    }
    memory::review(w, &[]);
    // The first worker's services have had the settings as a proposal.
    if w.state.index > 0 {
        (w.state.services.ids()).for_each(|service| tell_or_log(w, service, &new.config));
    }
}

fn tell(w: &mut WorkerContext, service: ServiceId, config: &Config) -> Result {
    let answer = w.driver(service).on_reload(w, service, config);
    callback::end(w);
    answer
}

fn tell_or_log(w: &mut WorkerContext, service: ServiceId, config: &Config) {
    if let Err(error) = tell(w, service, config) {
        error!(error = %WithSources(&*error), "on_reload failed here, though worker-0 had accepted the settings");
    }
}
