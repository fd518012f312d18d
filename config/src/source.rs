//! Where settings came from, so that they can be loaded again.

use std::fmt::{self, Debug, Formatter};
use std::panic::RefUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Error;
use crate::tree::Node;

/// Reads `[app]` as the program does, and adds to the warnings. Only the verdict is kept.
// `RefUnwindSafe` lets a `Config` cross `catch_unwind`.
pub(crate) type CheckApp =
    Arc<dyn Fn(&mut Node, &mut Vec<String>) -> Result<(), Error> + Send + Sync + RefUnwindSafe>;

/// What a `Config` remembers of its loading. Not a setting, so all sources compare equal.
#[derive(Clone, Default)]
pub(crate) struct Source(Option<Arc<Loaded>>);

impl Source {
    pub(crate) fn new(loaded: Loaded) -> Self {
        Self(Some(Arc::new(loaded)))
    }

    /// `None` for settings that were made in code.
    pub(crate) fn loaded(&self) -> Option<&Loaded> {
        self.0.as_deref()
    }
}

pub(crate) struct Loaded {
    /// `None` for settings that were parsed from text, which cannot be read again.
    pub(crate) inputs: Option<Inputs>,
    /// Each key's value as it was loaded, printed. A key whose value differs now was changed by the
    /// program. `None` marks a key that the program had changed before an earlier reload.
    pub(crate) values: Vec<Option<String>>,
    pub(crate) app: Node,
}

/// The arguments of a load, which a reload uses again.
#[derive(Clone)]
pub(crate) struct Inputs {
    pub(crate) file: Option<PathBuf>,
    /// Keys and their text, in the order to apply them.
    pub(crate) flags: Vec<(&'static str, String)>,
    pub(crate) check_app: CheckApp,
}

impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Source {}

/// Shows only the file's path, because `[app]` may hold secrets.
impl Debug for Source {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let inputs = self.loaded().and_then(|loaded| loaded.inputs.as_ref());
        inputs.and_then(|inputs| inputs.file.as_ref()).fmt(f)
    }
}
