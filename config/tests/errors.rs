//! The messages for wrong settings.

use std::fs;
use std::time::Duration;

use coreloop_config::{Config, Listen, Pin, Threads};

#[track_caller]
fn assert_refused(text: &str, wanted: &str) {
    let message = text.parse::<Config>().expect_err(text).to_string();
    assert!(message.contains(wanted), "{text}: {message}");
}

#[test]
fn error_names_file_line_key_and_cure() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server.toml");
    fs::write(&path, "\u{feff}# mine\r\n\r\nthraeds = 2").unwrap();
    let error = Config::load(&path).unwrap_err();
    let wanted = r#"3: unknown key "thraeds"; did you mean "threads"?"#;
    assert_eq!(error.to_string(), format!("{}:{wanted}", path.display()));
    assert_eq!(format!("{error:?}"), error.to_string());
    let _: Box<dyn std::error::Error + Send + Sync> = error.into();
}

#[test]
fn unusable_file_is_refused_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server.toml");
    let message = || Config::load(&path).unwrap_err().to_string();
    assert!(message().contains("server.toml: cannot read the settings file"));
    fs::write(&path, b"\n# caf\xe9").unwrap();
    assert!(message().contains("server.toml:2: not UTF-8"));
    fs::write(&path, "#".repeat((1 << 20) + 1)).unwrap();
    assert!(message().contains("over 1 MiB"));
    let endless = Config::load("/dev/zero").unwrap_err();
    assert!(endless.to_string().contains("over 1 MiB"));
}

#[test]
fn syntax_error_shows_its_line() {
    assert_refused(
        "\nthreads = auto",
        r#"line 2: invalid TOML at "threads = auto""#,
    );
    assert_refused("threads =\u{a0}4", r"replace '\u{a0}'");
    assert_refused("log.level = “info”", "replace '“'");
    assert_refused("threads = 1\rpin = true", "LF or CRLF");
    assert_refused(r#"log.file = "a\x""#, "single quotes");
}

#[test]
fn misspelling_gets_the_nearest_word() {
    assert_refused("[logging]", r#"did you mean "log"?"#);
    assert_refused("[[listen]]\nadress = 'a:1'", r#"did you mean "address"?"#);
    assert_refused(
        "dispatch = 'round-robbin'",
        r#"did you mean "round-robin"?"#,
    );
    assert_refused("log.format = 'xml'", r#"expected "text" or "json""#);
}

#[test]
fn key_in_the_wrong_table_is_told_where_it_belongs() {
    assert_refused("[[listen]]\nthreads = 2", "belongs at the top of the file");
    assert_refused("[limits]\nidle = '1s'", "belongs in [timeouts]");
    assert_refused("address = 'a:1'", "belongs in [[listen]]");
    assert_refused("log_level = 'info'", r#"belongs in [log] as "level""#);
}

#[test]
fn value_out_of_range_is_refused() {
    assert_refused("threads = 0", "from 1 to 1024, found 0");
    assert_refused("threads = 1025", "from 1 to 1024, found 1025");
    assert_refused("pin = []", "found an empty list");
    assert_refused(
        "pin = [\n0,\n1024]",
        "line 3: pin: expected a core from 0 to 1023",
    );
    assert_refused("limits.max_frame = '0MiB'", "above zero");
    assert_refused("limits.max_connections = -1", r#"or write "auto""#);
    assert_refused("limits.max_pending = 0", "above zero");
    assert_refused("limits.max_connections_per_ip = 0", r#"or write "off""#);
    assert_refused("limits.blocking_threads = 4097", "from 1 to 4096");
    assert_refused("limits.read_rate = 0", r#"or write "off""#);
    assert_refused("limits.read_rate = '1MiB/min'", "bytes per second");
    assert_refused("timeouts.drain = '-1s'", "expected a duration");
    assert_refused("listen = ''", "write listen = [] in the file");
    assert_refused(&"[[listen]]\naddress = 'a:0'\n".repeat(257), "found 257");
}

#[test]
fn ambiguous_value_is_refused() {
    assert_refused("timeouts.idle = 30", r#"write "30s" or "30ms""#);
    assert_refused("timeouts.idle = '5M'", r#"write "5min""#);
    assert_refused("timeouts.idle = '1 5s'", "expected a duration");
    assert_refused("limits.max_connections = '1,000'", "a whole number");
    assert_refused("limits.max_frame = '1,5MiB'", "a size");
    assert_refused("pin = 1", "a list of cores");
    assert_refused("log.file = 'stdout'", "/dev/stdout");
    assert_refused("threads = 1\nThreads = 2", "line 2: threads: is set twice");
    for key in ["idle", "frame", "write", "handshake", "connect"] {
        assert_refused(&format!("timeouts.{key} = '0s'"), r#"or write "off""#);
    }
}

#[test]
fn bit_rate_is_told_its_bytes() {
    for rate in ["10Mbps", "10Mbit", "10 mbit/s", "10Mb/s", "10 MBPS"] {
        assert_refused(
            &format!("limits.write_rate = '{rate}'"),
            "such as 1250000 for",
        );
    }
}

#[test]
fn bad_address_is_shown_its_right_form() {
    for (address, wanted) in [
        ("7000", r#"write "127.0.0.1:7000""#),
        (":7000", r#"or "0.0.0.0:7000""#),
        ("::1:7000", r#"write "[::1]:7000""#),
        ("::1", "has no port"),
        ("localhost", "has no port"),
        ("localhost:70000", "from 0 to 65535"),
        ("http://localhost:80/", r#"such as "localhost:80""#),
        ("127.0.0.256:80", "invalid host"),
        ("[::g]:80", "invalid IPv6 address"),
    ] {
        assert_refused(&format!("[[listen]]\naddress = '{address}'"), wanted);
    }
}

#[test]
fn same_address_twice_is_refused() {
    let text = "[[listen]]\naddress = '[::1]:1'\n[[listen]]\naddress = '[0::1]:1'";
    assert_refused(
        text,
        r#"line 4: listen.address: "[0::1]:1" is listed twice"#,
    );
}

#[test]
fn high_water_above_the_write_buffer_is_refused() {
    let text = "[limits]\nmax_write_buffer = '64KiB'";
    assert_refused(text, r#"line 2: limits.write_high_water ("1MiB") exceeds"#);
}

#[test]
fn control_characters_are_escaped() {
    assert_refused(r#""a\u001b\nb" = 1"#, r#"unknown key "a\u{1b}\nb""#);
}

#[test]
fn settings_built_in_code_obey_the_same_rules() {
    let refusal = |change: fn(&mut Config)| {
        let mut config = Config::default();
        change(&mut config);
        config.validate().unwrap_err().to_string()
    };
    assert!(refusal(|c| c.threads = Threads::Count(0)).starts_with("threads: "));
    assert!(refusal(|c| c.pin = Pin::Cores(vec![1024])).starts_with("pin: "));
    assert!(refusal(|c| c.listen[0].mode = Some(0o660)).contains("no socket file"));
    assert!(refusal(|c| c.listen.push(Listen::default())).contains("twice"));
    assert!(refusal(|c| c.listen[0].address.push(' ')).contains("spaces"));
    assert!(refusal(|c| c.limits.max_frame = 0).starts_with("limits.max_frame: "));
    assert!(refusal(|c| c.limits.max_write_buffer = 1).contains("exceeds"));
    assert!(refusal(|c| c.timeouts.idle = Some(Duration::ZERO)).contains("off"));
}
