//! Files: from a request's path to a range of one, never outside the root.

use crate::request::{Request, number};
use crate::response::{Content, Response, Status};
use coreloop::Result;
use percent_encoding::percent_decode_str;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

const SHARED_FILES: usize = 8;
/// The kernel gives up on a link with `..` in it if any file at all is renamed meanwhile.
const TRIES: usize = 64;

pub(crate) struct Root(OwnedFd);

impl Root {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::empty());
        Ok(Self(folder.map_err(|error| {
            format!("cannot open app.root, {}: {error}", path.display())
        })?))
    }

    /// `None` if finding the file would need the disk.
    pub(crate) fn serve_from_cache(
        &self,
        request: &Request,
        opened: &mut Opened,
    ) -> Option<Response> {
        if let Some((_, found)) = opened.0.iter().find(|(path, _)| path == request.path()) {
            return Some(found.response(request));
        }
        let found = match self.find(request, ResolveFlags::CACHED) {
            Ok(found) => found,
            Err(answer) => return answer,
        };
        let response = found.response(request);
        if opened.0.len() < SHARED_FILES {
            opened.0.push((request.path().into(), found));
        }
        Some(response)
    }

    /// Blocks.
    pub(crate) fn serve(&self, request: &Request) -> Response {
        let answer = (0..TRIES).find_map(|_| match self.find(request, ResolveFlags::empty()) {
            Ok(found) => Some(found.response(request)),
            Err(answer) => answer,
        });
        answer.unwrap_or(Status::UNAVAILABLE.into())
    }

    /// The error is the answer in place of a file, unless the system has failed.
    fn find(&self, request: &Request, how: ResolveFlags) -> Result<Found, Option<Response>> {
        let refuse = |status: Status| Some(status.into());
        let name = file_name(request.path()).map_err(refuse)?;
        // The kernel refuses whatever leaves the root, links included. A FIFO opens at once.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened = openat2(
            &self.0,
            &name,
            flags,
            Mode::empty(),
            how | ResolveFlags::BENEATH,
        );
        let file = File::from(opened.map_err(|error| match error {
            Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::NXIO => {
                refuse(Status::NOT_FOUND)
            }
            Errno::ACCESS | Errno::XDEV | Errno::LOOP => refuse(Status::FORBIDDEN),
            _ => None,
        })?);
        let metadata = file.metadata().map_err(|_| None)?;
        if !metadata.is_file() {
            let folder = request
                .path()
                .rsplit('/')
                .next()
                .filter(|last| metadata.is_dir() && !last.is_empty());
            let redirect = |folder| {
                Response::from(Status::MOVED)
                    .with("Location", &format!("./{folder}/{}", request.query()))
            };
            return Err(folder.map(redirect).or(refuse(Status::NOT_FOUND)));
        }
        let (len, kind) = (metadata.len(), content_type(&name));
        let tag = format!(
            "\"{:x}-{:x}-{len:x}\"",
            metadata.mtime(),
            metadata.mtime_nsec()
        );
        Ok(Found {
            file: file.into(),
            len,
            kind,
            tag,
        })
    }
}

/// Files that several requests may share, by the path that was asked for.
#[derive(Default)]
pub(crate) struct Opened(Vec<(String, Found)>);

struct Found {
    file: Arc<File>,
    len: u64,
    kind: &'static str,
    tag: String,
}

impl Found {
    fn response(&self, request: &Request) -> Response {
        let Self { len, tag, .. } = self;
        let content = |range| Content::File {
            file: self.file.clone(),
            range,
            kind: self.kind,
        };
        let is_unchanged = request
            .if_range
            .as_deref()
            .is_none_or(|known| known == tag.as_bytes());
        let asked = request.range.as_deref().filter(|_| is_unchanged);
        let response = match asked.and_then(|range| one_range(range, *len)) {
            None => Response::new(Status::OK, content(0..*len)),
            Some(range) if range.is_empty() => {
                Response::from(Status::BAD_RANGE).with("Content-Range", &format!("bytes */{len}"))
            }
            Some(range) => {
                let stated = format!("bytes {}-{}/{len}", range.start, range.end - 1);
                Response::new(Status::PARTIAL, content(range)).with("Content-Range", &stated)
            }
        };
        response.with("Accept-Ranges", "bytes").with("ETag", tag)
    }
}

/// Names that begin with a dot are hidden, as `.git` and `.env` should be.
fn file_name(path: &str) -> Result<Vec<u8>, Status> {
    let mut name = b".".to_vec();
    name.extend(percent_decode_str(path));
    let parts = || name[1..].split(|&byte| byte == b'/');
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let is_well_formed = path.starts_with('/') && path.split('%').skip(1).all(is_escape);
    if !is_well_formed || name.contains(&0) || parts().any(|part| part == b"..") {
        return Err(Status::BAD_REQUEST);
    }
    if parts().any(|part| part.starts_with(b".") && part != b"." && part != b".well-known") {
        return Err(Status::NOT_FOUND);
    }
    if name.ends_with(b"/") {
        name.extend(b"index.html");
    }
    Ok(name)
}

fn content_type(name: &[u8]) -> &'static str {
    match mime_guess::from_path(OsStr::from_bytes(name)).first_raw() {
        Some("text/plain") => "text/plain; charset=utf-8",
        known => known.unwrap_or("application/octet-stream"),
    }
}

/// It is empty if the file has none of it. A header with anything else than one range is ignored.
fn one_range(header: &[u8], len: u64) -> Option<Range<u64>> {
    let (unit, range) = str::from_utf8(header).ok()?.split_once('=')?;
    let (first, last) = range
        .trim()
        .split_once('-')
        .filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    match (number(first.as_bytes()), number(last.as_bytes())) {
        (None, Some(suffix)) if first.is_empty() => Some(len.saturating_sub(suffix)..len),
        (Some(first), None) if last.is_empty() => Some(first..len),
        (Some(first), Some(last)) if first <= last => Some(first..len.min(last.saturating_add(1))),
        _ => None,
    }
}
