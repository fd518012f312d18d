//! The handler of a worker's loop: where events and commands enter, and how a turn ends.

use super::state::{WorkerContext, WorkerDriver, WorkerHandle, WorkerLoop};
use super::token::Token;
use super::{
    admission, callback, drain, fan_out, forwarding, memory, moving, opening, priority, reading,
    reload, review, sources, tasks, trimming, udp, wall_clock,
};
use crate::conn::{Answer, ConnId, Pause, ReplyPath, deferring, timeouts};
use crate::listen::{Accepted, Acceptor, Accepts};
use crate::observe::log;
use crate::observe::metrics::Activity;
use crate::shared::messages::{Command, DrainReason};
use coreloop_loop::{Handler, Ready};
use std::mem;
use std::time::Duration;

/// A shorter turn is not worth a second pass over its connections.
const SLOW_TURN: Duration = Duration::from_millis(1);

impl Handler for WorkerDriver {
    type Event = Command;

    #[inline]
    fn on_ready(&mut self, lp: &mut WorkerLoop, token: u64, ready: Ready) {
        let w = &mut self.context(lp);
        match token.into() {
            Token::Conn(id) => reading::on_ready(w, id, ready.into()),
            Token::Listener(index) => accept(w, index as usize),
            Token::Udp(key) => udp::on_ready(w, key),
            Token::Source(key) => sources::on_ready(w, key, ready),
            Token::WallClock => wall_clock::on_ready(w),
        }
    }

    fn on_event(&mut self, lp: &mut WorkerLoop, command: Command) {
        let w = &mut self.context(lp);
        match command {
            Command::Adopt(client) => opening::adopt(w, client),
            Command::Serve(sockets) => {
                let (listeners, udp) = *sockets;
                w.state.datagrams.start_reading(w.lp, udp);
                priority::follow_listeners(w);
                w.state.acceptor.start(w.lp, listeners);
            }
            Command::ResumeAccepting => w.state.acceptor.resume(w.lp),
            Command::ReviewMemory => memory::review(w, &[]),
            Command::ReleaseHeap => trimming::release_own_heap(w),
            Command::ResumeReading(id) => resume_reading(w, id),
            Command::DeliverMessages => fan_out::deliver(w),
            Command::Tasks(notice) => tasks::on_notice(w, notice),
            Command::Turn => {}
            Command::Trace(trace) => w.state.outboxes.causes.enter(trace),
            Command::Receipt(receipt) => w.state.outboxes.receive(receipt),
            Command::ProposeSettings(proposal) => reload::propose(w, *proposal),
            Command::ApplySettings(new) => reload::apply(w, *new),
            Command::Drain(why) => begin_drain(w, why),
            Command::DrainOutbound => drain::include_outbound(w),
            Command::StopPosting => drain::stop_posting(w),
        }
    }

    fn on_turn_end(&mut self, lp: &mut WorkerLoop) {
        let w = &mut self.context(lp);
        // Tasks come after all that may have woken them, and before their output is sent.
        if tasks::are_ready(w.state) {
            tasks::run(w);
        }

        // Replies leave next, as peers are waiting for them. These are the last steps that run
        // callbacks, so the steps after them see all that the turn has done.
        // Forwarded requests come first, as this worker may have the replies to some at once.
        forwarding::send_rounds(w, reading::read_and_flush);
        fan_out::deliver_own(w);
        process_connections(w);
        forwarding::send_rounds(w, reading::read_and_flush);
        w.state.datagrams.flush(w.lp);
        // What those callbacks have published goes ahead of what they have posted.
        fan_out::deliver_own(w);

        // What has been sent may have made room for connections that wait for memory.
        if memory::may_have_changed(w) {
            manage_memory(w);
        }

        // Rebalancing compares the busy time that the statistics publish.
        publish_stats(w);
        moving::rebalance(w);

        // Receipts leave with the posts. A worker that a post has made busy again is thus counted
        // before its sender hears that the post arrived, and so no shutdown ends too early.
        let is_draining = w.table.cx().is_draining;
        if is_draining {
            drain::publish(w);
        }
        w.state.outboxes.flush(is_draining);

        // Any step above may have logged, or left a connection or a task with more to do.
        log::flush_when_idle(w.lp);
        if w.table.has_dirty() {
            w.lp.stay_awake();
        }
        if w.state.executor.is_some() {
            tasks::end_turn(w);
        }
    }
}

