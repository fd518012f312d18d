//! Requests. Each is one frame with its body, so the toolkit's limits and timeouts cover it all.

use crate::body::{Body, Progress};
use crate::conditions::Conditions;
use crate::host;
use crate::status::Status;
use coreloop::Input;
use std::borrow::Cow;
use std::mem::{self, MaybeUninit};

const MAX_HEAD: usize = 32 << 10;
const MAX_HEADERS: usize = 100;

pub(crate) struct Request<'a> {
    pub(crate) method: Cow<'a, str>,
    pub(crate) target: Cow<'a, str>,
    pub(crate) is_http_1_0: bool,
    pub(crate) keep_alive: bool,
    /// Boxed, since most requests have none.
    pub(crate) conditions: Option<Box<Conditions>>,
}

impl Request<'_> {
    /// Stands for a request that was refused before it was understood.
    pub(crate) const UNREADABLE: Self = Self {
        method: Cow::Borrowed("-"),
        target: Cow::Borrowed("-"),
        is_http_1_0: false,
        keep_alive: false,
        conditions: None,
    };

    /// The target without its query, and without the host that it may begin with.
    pub(crate) fn path(&self) -> &str {
        let target = self.target.split('?').next().unwrap_or_default();
        if target.starts_with('/') {
            return target;
        }
        target.split_once("://").map_or(target, |(_, rest)| {
            rest.find('/').map_or("/", |at| &rest[at..])
        })
    }

    /// The query with its question mark, or an empty string.
    pub(crate) fn query(&self) -> &str {
        self.target.find('?').map_or("", |at| &self.target[at..])
    }

    /// Whether a target that is not a path is a URL, the `*` of OPTIONS, or the host of CONNECT.
    fn has_other_valid_target(&self) -> bool {
        match (&*self.method, self.target.split_once("://")) {
            (_, Some((scheme, rest))) => {
                let authority = rest.split(['/', '?']).next().unwrap_or_default().as_bytes();
                let is = |known: &str| scheme.eq_ignore_ascii_case(known);
                let has_host = !matches!(authority, [] | [b':', ..]);
                (is("http") || is("https")) && has_host && host::is_valid(authority)
            }
            ("OPTIONS", None) => self.target == "*",
            (method, None) => method == "CONNECT",
        }
    }

    /// The memory that the request takes once it is owned.
    pub(crate) fn size(&self) -> usize {
        let conditions = self.conditions.as_deref().map_or(0, Conditions::size);
        size_of::<Self>() + self.method.len() + self.target.len() + conditions
    }

    pub(crate) fn into_owned(self) -> Request<'static> {
        Request {
            method: self.method.into_owned().into(),
            target: self.target.into_owned().into(),
            ..self
        }
    }
}

/// What is known of a request that has partly arrived, so that its pieces are not parsed again.
#[derive(Default)]
pub(crate) struct Parser {
    /// How many bytes have been searched without finding the end of the head.
    seen: usize,
    body: Option<Body>,
    expects_continue: bool,
}

impl Parser {
    /// Takes a request, if a whole one is there. After an error the connection must close.
    #[inline]
    pub(crate) fn parse<'a>(
        &mut self,
        input: &mut Input<'a>,
    ) -> Result<Option<Request<'a>>, Status> {
        let (bytes, max) = (input.peek(), input.max_frame());
        // Some clients end a body with an empty line. Left in the input, that would start
        // `timeouts.frame` and hold up a shutdown.
        if let [b'\n', ..] | [b'\r', b'\n', ..] = bytes {
            input.take(1 + usize::from(bytes[0] == b'\r'));
            self.seen = 0;
            return Ok(None);
        }
        let is_ready = match &mut self.body {
            Some(body) => body.advance(bytes, max)?.is_some(),
            None => {
                self.seen == 0
                    || bytes[self.seen..].contains(&b'\n')
                    || bytes.len() >= MAX_HEAD.min(max)
            }
        };
        let head = if is_ready {
            Head::parse(bytes, max)?
        } else {
            None
        };
        let Some(mut head) = head else {
            self.seen = bytes.len();
            return Ok(None);
        };
        let Some(end) = self
            .body
            .as_mut()
            .unwrap_or(&mut head.body)
            .advance(bytes, max)?
        else {
            (self.body, self.expects_continue) = (Some(head.body), head.expects_continue);
            return Ok(None);
        };
        *self = Self::default();
        input.take(end);
        Ok(Some(head.request))
    }

    /// Whether the client waits for `100 Continue` before it sends its body. True only once.
    pub(crate) fn take_expectation(&mut self) -> bool {
        mem::take(&mut self.expects_continue)
    }
}

