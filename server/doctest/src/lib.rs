//! The set-up that the examples in coreloop's API docs hide.
//!
//! An example begins with `# use doctest::*;`, which also imports the names that most examples need.
//! Each example runs in a process of its own.
#![cfg(feature = "fixtures")]

mod app;
mod real;
mod websocket;

pub use app::*;
pub use real::*;
pub use websocket::*;

pub use coreloop::task::{AsyncConn, AsyncService};
pub use coreloop::testing::{Status, TestServer};
pub use coreloop::*;
pub use std::time::Duration;
