//! The phases of a connection, from open to closed.

use super::close_reason::CloseReason;
use coreloop_loop::Time;
use std::{io, mem};

/// A connection only ever moves down this list, apart from leaving `Finishing`, and may skip phases.
pub(super) enum Phase {
    Open,
    /// Open until the first quiet moment. A peer that has sent nothing yet is waited for until
    /// `first_input_by`, which is `None` once that time has passed.
    Finishing {
        first_input_by: Option<Time>,
    },
    /// The socket has failed, so output is discarded. Input that had arrived is still delivered,
    /// unless the service keeps the connection paused past `until`.
    Broken {
        error: io::Error,
        until: Time,
    },
    /// The rest of the output is being sent. From here on, input is discarded.
    Closing {
        reason: CloseReason,
    },
    /// All output has been sent. Closing the socket would reset a peer that is still sending, so
    /// that waits for the peer's end, at most `until`.
    Lingering {
        until: Time,
        unreported: Option<CloseReason>,
    },
    /// The socket is closed as soon as the service has been told the reason.
    Closed {
        unreported: Option<CloseReason>,
    },
}

/// A connection's phase. `Open` is not allocated, so an idle connection pays one word.
#[derive(Default)]
pub(super) struct LifeCycle(Option<Box<Phase>>);

impl LifeCycle {
    #[inline(always)]
    pub(super) fn phase(&self) -> &Phase {
        self.0.as_deref().unwrap_or(&Phase::Open)
    }

    /// Whether the connection is in any phase after `Open`.
    #[inline(always)]
    pub(super) fn is_ending(&self) -> bool {
        self.0.is_some()
    }

    /// Whether input is delivered to the service.
    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.0
            .as_deref()
            .is_none_or(|phase| matches!(phase, Phase::Finishing { .. } | Phase::Broken { .. }))
    }

    #[inline(always)]
    pub(super) fn is_broken(&self) -> bool {
        matches!(self.0.as_deref(), Some(Phase::Broken { .. }))
    }

    pub(super) fn is_closing(&self) -> bool {
        matches!(self.phase(), Phase::Closing { .. })
    }

    pub(super) fn is_lingering(&self) -> bool {
        matches!(self.phase(), Phase::Lingering { .. })
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.phase(), Phase::Closed { .. })
    }

    /// When the phase needs another look. Lingering ends by the idle clock.
    pub(super) fn deadline(&self) -> Time {
        match *self.phase() {
            Phase::Finishing { first_input_by } => first_input_by.unwrap_or(Time::NEVER),
            Phase::Broken { until, .. } => until,
            _ => Time::NEVER,
        }
    }

    pub(super) fn finish(&mut self, first_input_by: Option<Time>) {
        self.change(|phase| match phase {
            Phase::Open | Phase::Finishing { .. } => Phase::Finishing { first_input_by },
            later => later,
        });
    }

    pub(super) fn stop_finishing(&mut self) {
        self.0
            .take_if(|phase| matches!(**phase, Phase::Finishing { .. }));
    }

    pub(super) fn break_off(&mut self, error: io::Error) {
        let until = Time::NEVER;
        self.change(|phase| match phase {
            Phase::Open | Phase::Finishing { .. } => Phase::Broken { error, until },
            later => later,
        });
    }

    /// Sets how long a broken connection waits for its service.
    #[inline]
    pub(super) fn wait_until(&mut self, time: Time) {
        if let Some(Phase::Broken { until, .. }) = self.0.as_deref_mut() {
            *until = time;
        }
    }

    /// Begins an orderly close. The first failure is kept as the reason, and replaces a close that
    /// had no failure as its reason.
    pub(super) fn close(&mut self, reason: CloseReason) {
        self.change(|phase| match phase {
            Phase::Open | Phase::Finishing { .. } => Phase::Closing { reason },
            Phase::Closing { reason: first } => Phase::Closing {
                reason: match reason.is_broken() {
                    true => first.or(reason),
                    false => first,
                },
            },
            Phase::Broken { error, .. } => Phase::Closed {
                unreported: Some(CloseReason::Io(error)),
            },
            later => later,
        });
    }

    /// Goes straight to `Closed`, for `reason` unless the connection had already failed.
    pub(super) fn abort(&mut self, reason: CloseReason) {
        self.change(|phase| match phase {
            Phase::Closing { reason: first } => Phase::Closing {
                reason: first.or(reason),
            },
            Phase::Open | Phase::Finishing { .. } => Phase::Closing { reason },
            later => later,
        });
        self.end();
    }

    pub(super) fn linger(&mut self, until: Time) {
        self.change(|phase| match phase {
            Phase::Closing { reason } => Phase::Lingering {
                until,
                unreported: Some(reason),
            },
            other => other,
        });
    }

    /// Goes to `Closed` from any phase that has a reason.
    pub(super) fn end(&mut self) {
        self.change(|phase| {
            let unreported = match phase {
                Phase::Broken { error, .. } => Some(CloseReason::Io(error)),
                Phase::Closing { reason } => Some(reason),
                Phase::Lingering { unreported, .. } => unreported,
                other => return other,
            };
            Phase::Closed { unreported }
        });
    }

    /// The reason, from when the connection has ended until the service is told.
    #[inline]
    pub(super) fn unreported(&self) -> Option<&CloseReason> {
        match self.0.as_deref()? {
            Phase::Lingering { unreported, .. } | Phase::Closed { unreported } => {
                unreported.as_ref()
            }
            _ => None,
        }
    }

    pub(super) fn take_unreported(&mut self) -> Option<CloseReason> {
        match self.0.as_deref_mut()? {
            Phase::Lingering { unreported, .. } | Phase::Closed { unreported } => unreported.take(),
            _ => None,
        }
    }

    fn change(&mut self, change: impl FnOnce(Phase) -> Phase) {
        let phase = self.0.get_or_insert_with(|| Box::new(Phase::Open));
        **phase = change(mem::replace(&mut **phase, Phase::Open));
        self.0.take_if(|phase| matches!(**phase, Phase::Open));
    }
}
