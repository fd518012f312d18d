//! Paths of files.

use std::path::{self, Path, PathBuf};

use super::kind::Kind;
use crate::error::{Error, Place};
use crate::tree::{Node, Value};

/// A path. In a settings file, a relative one starts at that file's folder.
pub(crate) struct FilePath;

impl Kind<PathBuf> for FilePath {
    fn parse(&self, node: &Node) -> Result<PathBuf, Error> {
        let text = path_text(node).ok_or_else(|| node.expected("a path"))?;
        resolve_path(text.as_ref(), node)
    }

    fn print(&self, path: &PathBuf) -> Value {
        path.display().to_string().into()
    }
}

pub(super) fn path_text(node: &Node) -> Option<&str> {
    (node.text()).filter(|text| !text.is_empty() && !text.contains('\0'))
}

/// Resolves `path` against the settings file's folder, if `node` was written in a file.
pub(crate) fn resolve_path(path: &Path, node: &Node) -> Result<PathBuf, Error> {
    let Place::Line(Some(settings), _) = &node.place else {
        return Ok(path.into());
    };
    // The path is made absolute, so that it stays right when printed, or after a change of directory.
    path::absolute(settings.with_file_name(path)).map_err(|why| node.error(why))
}
