//! End-to-end tests, in one program so that it links once. Each module is a topic.

mod accepting;
mod backpressure;
mod chat;
mod closing;
mod cores;
mod extremes;
mod frames;
mod harness;
mod log_delivery;
mod log_format;
mod panics;
mod posts;
mod programs;
mod shutdown;
mod timeouts;
mod timers;
