//! Safe types over the kernel's objects and over raw memory. All `unsafe` lives here.
#![allow(unsafe_code)]

mod clock;
mod epoll;
mod eventfd;
mod memory;
mod prefetch;
mod task;
mod tasks;
mod timerfd;

pub(crate) use clock::monotonic_nanos;
pub(crate) use epoll::{Epoll, Event, EventData};
pub(crate) use eventfd::EventFd;
pub(crate) use memory::release_spare_capacity;
pub(crate) use prefetch::prefetch;
pub(crate) use task::Task;
pub(crate) use tasks::Tasks;
pub(crate) use timerfd::TimerFd;
