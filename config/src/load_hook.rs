//! Telling the `coreloop` crate that settings were loaded, so that its log can begin.

use std::sync::OnceLock;

use crate::settings::Config;

static HOOK: OnceLock<fn(&Config)> = OnceLock::new();

/// Has `hook` called after each load from a file, variables or flags, on the thread that loaded.
/// Reloads don't count. Only the first hook is kept.
#[doc(hidden)]
pub fn set_load_hook(hook: fn(&Config)) {
    let _ = HOOK.set(hook);
}

pub(crate) fn call(config: &Config) {
    if let Some(hook) = HOOK.get() {
        hook(config);
    }
}
