//! Files: from a request's path to a range of one, never outside the root.

use crate::conditions::Validators;
use crate::request::{Request, number};
use crate::response::{Content, Response};
use crate::status::Status;
use coreloop::Result;
use percent_encoding::percent_decode_str;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

/// How many files stay open for the other requests of the same turn.
const SHARED_FILES: usize = 8;
/// How often an open is tried. The kernel gives up on a link with `..` in it if any file at all
/// is renamed meanwhile.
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
        opened: &mut OpenFiles,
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

    /// May wait for the disk, and so belongs in the blocking pool.
    pub(crate) fn serve(&self, request: &Request) -> Response {
        let answer = (0..TRIES).find_map(|_| match self.find(request, ResolveFlags::empty()) {
            Ok(found) => Some(found.response(request)),
            Err(answer) => answer,
        });
        answer.unwrap_or(Status::UNAVAILABLE.into())
    }

    /// Opens the file. The error is the response to send instead, or `None` if another try may work.
    fn find(&self, request: &Request, how: ResolveFlags) -> Result<OpenFile, Option<Response>> {
        let refuse = |status: Status| Some(status.into());
        let name = file_name(request.path()).map_err(refuse)?;
        // With BENEATH, the kernel refuses whatever leaves the root, links included. With NONBLOCK,
        // opening a FIFO doesn't wait for a writer.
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
        let validators = validators(&metadata);
        Ok(OpenFile {
            file: file.into(),
            len: metadata.len(),
            kind: content_type(&name),
            last_modified: httpdate::fmt_http_date(validators.modified),
            validators,
        })
    }
}

/// Files that several requests may share, by the path that was asked for.
#[derive(Default)]
pub(crate) struct OpenFiles(Vec<(String, OpenFile)>);

struct OpenFile {
    file: Arc<File>,
    len: u64,
    kind: &'static str,
    validators: Validators,
    last_modified: String,
}

impl OpenFile {
    fn response(&self, request: &Request) -> Response {
        let Self {
            len, validators, ..
        } = self;
        let (conditions, method) = (request.conditions.as_deref(), &*request.method);
        if let Some(status) = conditions.and_then(|all| all.failure(method, Some(validators))) {
            return Response::from(status).with("ETag", &validators.tag);
        }
        let content = |range| Content::File {
            file: self.file.clone(),
            range,
            kind: self.kind,
        };
        let asked = conditions.and_then(|all| all.range(method, validators));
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
        response
            .with("Accept-Ranges", "bytes")
            .with("ETag", &validators.tag)
            .with("Last-Modified", &self.last_modified)
    }
}

fn validators(metadata: &Metadata) -> Validators {
    let (seconds, nanos, len) = (metadata.mtime(), metadata.mtime_nsec(), metadata.len());
    // `Last-Modified` must not lie in the future, and `httpdate` knows no time before 1970.
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    Validators {
        tag: format!("\"{seconds:x}-{nanos:x}-{len:x}\""),
        modified: UNIX_EPOCH + Duration::from_secs(u64::try_from(seconds).unwrap_or(0).min(now)),
    }
}

/// The name of the file for `path`, relative to the root.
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

/// The part of a file of `len` bytes that a `Range` header asks for, which is empty if it lies
/// outside the file. `None` if the header is anything but one range, and so is ignored.
fn one_range(header: &str, len: u64) -> Option<Range<u64>> {
    let (unit, range) = header.split_once('=')?;
    let (first, last) = range
        .trim()
        .split_once('-')
        .filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    match (number(first.as_bytes()), number(last.as_bytes())) {
        // The end of an empty file exists, but no `Content-Range` can describe it.
        (None, Some(1..)) if len == 0 => None,
        (None, Some(suffix)) if first.is_empty() => Some(len.saturating_sub(suffix)..len),
        (Some(first), None) if last.is_empty() => Some(first..len),
        (Some(first), Some(last)) if first <= last => Some(first..len.min(last.saturating_add(1))),
        _ => None,
    }
}
