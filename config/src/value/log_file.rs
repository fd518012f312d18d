//! Where the log goes.

use std::path::{self, PathBuf};

use super::kind::Kind;
use crate::error::{Error, Place};
use crate::tree::{Node, Value};

const STDERR: &str = "stderr";

/// A path, or `"stderr"`, with which a variable can undo the file's choice.
pub(crate) struct LogFile;

impl Kind<Option<PathBuf>> for LogFile {
    fn parse(&self, node: &Node) -> Result<Option<PathBuf>, Error> {
        let text = node
            .text()
            .filter(|text| !text.is_empty() && !text.contains('\0'))
            .ok_or_else(|| node.expected(format_args!("a path or {STDERR:?}")))?;
        if text.eq_ignore_ascii_case(STDERR) {
            return Ok(None);
        }
        if text.eq_ignore_ascii_case("stdout") || text == "-" {
            return Err(node.expected(format_args!(r#"a path, "/dev/stdout" or {STDERR:?}"#)));
        }
        let Place::Line(Some(settings), _) = &node.place else {
            return Ok(Some(text.into()));
        };
        // Absolute, so that it still holds when printed, or reopened after a change of directory.
        let path = path::absolute(settings.with_file_name(text));
        path.map(Some).map_err(|why| node.error(why))
    }

    fn print(&self, file: &Option<PathBuf>) -> Value {
        file.as_ref()
            .map_or(STDERR.into(), |path| path.display().to_string().into())
    }
}
