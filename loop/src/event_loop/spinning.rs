//! Polling for a while after work, instead of sleeping at once.

use super::{Handler, Loop};
use crate::spin::Spin;
use crate::time::Time;
use std::time::Duration;
use std::{io, mem, thread};

impl<H: Handler> Loop<H> {
    /// Has the loop poll its descriptors and its mailbox for this long before it sleeps, after
    /// each turn that has served a descriptor, a post or a timer. The default is zero.
    ///
    /// Spinning spends CPU time to save the time that a thread takes to wake, and saves senders
    /// their system call. The loop yields its core between polls, and doesn't spin while another
    /// thread has long work there. A loop on a manual clock never spins.
    ///
    /// ```
    /// # use coreloop_loop::{Handler, Loop};
    /// # use std::time::Duration;
    /// fn run_on_a_core_of_its_own<H: Handler>(handler: &mut H) -> std::io::Result<()> {
    ///     let mut lp = Loop::new()?;
    ///     lp.set_spin(Duration::from_micros(200));
    ///     lp.run(handler)
    /// }
    /// ```
    pub fn set_spin(&mut self, length: Duration) {
        let spins = !(length.is_zero() || self.clock.is_manual());
        self.spin = spins.then(|| Box::new(Spin::new(length)));
    }

    /// One step of a [spin](Self::set_spin), for a [host](Self::turn_hosted) that is about to
    /// sleep. `host_has_worked` restarts the spin, as a turn with work does.
    ///
    /// After true, the host must poll its descriptors instead of sleeping, and then call
    /// [`prepare_to_sleep`](Self::prepare_to_sleep) again. Until that call, no post makes the
    /// loop's descriptor readable.
    #[inline]
    pub fn spin_hosted(&mut self, host_has_worked: bool) -> bool {
        let Some(spin) = &mut self.spin else {
            return false;
        };
        let now = self.clock.now();
        if mem::take(&mut self.has_worked) || host_has_worked {
            spin.restart(now);
        }
        let is_on = spin.is_on(now);
        if is_on {
            self.mailbox.shared.state.woke();
            thread::yield_now();
            spin.note_yield(now, self.clock.now());
        }
        is_on
    }

    /// Polls until there is work or the clock reads `until`. False if the spin ends before that.
    #[inline(never)]
    pub(super) fn spin_until(&mut self, until: Time) -> io::Result<bool> {
        let Some(spin) = &mut self.spin else {
            return Ok(false);
        };
        let mut now = self.clock.now();
        if mem::take(&mut self.has_worked) {
            spin.restart(now);
        }
        while spin.is_on(now) {
            // Descriptors are polled in any case, so that a stream of posts cannot starve them.
            self.poller.wait(None)?;
            if self.poller.has_events() || self.mailbox.needs_turn() || now >= until {
                return Ok(true);
            }
            thread::yield_now();
            let start = mem::replace(&mut now, self.clock.now());
            spin.note_yield(start, now);
        }
        Ok(false)
    }
}
