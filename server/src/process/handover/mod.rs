//! Upgrades that keep connections and state.
//!
//! [`giving`] and [`taking`] lead the workers of the old and the new process through their steps.
//! A test server uses those too. [`old_process`] and [`new_process`] add the talk between two real ones.

pub(crate) mod giving;
pub(crate) mod new_process;
pub(crate) mod old_process;
pub(crate) mod taking;
pub(crate) mod tls_relay;
