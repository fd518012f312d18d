//! Tests of `coreloop::testing`, and of the toolkit on it. Each module is a topic.

mod actions;
mod harness;
mod moves;
mod outbound;
mod seeds;
mod shutdown;
mod streams;
mod timeouts;
mod timers;
mod wandering;
