//! The system calls that std, socket2 and rustix don't offer, and a few tools for types, wakers and locks. All `unsafe` lives here.
#![allow(unsafe_code)]

mod allocator;
mod any_box;
#[cfg(feature = "tokio")]
mod async_fd;
mod check;
mod control_messages;
mod datagrams;
mod hooks;
mod inheritance;
mod key_waker;
mod mutex;
mod program;
mod scheduling;
mod scoped;
mod signals;
mod socket_options;
mod streams;

pub(crate) use allocator::{move_in_steps, release_free_pages, release_top_of_heap};
pub(crate) use any_box::AnyBox;
#[cfg(feature = "tokio")]
pub(crate) use async_fd::watch_in_tokio;
pub(crate) use datagrams::{BATCH, Ends, Inbox, Outgoing, is_group_address, send_datagrams};
pub(crate) use hooks::{count_signal, has_default_action, on_abort_in_panic, run_before_main};
pub(crate) use inheritance::{
    PARENT_VARIABLE, UPGRADE_VARIABLE, inherit, pass_on, take_upgrade_variables,
};
pub(crate) use key_waker::{KeyWakers, WakeByKey};
pub(crate) use mutex::Mutex;
pub(crate) use program::{at_exit, ended_child, exec_path};
pub(crate) use scheduling::SchedBatchGuard;
pub(crate) use scoped::{Lendable, Scoped};
pub(crate) use signals::{block_signals, without_sigpipe};
pub(crate) use socket_options::{IntOption, accept_queue, peer_credentials};
pub(crate) use streams::{receive_appending, receive_past_descriptors, send_queue_len};
