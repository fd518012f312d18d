//! Tests of `coreloop::testing`, and of the toolkit on it. Each module is a topic.

mod actions;
mod async_conns;
mod calendar;
mod calls;
mod failures;
mod harness;
mod http;
mod latency;
mod many_moves;
mod memory;
mod moves;
mod outbound;
mod scale;
mod seeds;
mod services;
mod sharding;
mod shutdown;
mod streams;
mod tasks;
mod timeouts;
mod timers;
mod topics;
mod upgrades;
mod websocket;
