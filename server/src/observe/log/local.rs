//! A thread's side of the log: its buffers, and the idle entry that hands them over.

use super::sink::{Buffer, Sink};
use super::stamp::Stamp;
use coreloop_loop::{Handler, Idle, Loop, Time};
use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

/// The least time between two idle flushes, so that light traffic doesn't cost a write per line.
/// A thread without a loop has its lines fetched after this long.
const GAP: Duration = Duration::from_millis(10);
/// A scratch line that has grown past this is freed.
const KEPT_LINE: usize = 64 << 10;

/// Whether a loop's thread has lines, and an idle entry for them.
#[derive(Clone, Copy, PartialEq)]
enum Flush {
    NoLoop,
    /// Nothing to flush. The next flush may come at this time.
    Clean(Time),
    /// There are lines, and no idle entry yet. The flush may come at this time.
    Wanted(Time),
    /// The idle entry is set.
    Armed,
}

struct Local {
    stamp: Stamp,
    /// Users' `Debug` code runs while this is written, so it is apart from the shared buffer.
    line: Vec<u8>,
    buffers: Vec<(Arc<Sink>, Arc<Buffer>)>,
}

thread_local! {
    static FLUSH: Cell<Flush> = const { Cell::new(Flush::NoLoop) };
    static LOCAL: RefCell<Local> = RefCell::new(Local::new());
}

impl Local {
    fn new() -> Self {
        Self {
            stamp: Stamp::new(),
            line: Vec::new(),
            buffers: Vec::new(),
        }
    }

    #[inline]
    fn log(
        &mut self,
        sink: &Arc<Sink>,
        urgent: bool,
        format: &mut impl FnMut(&mut Stamp, &mut Vec<u8>),
    ) {
        self.line.clear();
        format(&mut self.stamp, &mut self.line);
        let known = self
            .buffers
            .iter()
            .position(|(known, _)| Arc::ptr_eq(known, sink));
        let index = known.unwrap_or_else(|| self.add_buffer(sink));
        let flush = FLUSH.get();
        if let Flush::Clean(not_before) = flush {
            FLUSH.set(Flush::Wanted(not_before));
        }
        let fetch_within = if flush == Flush::NoLoop {
            GAP
        } else {
            Duration::MAX
        };
        sink.append(&self.buffers[index].1, &self.line, urgent, fetch_within);
        if self.line.capacity() > KEPT_LINE {
            self.line = Vec::new();
        }
    }

    #[cold]
    fn add_buffer(&mut self, sink: &Arc<Sink>) -> usize {
        self.buffers.retain(|(sink, _)| !sink.is_closed());
        self.buffers.push((sink.clone(), sink.new_buffer()));
        self.buffers.len() - 1
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.buffers
            .iter()
            .for_each(|(sink, buffer)| sink.remove_buffer(buffer));
    }
}

/// Adds the line that `format` makes to this thread's buffer.
#[inline]
pub(super) fn log(
    sink: &Arc<Sink>,
    urgent: bool,
    mut format: impl FnMut(&mut Stamp, &mut Vec<u8>),
) {
    let logged = LOCAL.try_with(|local| {
        local
            .try_borrow_mut()
            .map(|mut local| local.log(sink, urgent, &mut format))
    });
    if !matches!(logged, Ok(Ok(()))) {
        // The thread is ending, or this line comes from inside the formatting of another.
        sink.hand_over_all();
        Local::new().log(sink, urgent, &mut format);
    }
}

/// Promises that this thread calls [`flush_when_idle`] at the end of each turn.
pub(crate) fn mark_loop_thread() {
    FLUSH.set(Flush::Clean(Time::default()));
}

/// Arms an idle entry if lines have been logged since the last one ran.
#[inline]
pub(crate) fn flush_when_idle<H: Handler>(lp: &mut Loop<H>) {
    let Flush::Wanted(not_before) = FLUSH.get() else {
        return;
    };
    FLUSH.set(Flush::Armed);
    lp.idle(Idle::times(1).starting(not_before), |_, lp| {
        FLUSH.set(Flush::Clean(lp.now() + GAP));
        LOCAL.with_borrow(|local| {
            local
                .buffers
                .iter()
                .for_each(|(sink, buffer)| sink.hand_over(buffer))
        });
        ControlFlow::Break(())
    });
}

/// Whether this thread has logged since its last [`flush_when_idle`].
#[cfg(feature = "tokio")]
pub(crate) fn wants_flush() -> bool {
    matches!(FLUSH.get(), Flush::Wanted(_))
}
