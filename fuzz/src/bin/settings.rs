//! Settings: those that are accepted are valid and print as the same, and an error is one line.
#![no_main]

use coreloop::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match text.parse::<Config>() {
        Ok(config) => {
            assert_eq!(config.validate(), Ok(()));
            assert_eq!(config.to_string().parse(), Ok(config));
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
