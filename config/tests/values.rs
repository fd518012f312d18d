//! What settings files mean.

use std::fs;
use std::time::Duration;

use coreloop_config::{Config, Dispatch, Format, Level, Listen, Overflow, Pin, Threads};

const SHIPPED: &str = include_str!("../server.toml");
const UNUSUAL: &str = r#"
threads = 3
pin = [2, 0]
dispatch = "ip-hash"
listen = [{ name = "公开", address = "[::]:80" }, { name = "ops", address = "localhost:0" }]
timeouts = { idle = "1.5s", frame = "off", write = "2h", handshake = "3s", connect = "off", drain = 0 }

[limits]
max_connections = 9
max_frame = 1025
write_high_water = "4KiB"
max_write_buffer = "1MB"
max_buffered = "2GiB"
max_pending = 7
max_connections_per_ip = 5
read_rate = "1MiB/s"
write_rate = 1500
blocking_threads = 4096
max_tasks = 9

[log]
level = "trace"
file = '/var/log/a "b" \c.log'
format = "json"
max_delay = "250us"
overflow = "wait"
"#;

#[track_caller]
fn parse(text: &str) -> Config {
    text.parse().unwrap()
}

#[test]
fn shipped_file_holds_the_defaults() {
    assert_eq!(parse(SHIPPED), Config::default());
}

#[test]
fn shipped_file_has_every_key() {
    fn keys(text: &str) -> Vec<&str> {
        let words = text.lines().filter_map(|line| line.split(' ').next());
        words
            .filter(|word| !["", "#", "[app]"].contains(word))
            .collect()
    }
    assert_eq!(keys(SHIPPED), keys(&Config::default().to_string()));
}

#[test]
fn each_key_sets_its_field() {
    let mut want = Config::default();
    want.threads = Threads::Count(3);
    want.pin = Pin::Cores(vec![2, 0]);
    want.dispatch = Dispatch::IpHash;
    want.listen = vec![
        Listen::new("公开", "[::]:80"),
        Listen::new("ops", "localhost:0"),
    ];
    want.limits.max_connections = Some(9);
    want.limits.max_frame = 1025;
    want.limits.write_high_water = 4096;
    want.limits.max_write_buffer = 1_000_000;
    want.limits.max_buffered = Some(2 << 30);
    want.limits.max_pending = 7;
    want.limits.max_connections_per_ip = Some(5);
    want.limits.read_rate = Some(1 << 20);
    want.limits.write_rate = Some(1500);
    want.limits.blocking_threads = 4096;
    want.limits.max_tasks = 9;
    want.timeouts.handshake = Some(Duration::from_secs(3));
    want.timeouts.connect = None;
    want.timeouts.idle = Some(Duration::from_millis(1500));
    want.timeouts.frame = None;
    want.timeouts.write = Some(Duration::from_secs(7200));
    want.timeouts.drain = Some(Duration::ZERO);
    want.log.level = Level::Trace;
    want.log.file = Some(r#"/var/log/a "b" \c.log"#.into());
    want.log.format = Format::Json;
    want.log.max_delay = Duration::from_micros(250);
    want.log.overflow = Overflow::Wait;
    assert_eq!(parse(UNUSUAL), want);
}

#[test]
fn printed_settings_load_back_equal() {
    let mut extreme = Config::default();
    extreme.pin = Pin::Off;
    extreme.limits.max_connections = Some(usize::MAX);
    extreme.limits.max_frame = usize::MAX;
    extreme.timeouts.idle = Some(Duration::MAX);
    extreme.timeouts.write = Some(Duration::from_nanos(1));
    extreme.log.max_delay = Duration::ZERO;
    for config in [Config::default(), parse(UNUSUAL), extreme] {
        assert_eq!(config.validate(), Ok(()));
        assert_eq!(parse(&config.to_string()), config);
    }
}

#[test]
fn files_from_other_editors_mean_the_same() {
    for text in [
        format!("\u{feff}{UNUSUAL}"),
        UNUSUAL.replace('\n', "\r\n"),
        UNUSUAL.replace(" = ", "\t=\t"),
        UNUSUAL.trim_end().to_owned(),
    ] {
        assert_eq!(parse(&text), parse(UNUSUAL));
    }
    assert_eq!(parse(""), Config::default());
}

#[test]
fn loose_spellings_mean_the_same() {
    for (loose, clean) in [
        ("THREADS = ' 4 '", "threads = 4"),
        ("threads = '04'", "threads = 4"),
        ("threads = 'Auto'", ""),
        ("pin = 'No'", "pin = false"),
        ("pin = '2, 3'", "pin = [2, 3]"),
        ("pin = ['2']", "pin = [2]"),
        ("dispatch = 'Round_Robin'", "dispatch = 'round-robin'"),
        ("[LOG]\n' Level ' = 'WARNING'", "log.level = 'warn'"),
        ("log.max-delay = '1s'", "log.max_delay = '1s'"),
        ("timeouts.frame = false", "timeouts.frame = 'off'"),
        ("[Listen]\nAddress = ' a:1 '", "[[listen]]\naddress = 'a:1'"),
        ("[[LISTEN]]\nADDRESS = 'a:1'", "[[listen]]\naddress = 'a:1'"),
        ("listen = 'a:1'", "[[listen]]\naddress = 'a:1'"),
    ] {
        assert_eq!(parse(loose), parse(clean), "{loose}");
    }
}

#[test]
fn sizes_are_decimal_unless_the_unit_has_an_i() {
    for (text, bytes) in [
        ("16M", 16_000_000),
        ("16MB", 16_000_000),
        ("16 MiB", 16 << 20),
        ("16mi", 16 << 20),
        ("1.5KiB", 1536),
        ("512", 512),
    ] {
        let config = parse(&format!("limits.max_frame = '{text}'"));
        assert_eq!(config.limits.max_frame, bytes, "{text}");
    }
}

#[test]
fn rates_are_bytes_per_second() {
    for (text, rate) in [
        ("1MiB", Some(1 << 20)),
        ("1mib/s", Some(1 << 20)),
        ("1.5 MB / Sec", Some(1_500_000)),
        ("512/s", Some(512)),
        ("512B/s", Some(512)),
        ("off", None),
    ] {
        let config = parse(&format!("limits.read_rate = '{text}'"));
        assert_eq!(config.limits.read_rate, rate, "{text}");
    }
}

#[test]
fn durations_take_their_usual_spellings() {
    for text in [
        "90s",
        "90 Seconds",
        "1m30s",
        "1 min 30 SEC",
        "1.5m",
        "90000 milliseconds",
    ] {
        let config = parse(&format!("timeouts.idle = '{text}'"));
        assert_eq!(
            config.timeouts.idle,
            Some(Duration::from_secs(90)),
            "{text}"
        );
    }
}

#[test]
fn huge_sum_of_durations_saturates() {
    let config = parse(&format!("timeouts.idle = '{}s 1000ms'", u64::MAX));
    assert_eq!(config.timeouts.idle, Some(Duration::MAX));
}

#[test]
fn listeners_may_share_a_name_or_port_zero() {
    let addresses = ["0.0.0.0:80", "[::]:80", "[::1]:0", "[::1]:0"];
    let config = parse(&format!("listen = {addresses:?}"));
    assert_eq!(config.listen, addresses.map(|a| Listen::new("main", a)));
}

#[test]
fn log_file_is_relative_to_the_settings_file() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("我的 设置");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a.toml"), "log.file = 'logs/服务 1.log'").unwrap();
    let config = Config::load(folder.join("a.toml")).unwrap();
    assert_eq!(config.log.file, Some(folder.join("logs/服务 1.log")));
}
