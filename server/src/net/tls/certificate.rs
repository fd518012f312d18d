//! The fields of an X.509 certificate that rustls doesn't show (RFC 5280, section 4.1).
//! Nothing is verified here.

use der::asn1::{AnyRef, GeneralizedTime, UtcTime};
use der::{Decode, Reader, SliceReader};

/// The tag of the version field, which a certificate of version 1 lacks.
const VERSION: u8 = 0xa0;

/// A certificate of any version.
pub(super) struct Certificate<'a> {
    validity: &'a [u8],
}

impl<'a> Certificate<'a> {
    /// `None` if `der` is not a certificate.
    pub(super) fn parse(der: &'a [u8]) -> Option<Self> {
        let [signed, _algorithm, _signature] = children(der)?[..] else {
            return None;
        };
        let mut fields = children(signed)?;
        fields.retain(|field| field[0] != VERSION);
        let [_serial, _algorithm, _issuer, validity, ..] = fields[..] else {
            return None;
        };
        Some(Self { validity })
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

/// The content of a DER element, without its tag and length.
fn content(element: &[u8]) -> Option<&[u8]> {
    Some(AnyRef::from_der(element).ok()?.value())
}

/// The elements within a DER element, each with its tag and length.
fn children(element: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut reader, mut all) = (SliceReader::new(content(element)?).ok()?, Vec::new());
    while !reader.is_finished() {
        all.push(reader.tlv_bytes().ok()?);
    }
    Some(all)
}
