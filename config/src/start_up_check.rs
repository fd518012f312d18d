//! The part of `--check` that belongs to the server crate.
//!
//! `--check` exits inside this crate, before the program has called the server crate, and only that
//! crate can load a certificate or pin a thread. So it registers its check at link time.

#[cfg(feature = "clap")]
use crate::settings::Config;

/// Finds what start-up would refuse in valid settings. The function must have no lasting effect.
#[cfg(feature = "clap")]
#[derive(Debug)]
pub struct StartUpCheck(pub fn(&Config) -> Result<(), String>);

#[cfg(feature = "clap")]
inventory::collect!(StartUpCheck);

/// Runs the registered checks. A program that does not link the server crate has none.
#[cfg(feature = "clap")]
pub(crate) fn run(config: &Config) -> Result<(), String> {
    (inventory::iter::<StartUpCheck>.into_iter()).try_for_each(|check| check.0(config))
}

/// Makes `--check` call this `fn(&Config) -> Result<(), String>`. Only for the `coreloop` crate.
#[cfg(feature = "clap")]
#[doc(hidden)]
#[macro_export]
macro_rules! register_start_up_check {
    ($check:expr) => {
        $crate::__private::submit!($crate::__private::StartUpCheck($check));
    };
}

/// Without the `clap` feature there is no `--check`, so the function is only type-checked.
#[cfg(not(feature = "clap"))]
#[doc(hidden)]
#[macro_export]
macro_rules! register_start_up_check {
    ($check:expr) => {
        const _: fn(&$crate::Config) -> Result<(), String> = $check;
    };
}
