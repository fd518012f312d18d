//! The headers that make a response depend on the state of its resource: preconditions and
//! `Range` (RFC 9110, sections 13 and 14).

use crate::status::Status;
use std::time::SystemTime;

/// What tells one version of a file from another.
pub(crate) struct Validators {
    /// A strong entity tag, with its quotes.
    pub(crate) tag: String,
    /// In whole seconds.
    pub(crate) modified: SystemTime,
}

/// The values of these headers. Those of a repeated header are joined with commas.
#[derive(Default)]
pub(crate) struct Conditions {
    if_match: Option<String>,
    if_unmodified_since: Option<String>,
    if_none_match: Option<String>,
    if_modified_since: Option<String>,
    if_range: Option<String>,
    range: Option<String>,
}

impl Conditions {
    /// Whether a header of this name may be one that [`add`](Self::add) keeps.
    #[inline]
    pub(crate) fn may_include(name: &str) -> bool {
        matches!(name.as_bytes(), [b'i' | b'I', b'f' | b'F', b'-', ..])
            || name.eq_ignore_ascii_case("range")
    }

    pub(crate) fn add(&mut self, name: &str, value: &[u8]) {
        let field = match name.to_ascii_lowercase().as_str() {
            "if-match" => &mut self.if_match,
            "if-unmodified-since" => &mut self.if_unmodified_since,
            "if-none-match" => &mut self.if_none_match,
            "if-modified-since" => &mut self.if_modified_since,
            "if-range" => &mut self.if_range,
            "range" => &mut self.range,
            _ => return,
        };
        let value = String::from_utf8_lossy(value);
        match field {
            Some(earlier) => earlier.extend([",", &value]),
            None => *field = Some(value.into()),
        }
    }

    /// The memory that the values take.
    pub(crate) fn size(&self) -> usize {
        let all = [
            &self.if_match,
            &self.if_unmodified_since,
            &self.if_none_match,
            &self.if_modified_since,
            &self.if_range,
            &self.range,
        ];
        size_of::<Self>()
            + all
                .into_iter()
                .flatten()
                .map(String::capacity)
                .sum::<usize>()
    }

    /// The status to answer with if a precondition fails, in the order of section 13.2.2.
    /// The resource exists, and `current` is `None` if it has no validators.
    pub(crate) fn failure(&self, method: &str, current: Option<&Validators>) -> Option<Status> {
        let tag = current.map(|current| current.tag.as_str());
        // `None` if there is no valid date to compare, so that the header is ignored.
        let is_modified_since = |header: &Option<String>| {
            Some(current?.modified > httpdate::parse_http_date(header.as_ref()?).ok()?)
        };
        let has_changed = match &self.if_match {
            Some(list) => list != "*" && !tags(list).any(|listed| Some(listed) == tag),
            None => is_modified_since(&self.if_unmodified_since) == Some(true),
        };
        if has_changed {
            return Some(Status::PRECONDITION_FAILED);
        }
        let only_reads = matches!(method, "GET" | "HEAD");
        let matches_weakly =
            |listed: &str| Some(listed.strip_prefix("W/").unwrap_or(listed)) == tag;
        let client_has_it = match &self.if_none_match {
            Some(list) => list == "*" || tags(list).any(matches_weakly),
            None => only_reads && is_modified_since(&self.if_modified_since) == Some(false),
        };
        client_has_it.then_some(match only_reads {
            true => Status::NOT_MODIFIED,
            false => Status::PRECONDITION_FAILED,
        })
    }

    /// The `Range` header, if it applies. A date in `If-Range` never matches, since a file can
    /// change twice within one second.
    pub(crate) fn range(&self, method: &str, current: &Validators) -> Option<&str> {
        let is_unchanged = self.if_range.as_ref().is_none_or(|tag| *tag == current.tag);
        let applies = method == "GET" && is_unchanged;
        self.range.as_deref().filter(|_| applies)
    }
}

/// The entity tags of a list. A tag with a comma in it falls apart, but ours have none.
fn tags(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim_ascii)
}
