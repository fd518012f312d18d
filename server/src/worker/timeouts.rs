//! When to look at connections' deadlines.
//!
//! A timer for each connection would double what an idle one costs. So a group of neighbouring
//! slots shares one, which is set to no later than the earliest deadline among them.

use super::{Host, Service};
use coreloop_loop::{Loop, Time, TimerId};
use std::time::Duration;

const GROUP: usize = 64;
/// A shorter turn is not worth a second pass over its connections.
const SLOW_TURN: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(super) struct Alarms(Vec<Option<(Time, TimerId)>>);

impl<S: Service> Host<S> {
    /// Makes sure that a connection's deadline is not slept through.
    #[inline]
    pub(super) fn watch_deadline(&mut self, lp: &mut Loop<Self>, index: usize) {
        let deadline = self.table[index].deadline(&self.table.common.rules);
        let alarm = self.core.alarms.0.get(index / GROUP).copied().flatten();
        if deadline < alarm.map_or(Time::NEVER, |(at, _)| at) {
            self.set_alarm(lp, index / GROUP, deadline);
        }
    }

    /// Traffic is stamped with the time at which its turn began. After a slow turn, that would
    /// count the wait for a reply as the client's idleness.
    #[inline]
    pub(super) fn time_turn(&mut self, lp: &Loop<Self>, attended: &[usize]) {
        let (start, end) = (lp.now(), lp.clock().now());
        self.last_turn = end - start;
        if self.last_turn >= SLOW_TURN {
            for &index in attended {
                if let Some(conn) = self.table.get_mut(index) {
                    conn.restamp(start, end);
                }
            }
        }
    }

    fn set_alarm(&mut self, lp: &mut Loop<Self>, group: usize, at: Time) {
        let alarms = &mut self.core.alarms.0;
        alarms.resize(alarms.len().max(group + 1), None);
        let timer = lp.after(at, move |host, lp| host.check_group(lp, group));
        if let Some((_, later)) = alarms[group].replace((at, timer)) {
            lp.cancel(later);
        }
    }

    fn check_group(&mut self, lp: &mut Loop<Self>, group: usize) {
        self.core.alarms.0[group] = None;
        let (now, mut next) = (lp.now(), Time::NEVER);
        for index in group * GROUP..(group + 1) * GROUP {
            match self
                .table
                .get(index)
                .map(|conn| conn.deadline(&self.table.common.rules))
            {
                Some(deadline) if deadline <= now => self.check(lp, index),
                Some(deadline) => next = next.min(deadline),
                None => {}
            }
        }
        if next < Time::NEVER {
            self.set_alarm(lp, group, next);
        }
    }

    /// Tries the socket first: this process may be the one that was slow.
    fn check(&mut self, lp: &mut Loop<Self>, index: usize) {
        self.table.edit(index).0.transport.assume_ready();
        self.read_on(lp, index);
        let (conn, common) = self.table.edit(index);
        conn.expire(common, lp.now());
    }
}