struct Head<'a> {
    request: Request<'a>,
    body: Body,
    expects_continue: bool,
}

impl<'a> Head<'a> {
    #[inline]
    fn parse(bytes: &'a [u8], max_frame: usize) -> Result<Option<Self>, Status> {
        let (mut parsed, mut room) = (
            httparse::Request::new(&mut []),
            [MaybeUninit::uninit(); MAX_HEADERS],
        );
        let max = MAX_HEAD.min(max_frame);
        match parsed.parse_with_uninit_headers(&bytes[..bytes.len().min(max)], &mut room) {
            Ok(httparse::Status::Complete(len)) => Self::interpret(&parsed, len)
                .map(Some)
                .ok_or(Status::BAD_REQUEST),
            Ok(httparse::Status::Partial) if bytes.len() < max => Ok(None),
            Ok(httparse::Status::Partial) if parsed.path.is_none() => Err(Status::TARGET_TOO_LONG),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
                Err(Status::HEAD_TOO_LARGE)
            }
            Err(_) => Err(Status::BAD_REQUEST),
        }
    }

    /// `None` if the request is malformed, or if another server could disagree on its length or host.
    #[inline]
    fn interpret(parsed: &httparse::Request<'_, 'a>, len: usize) -> Option<Self> {
        let is_http_1_0 = parsed.version? == 0;
        let mut request = Request {
            method: parsed.method?.into(),
            target: parsed.path?.into(),
            is_http_1_0,
            ..Request::UNREADABLE
        };
        if !request.target.starts_with('/') && !request.has_other_valid_target() {
            return None;
        }
        let (mut hosts, mut progress, mut expects_continue) = (0, None, false);
        let (mut closes, mut keeps) = (false, !is_http_1_0);
        for &httparse::Header { name, value } in parsed.headers.iter() {
            let is = |known: &str| name.eq_ignore_ascii_case(known);
            let lists = |word: &str| {
                value
                    .split(|&byte| byte == b',')
                    .any(|item| item.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
            };
            if is("host") {
                host::is_valid(value).then_some(())?;
                hosts += 1;
            } else if is("content-length") || is("transfer-encoding") {
                let stated = match is("content-length") {
                    true => Progress::End(len.saturating_add(number(value)?.try_into().ok()?)),
                    false => (value.eq_ignore_ascii_case(b"chunked") && !is_http_1_0)
                        .then_some(Progress::Chunk(len))?,
                };
                progress.replace(stated).is_none().then_some(())?;
            } else if is("connection") {
                (closes, keeps) = (closes || lists("close"), keeps || lists("keep-alive"));
            } else if is("expect") {
                expects_continue = lists("100-continue") && !is_http_1_0;
            } else if Conditions::may_include(name) {
                request.conditions.get_or_insert_default().add(name, value);
            }
        }
        request.keep_alive = keeps && !closes;
        let body = Body::new(progress.unwrap_or(Progress::End(len)));
        (hosts == 1 || hosts == 0 && is_http_1_0).then_some(Self {
            request,
            body,
            expects_continue,
        })
    }
}

/// Parses decimal digits, without a sign or spaces. A number that is too large gives `u64::MAX`.
pub(crate) fn number(digits: &[u8]) -> Option<u64> {
    let append = |number: u64, &digit: &u8| {
        Some(
            number
                .saturating_mul(10)
                .saturating_add(char::from(digit).to_digit(10)?.into()),
        )
    };
    digits
        .iter()
        .try_fold(0, append)
        .filter(|_| !digits.is_empty())
}
