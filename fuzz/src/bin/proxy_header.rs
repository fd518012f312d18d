//! PROXY headers: more bytes never change a verdict, and a header ends where the parser says.
#![no_main]

#[path = "../../../server/src/net/proxy_header.rs"]
mod proxy_header;

use proxy_header::{LARGEST, Parsed, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = parse(bytes);
    let decided_at = (0..=bytes.len()).find(|&len| parse(&bytes[..len]) != Parsed::Incomplete);
    match decided_at {
        Some(len) => assert_eq!(parse(&bytes[..len]), whole),
        None => assert!(bytes.len() < LARGEST),
    }
    if let Parsed::Complete { len, .. } = whole {
        assert_eq!(decided_at, Some(len));
    }
});
