//! Sources that wait for a time on the wall clock. One timer serves all those of a worker.

use super::source_table::{SourceId, Trigger};
use super::sources;
use super::state::{Source, WallTimer, WorkerContext};
use super::token::Token;
use crate::error::Error;
use coreloop_loop::Interest;
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use rustix::time::{timerfd_create, timerfd_settime};
use std::io;
use std::time::{Duration, SystemTime};

const RUNS_PER_TURN: usize = 1024;

pub(crate) fn add(
    w: &mut WorkerContext,
    date: SystemTime,
    source: Box<dyn Source>,
) -> Result<SourceId, Error> {
    if w.state.wall_timer.is_none() && w.state.shared.env.is_real() {
        create_timer(w).map_err(Error::cannot("create a timer on the wall clock"))?;
    }
    let id = w.state.sources.insert(Trigger::Date(date), source);
    if w.state.sources.earliest() == Some((date, id)) {
        set_timer(w);
    }
    Ok(id)
}

fn create_timer(w: &mut WorkerContext) -> io::Result<()> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    let timer = timerfd_create(TimerfdClockId::Realtime, flags)?;
    w.lp.watch(&timer, Token::WallClock.into(), Interest::READ)?;
    w.state.wall_timer = Some(WallTimer::Kernel(timer));
    Ok(())
}

#[inline(never)]
pub(super) fn on_ready(w: &mut WorkerContext) {
    if let Some(WallTimer::Kernel(timer)) = &w.state.wall_timer {
        let was_set = rustix::io::read(timer, &mut [0; 8]) == Err(Errno::CANCELED);
        update(w, was_set);
    }
}

/// Runs the sources that are due. If the clock `was_set`, those that repeat find their next date anew.
pub(crate) fn update(w: &mut WorkerContext, was_set: bool) {
    let now = w.state.shared.env.wall_clock();
    if was_set {
        let is_ahead = |trigger| matches!(trigger, Some(Trigger::Date(date)) if date > now);
        for id in w.state.sources.ids() {
            if is_ahead(w.state.sources.trigger(id)) {
                reschedule(w, id, now);
            }
        }
    }
    for _ in 0..RUNS_PER_TURN {
        let Some((_, id)) = w.state.sources.earliest().filter(|&(date, _)| date <= now) else {
            break;
        };
        sources::run(w, id, None);
        if !reschedule(w, id, now) {
            sources::cancel(w, id);
        }
    }
    set_timer(w);
}

/// False if the source has no next date.
fn reschedule(w: &mut WorkerContext, id: SourceId, now: SystemTime) -> bool {
    let source = w.state.sources.place(id).and_then(|place| place.as_ref());
    let next = source.and_then(|source| source.next_date(now));
    next.inspect(|&date| w.state.sources.set_trigger(id, Trigger::Date(date)))
        .is_some()
}

fn set_timer(w: &mut WorkerContext) {
    let Some((date, _)) = w.state.sources.earliest() else {
        return;
    };
    let update_after = |w: &mut WorkerContext, wait, was_set| {
        w.lp.after(wait, move |driver, lp| {
            update(&mut driver.context(lp), was_set)
        })
    };
    match &w.state.wall_timer {
        Some(WallTimer::Kernel(timer)) => {
            // A time of zero would stop the timer.
            let since_epoch = date
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default();
            let setting = Itimerspec {
                it_interval: Timespec::default(),
                it_value: (since_epoch.max(Duration::from_nanos(1)).try_into()).unwrap_or_default(),
            };
            let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
            // The timer is set all the same, but no read will report that the clock has changed.
            if let Err(Errno::CANCELED) = timerfd_settime(timer, flags, &setting) {
                update_after(w, Duration::ZERO, true);
            }
        }
        _ => {
            let wait = date.duration_since(w.state.shared.env.wall_clock());
            let timer = WallTimer::Virtual(update_after(w, wait.unwrap_or_default(), false));
            if let Some(WallTimer::Virtual(earlier)) = w.state.wall_timer.replace(timer) {
                w.lp.cancel(earlier);
            }
        }
    }
}
