//! Addresses: one that is accepted prints as one that means the same, and an error is one line.
#![no_main]

use coreloop::config::Target;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Target>() {
        Ok(target) => assert_eq!(target.to_string().parse(), Ok(target)),
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
