//! Loading settings again, and the keys for operators.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use coreloop_config::{Config, Threads};
use tempfile::TempDir;

#[derive(Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
struct App {
    greeting: String,
    root: PathBuf,
}

struct File(TempDir);

impl File {
    fn load(text: &str) -> (Self, Config) {
        let file = Self(TempDir::new().unwrap());
        let (config, _) = Config::load_with::<App>(file.write(text)).unwrap();
        (file, config)
    }

    fn write(&self, text: &str) -> PathBuf {
        let path = self.0.path().join("a.toml");
        fs::write(&path, text).unwrap();
        path
    }
}

#[test]
fn changed_keys_follow_the_file_and_removed_ones_return_to_their_defaults() {
    let (file, config) = File::load("threads = 2\n[timeouts]\nidle = '1s'");
    // The level keeps out a `RUST_LOG` that the tests may run under.
    let text = "threads = 3\nlog.level = 'warn'";
    file.write(text);
    assert_eq!(config.reload().unwrap(), text.parse().unwrap());
}

#[test]
fn a_key_set_in_code_survives_every_reload() {
    let (file, mut config) = File::load("threads = 1");
    config.threads = Threads::Count(7);
    for count in [2, 7, 3] {
        file.write(&format!(
            "threads = {count}\n[limits]\nmax_pending = {count}"
        ));
        config = config.reload().unwrap();
        assert_eq!(
            (config.threads, config.limits.max_pending),
            (Threads::Count(7), count)
        );
    }
}

#[test]
fn settings_that_were_not_loaded_come_back_as_they_are() {
    let config: Config = "threads = 2".parse().unwrap();
    assert_eq!(config.reload().unwrap(), config);
    assert_eq!(config.app::<App>().unwrap(), App::default());
}

#[test]
fn app_is_that_of_its_own_load() {
    let (file, old) = File::load("[app]\ngreeting = 'old'");
    file.write("[app]\nGreeting = 'new'\nroot = 'www'");
    let new: App = old.reload().unwrap().app().unwrap();
    assert_eq!(
        (&*new.greeting, new.root),
        ("new", file.0.path().join("www"))
    );
    assert_eq!(old.app::<App>().unwrap().greeting, "old");
}

#[test]
fn a_fault_is_reported_with_its_line() {
    let (file, mut config) = File::load("");
    config.limits.max_write_buffer = 2 << 20;
    for (text, expected) in [
        ("\nthraeds = 1", "a.toml:2: unknown key"),
        ("[app]\ngreting = 'x'", "a.toml:2: unknown key"),
        ("[app]\ngreeting = [1]", "a.toml:2:"),
        ("[limits]\nwrite_high_water = '4MiB'", "exceeds"),
    ] {
        file.write(text);
        let error = config.reload().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_keys_for_operators_are_read_and_printed() {
    let text = "[[listen]]\nProxy-Protocol = 'yes'\n[timeouts]\nstall = '250ms'\nupgrade = 'off'\n[admin]\naddress = 'localhost:9100'";
    let config: Config = text.parse().unwrap();
    assert!(config.listen[0].proxy_protocol);
    assert_eq!(
        (config.timeouts.stall, config.timeouts.upgrade),
        (Some(Duration::from_millis(250)), None)
    );
    assert_eq!(config.admin.address.as_deref(), Some("localhost:9100"));
    assert_eq!(config.to_string().parse::<Config>().unwrap(), config);
    assert_eq!(
        "admin.address = 'OFF'"
            .parse::<Config>()
            .unwrap()
            .admin
            .address,
        None
    );
}

#[test]
fn values_that_cannot_work_are_refused() {
    for text in [
        "admin.address = 'udp:127.0.0.1:9100'",
        "admin.address = 9100",
        "admin.address = ':9100'",
        "timeouts.stall = '0s'",
        "timeouts.upgrade = 30",
        "listen = [{ address = 'udp:127.0.0.1:1', proxy_protocol = true }]",
    ] {
        assert!(text.parse::<Config>().is_err(), "{text}");
    }
}
