//! Where the log goes.

use std::path::PathBuf;

use super::kind::Kind;
use super::path::{FilePath, path_text, resolve_path};
use crate::error::Error;
use crate::tree::{Node, Value};

const STDERR: &str = "stderr";

/// A path, or `"stderr"`, which lets a variable override a path in the settings file.
pub(crate) struct LogFile;

impl Kind<Option<PathBuf>> for LogFile {
    fn parse(&self, node: &Node) -> Result<Option<PathBuf>, Error> {
        let text =
            path_text(node).ok_or_else(|| node.expected(format_args!("a path or {STDERR:?}")))?;
        if text.eq_ignore_ascii_case(STDERR) {
            return Ok(None);
        }
        if text.eq_ignore_ascii_case("stdout") || text == "-" {
            return Err(node.expected(format_args!(r#"a path, "/dev/stdout" or {STDERR:?}"#)));
        }
        resolve_path(text.as_ref(), node).map(Some)
    }

    fn print(&self, file: &Option<PathBuf>) -> Value {
        file.as_ref()
            .map_or(STDERR.into(), |path| FilePath.print(path))
    }
}
