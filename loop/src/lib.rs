//! One thread's event loop on Linux: fd readiness, timers, idle work and a mailbox.
//!
//! A [`Loop`] lends your [`Handler`] to every callback, so state needs no `Rc<RefCell>`.
//! The loop stays on its thread; other threads reach it through a [`Handle`].
//! [`Loop::turn`] says when each callback runs.
//!
//! ```
//! use coreloop_loop::{Handler, Loop};
//! use std::{thread, time::Duration};
//!
//! struct Sum(u32);
//!
//! impl Handler for Sum {
//!     type Event = u32;
//!
//!     fn on_event(&mut self, lp: &mut Loop<Self>, n: u32) {
//!         self.0 += n;
//!         lp.after(Duration::from_micros(500), |_, lp| lp.stop());
//!     }
//! }
//!
//! let mut lp = Loop::new()?;
//! let handle = lp.handle();
//! thread::spawn(move || handle.send(42));
//!
//! let mut sum = Sum(0);
//! lp.run(&mut sum)?;
//! assert_eq!(sum.0, 42);
//! # std::io::Result::Ok(())
//! ```

mod event_loop;
mod idle;
mod mailbox_state;
mod poller;
mod readiness;
mod refused;
mod spin;
mod sys;
mod time;
mod timer;

// `MailboxState` takes its primitives from here, so that a test can swap in loom's.
use std::sync;

pub use event_loop::{Batch, Handle, Handler, Loop, Mailbox, NextTurn, TurnCause};
pub use idle::{Idle, IdleId};
pub use readiness::{Interest, Ready};
pub use refused::{Refusal, Refused};
pub use time::{Clock, Time, When};
pub use timer::{Interval, TimerId};
