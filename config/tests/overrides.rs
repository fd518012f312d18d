//! A listener's own `limits` and `timeouts`.

use std::fs;
use std::time::Duration;

use coreloop_config::{Config, Listen};

const LIMITS: &str = r#"
max_connections = 1
max_frame = 2
write_high_water = 3
max_write_buffer = 4
max_pending = 5
max_connections_per_ip = 6
read_rate = 7
write_rate = 8
"#;
const TIMEOUTS: &str = "\nidle = '1s'\nframe = '2s'\nwrite = '3s'\nhandshake = '4s'\n";

fn parse(text: &str) -> Config {
    let config: Config = text.parse().unwrap();
    assert_eq!(config.validate(), Ok(()));
    assert_eq!(config.to_string().parse().as_ref(), Ok(&config));
    config
}

#[test]
fn each_key_means_for_its_listener_what_it_means_for_the_server() {
    let server_wide = parse(&format!("[limits]{LIMITS}[timeouts]{TIMEOUTS}"));
    let config = parse(&format!(
        "[[listen]]\n[listen.limits]{LIMITS}[listen.timeouts]{TIMEOUTS}[[listen]]\naddress = 'a:1'"
    ));
    let (own, other) = (&config.listen[0], &config.listen[1]);
    assert_eq!(config.limits_of(own), server_wide.limits);
    assert_eq!(config.timeouts_of(own), server_wide.timeouts);
    assert_eq!(config.limits_of(other), Config::default().limits);
    assert_eq!(config.timeouts_of(other), Config::default().timeouts);
}

#[test]
fn off_overrides_a_server_wide_value_and_a_missing_key_follows_it() {
    let config = parse(
        "timeouts = { idle = '5s', frame = '6s' }
         limits.read_rate = '1MiB/s'
         [[listen]]
         Timeouts.IDLE = 'off'
         limits = { read-rate = 'off' }",
    );
    let listener = &config.listen[0];
    assert_eq!(listener.timeouts.idle, Some(None));
    assert_eq!(listener.timeouts.frame, None);
    assert_eq!(config.limits_of(listener).read_rate, None);
    let timeouts = config.timeouts_of(listener);
    assert_eq!(timeouts.idle, None);
    assert_eq!(timeouts.frame, Some(Duration::from_secs(6)));
}

#[test]
fn a_wrong_override_is_reported_with_its_line_and_cure() {
    let server_wide = "applies to the whole server";
    for (fields, part) in [
        ("limits.max_buffered = '1GiB'", server_wide),
        ("limits.Blocking-Threads = 4", server_wide),
        ("timeouts.connect = '1s'", server_wide),
        ("timeouts.stall = '1s'", server_wide),
        ("timeouts.upgrade = '1s'", server_wide),
        ("timeouts.drain = '1s'", server_wide),
        ("limits.max_fram = 1", r#"did you mean "max_frame"?"#),
        ("max_frame = 1", "[listen.limits]"),
        ("limits.idle = '1s'", "[listen.timeouts]"),
        ("tls.limits.max_frame = 1", "in [[listen]]"),
        ("limits = 5", "expected a table"),
        ("limits.max_frame = 0", "listen.limits.max_frame: expected"),
        ("timeouts.idle = 30", "no unit"),
        (
            "limits.max_frame = 1\naddress = 'udp:a:1'",
            "no connections",
        ),
        (
            "timeouts.idle = '1s'\naddress = 'udp:a:1'",
            "no connections",
        ),
    ] {
        let error = format!("[[listen]]\n{fields}").parse::<Config>();
        let error = error.expect_err(fields).to_string();
        assert!(error.starts_with("line 2: "), "{error}");
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn the_write_limits_in_effect_on_a_listener_are_checked_together() {
    let text = |own: &str| {
        let listeners = "[[listen]]\n[[listen]]\naddress = 'a:1'\n[listen.limits]";
        format!("{listeners}\n{own}\n[limits]\nmax_write_buffer = '2MiB'")
    };
    for own in ["write_high_water = '3MiB'", "max_write_buffer = '1KiB'"] {
        let error = text(own).parse::<Config>().unwrap_err().to_string();
        assert!(error.starts_with("line 5: "), "{error}");
        assert!(error.contains(r#""a:1""#) && error.contains("exceeds"));
    }
    parse(&text(
        "write_high_water = '3MiB'\nmax_write_buffer = '3MiB'",
    ));
}

#[test]
fn overrides_set_in_code_are_validated() {
    let changes: [fn(&mut Listen); 4] = [
        |listener| listener.limits.max_pending = Some(0),
        |listener| listener.limits.max_write_buffer = Some(1),
        |listener| listener.timeouts.idle = Some(Some(Duration::ZERO)),
        |listener| {
            listener.address = "udp:a:1".into();
            listener.timeouts.idle = Some(None);
        },
    ];
    for change in changes {
        let mut config = Config::default();
        change(&mut config.listen[0]);
        assert!(config.validate().is_err(), "{config}");
    }
}

#[test]
fn a_reload_changes_and_removes_overrides() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "listen.limits.max_frame = 1").unwrap();
    let mut config = Config::load(&file).unwrap();
    for (text, max_frame) in [("listen.limits.max_frame = 2", Some(2)), ("", None)] {
        fs::write(&file, text).unwrap();
        config = config.reload().unwrap();
        assert_eq!(config.listen[0].limits.max_frame, max_frame);
    }
}
