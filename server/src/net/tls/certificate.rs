//! The fields of an X.509 certificate that rustls doesn't show (RFC 5280, section 4.1).
//! Nothing is verified here.

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};

/// The tag of the version field, which a certificate of version 1 lacks.
const VERSION: u8 = 0xa0;
const EXTENSIONS: u8 = 0xa3;
/// The tag of a host's name among the subject's alternative names.
const DNS_NAME: u8 = 0x82;
/// The object identifiers 2.5.4.3 and 2.5.29.17, in DER.
const COMMON_NAME: &[u8] = &[6, 3, 85, 4, 3];
const SUBJECT_ALT_NAME: &[u8] = &[6, 3, 85, 29, 17];

/// A certificate of any version.
pub(super) struct Certificate<'a> {
    validity: &'a [u8],
    subject: &'a [u8],
    public_key: &'a [u8],
    extensions: Option<&'a [u8]>,
}

impl<'a> Certificate<'a> {
    /// `None` if `der` is not a certificate.
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        let [signed, _algorithm, _signature] = children(der)?[..] else {
            return None;
        };
        let mut fields = children(signed)?;
        fields.retain(|field| field[0] != VERSION);
        let [
            _serial,
            _algorithm,
            _issuer,
            validity,
            subject,
            public_key,
            ..,
        ] = fields[..]
        else {
            return None;
        };
        Some(Self {
            validity,
            subject,
            public_key,
            extensions: fields.into_iter().find(|field| field[0] == EXTENSIONS),
        })
    }

    /// The `SubjectPublicKeyInfo`, in DER.
    pub(super) fn public_key(&self) -> &'a [u8] {
        self.public_key
    }

    /// The hosts that the certificate is for, perhaps with wildcards. They are the subject's
    /// alternative names, or its common name if it has none, as in every certificate of version 1.
    pub(super) fn hosts(&self) -> Vec<&'a [u8]> {
        let names = self.alternative_names().or_else(|| self.common_names());
        Vec::from_iter(names.into_iter().flatten().filter_map(content))
    }

    fn alternative_names(&self) -> Option<Vec<&'a [u8]>> {
        let extensions = children(content(self.extensions?)?)?;
        let value = values_of(SUBJECT_ALT_NAME, extensions).next()?;
        let mut names = children(content(value)?)?;
        names.retain(|name| name[0] == DNS_NAME);
        Some(names)
    }

    fn common_names(&self) -> Option<Vec<&'a [u8]>> {
        let sets = children(self.subject)?.into_iter().filter_map(children);
        Some(values_of(COMMON_NAME, sets.flatten()).collect())
    }

    /// The last second in which the certificate is valid, counted from 1970.
    pub(super) fn not_after(&self) -> Option<u64> {
        let time = *children(self.validity)?.get(1)?;
        let since_1970 = match UtcTime::from_der(time) {
            Ok(time) => time.to_unix_duration(),
            Err(_) => GeneralizedTime::from_der(time).ok()?.to_unix_duration(),
        };
        Some(since_1970.as_secs())
    }
}

/// The values of those attributes or extensions that have the identifier `id`.
fn values_of<'a>(
    id: &[u8],
    entries: impl IntoIterator<Item = &'a [u8]>,
) -> impl Iterator<Item = &'a [u8]> {
    entries
        .into_iter()
        .filter_map(move |entry| match children(entry)?[..] {
            [found, .., value] if found == id => Some(value),
            _ => None,
        })
}

/// The content of a DER element, without its tag and length.
fn content(element: &[u8]) -> Option<&[u8]> {
    Some(AnyRef::from_der(element).ok()?.value())
}

/// The elements within a DER element, each with its tag and length.
pub(super) fn children(element: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut reader, mut all) = (SliceReader::new(content(element)?).ok()?, Vec::new());
    while !reader.is_finished() {
        all.push(reader.tlv_bytes().ok()?);
    }
    Some(all)
}