/// Sends the output of each connection that the turn has changed, and closes those that are done.
#[inline(always)]
fn process_connections(w: &mut WorkerContext) {
    let mut dirty = mem::take(&mut w.state.turn.dirty);
    w.table.swap_dirty(&mut dirty);
    if w.lp.has_priorities() {
        priority::select(w, &mut dirty);
    }
    for &index in &dirty {
        callback::begin(w.state, Activity::Output, Some(w.table[index].id()));
        review::process(w, index);
    }
    // Traffic is stamped with the time at which its turn began. After a slow turn, that would
    // count the wait for a reply as the client's idleness.
    let (start, end) = (w.lp.now(), w.lp.clock().now());
    w.state.turn.last_length = end - start;
    if end - start >= SLOW_TURN {
        for &index in &dirty {
            if let Some(conn) = w.table.get_mut(index) {
                timeouts::restamp(conn, start, end);
            }
        }
    }
    dirty.clear();
    w.state.turn.dirty = dirty;
}

#[inline(never)]
fn manage_memory(w: &mut WorkerContext) {
    w.table.cx_mut().memory.forget_recent();
    if memory::is_review_due(w) {
        memory::review(w, &[]);
    }
    admission::resume_waiting(w);
    trimming::trim_later(w);
    w.state.turn.has_reviewed = false;
    w.state.turn.tasks = w.state.tasks();
    w.state.turn.used = w.table.cx().memory.used();
    w.state
        .stats
        .buffered
        .set(w.table.cx().memory.total().bytes as u64);
}

#[inline]
fn publish_stats(w: &WorkerContext) {
    let (stats, cx) = (&w.state.stats, w.table.cx());
    stats.received.set(cx.received);
    stats.sent.set(cx.sent);
    stats.timers.set(w.lp.timers() as u64);
    stats.dropped_lines.set(log::dropped_on_this_thread());
    stats.end_turn(w.state.turn.last_length);
}

#[inline(never)]
fn accept(w: &mut WorkerContext, listener: usize) {
    for _ in 0..Acceptor::batch_size(w.state.turn.last_length) {
        let Some(client) = w.state.acceptor.accept(w.lp, listener) else {
            break;
        };
        adopt_own(w, client);
    }
}

/// For a client that this worker has accepted itself.
fn adopt_own(w: &mut WorkerContext, client: Accepted) {
    w.state.shared.limiter.assign(w.state.index);
    opening::adopt(w, client);
}

fn resume_reading(w: &mut WorkerContext, id: ConnId) {
    if let Ok(index) = w.table.locate(id) {
        w.table.mark_dirty(index).0.resume(Pause::IN_FLIGHT);
    }
}

/// Clients and datagrams that have already arrived are taken in first, so that they are served.
fn begin_drain(w: &mut WorkerContext, why: DrainReason) {
    for client in w.state.acceptor.stop(w.lp) {
        adopt_own(w, client);
    }
    udp::stop_reading(w);
    drain::begin(w, why);
}

impl Accepts for WorkerDriver {
    fn listener_token(index: usize) -> u64 {
        Token::Listener(index as u32).into()
    }

    fn acceptor(&mut self) -> &mut Acceptor {
        &mut self.state.acceptor
    }
}

impl ReplyPath for WorkerHandle {
    /// A worker that refuses the post has stopped, and has ended its connections.
    fn deliver(&self, id: ConnId, answer: Answer) {
        let _ = self.post(move |driver, lp| {
            let w = &mut driver.context(lp);
            if let Ok(index) = w.table.locate(id) {
                let (conn, cx) = w.table.mark_dirty(index);
                deferring::fill(conn, answer, cx, w.lp.now());
                callback::end(w);
            }
        });
    }
}
