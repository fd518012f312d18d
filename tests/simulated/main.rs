//! Tests of `coreloop::testing`, and of the toolkit on it. Each module is a topic.

mod actions;
mod calendar;
mod calls;
mod failures;
mod harness;
mod many_moves;
mod memory;
mod moves;
mod outbound;
mod seeds;
mod services;
mod shutdown;
mod streams;
mod timeouts;
mod timers;
mod topics;
mod websocket;
