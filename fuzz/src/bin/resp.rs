//! The store's requests: no split changes them, and numbers are read only in their one spelling.
#![no_main]

#[path = "../../../examples/src/bin/coreloop-kv/request.rs"]
#[allow(dead_code)]
mod request;

use coreloop::Input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    coreloop_fuzz::assert_splits_agree(bytes, || {
        let mut parser = request::Parser::default();
        move |input: &mut Input| match input.frame(&mut parser) {
            Ok(args) => Ok(args.map(|args| format!("{args:?}"))),
            Err(error) => Err(error.to_string()),
        }
    });
    let number = str::from_utf8(bytes)
        .ok()
        .and_then(|text| text.parse::<i64>().ok());
    assert_eq!(
        request::integer(bytes),
        number.filter(|number| number.to_string().as_bytes() == bytes)
    );
});
