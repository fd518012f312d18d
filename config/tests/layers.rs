//! Variables and flags over a file. Each case runs in a child process, for its own environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::{env, fs};

use coreloop_config::{Config, Error};

const TWO_NAMES: &str =
    "listen = [{ name = 'web', address = 'a:1' }, { name = 'ops', address = 'a:2' }]";

#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct App {
    token: String,
    ports: Vec<u16>,
    db: std::collections::BTreeMap<String, u8>,
}

fn load() -> Result<(Config, App), Error> {
    #[cfg(feature = "clap")]
    if let Ok(flags) = env::var("FLAGS") {
        use clap::{Args, FromArgMatches};
        let command = coreloop_config::Flags::augment_args(clap::Command::new("test"));
        let matches = command.get_matches_from(format!("test {flags}").split_whitespace());
        let flags = coreloop_config::Flags::from_arg_matches(&matches).unwrap();
        return flags.load_with();
    }
    Config::load_with("a.toml")
}

/// Prints what `load` gives, when `run` has started this process.
#[test]
fn child() {
    if env::var_os("CHILD").is_none() {
        return;
    }
    match load() {
        Ok((config, app)) => println!("{config}{app:?}\n{}", config.warnings().join("\n")),
        Err(error) => println!("error: {error}"),
    }
}

/// The child's standard output, then its standard error.
fn run<V: AsRef<OsStr>>(file: &str, variables: &[(&str, V)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.toml"), file).unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "child", "--nocapture"])
        .current_dir(&folder)
        .env_clear()
        .env("CHILD", "1")
        .envs(variables.iter().map(|(name, value)| (name, value)))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].join(&b"stderr:"[..])).unwrap()
}

#[track_caller]
fn assert_has(output: &str, wanted: &[&str]) {
    for wanted in wanted {
        assert!(output.contains(wanted), "no {wanted:?} in:\n{output}");
    }
}

fn listener(name: &str, address: &str) -> String {
    format!("\n[[listen]]\nname = {name:?}\naddress = {address:?}\n")
}

#[test]
fn variables_override_the_file() {
    let variables = [
        ("CORELOOP_THREADS", "3"),
        ("CORELOOP_PIN", "0,1"),
        ("CORELOOP_LOG__FILE", "stderr"),
    ];
    let output = run(
        "threads = 2\nlog = { file = 'x', level = 'warn' }",
        &variables,
    );
    assert_has(
        &output,
        &["threads = 3", "pin = [0, 1]", "\"stderr\"", "\"warn\""],
    );
}

#[test]
fn empty_variable_counts_as_unset() {
    assert_has(
        &run("threads = 2", &[("CORELOOP_THREADS", "")]),
        &["threads = 2"],
    );
}

#[test]
fn bad_variable_is_named() {
    let output = run("", &[("CORELOOP_LOG__LEVEL", "debgu")]);
    assert_has(
        &output,
        &["error: CORELOOP_LOG__LEVEL: log.level: ", "\"debug\"?"],
    );
}

#[test]
fn limits_are_compared_after_the_last_layer() {
    let variables = [("CORELOOP_LIMITS__MAX_WRITE_BUFFER", "2GiB")];
    let output = run("limits.write_high_water = '1GiB'", &variables);
    assert_has(&output, &["max_write_buffer = \"2GiB\""]);
}

#[test]
fn unknown_variables_only_warn() {
    let variables = [
        ("CORELOOP_PORT", "tcp://127.0.0.1:7000"),
        ("CORELOOP_LOG_LEVEL", "debug"),
        ("CORELOOP_APP__TOKN", "x"),
    ];
    let wanted = [
        "level = \"info\"",
        "CORELOOP_PORT: unknown variable, ignored\n",
        "did you mean CORELOOP_LOG__LEVEL?",
        "CORELOOP_APP__TOKN: unknown key \"tokn\" in [app]; did you mean \"token\"?",
    ];
    assert_has(&run("", &variables), &wanted);
}

#[test]
fn non_utf8_value_matters_only_in_a_known_variable() {
    let bad = OsStr::from_bytes(b"\xff");
    assert_has(
        &run("", &[("OTHER", bad), ("CORELOOP_X", bad)]),
        &["threads = "],
    );
    let output = run("", &[("CORELOOP_THREADS", bad)]);
    assert_has(
        &output,
        &["error: CORELOOP_THREADS: the value is not UTF-8"],
    );
}

#[test]
fn app_variables_take_the_type_of_their_field() {
    let variables = [
        ("CORELOOP_APP__TOKEN", "1234"),
        ("CORELOOP_APP__PORTS", "1, 2"),
        ("CORELOOP_APP__DB__POOL", "3"),
    ];
    let output = run("[app]\nToken = 'x'\ndb.tries = 4", &variables);
    assert_has(
        &output,
        &[r#"token: "1234", ports: [1, 2], db: {"pool": 3, "tries": 4}"#],
    );
}

#[test]
fn new_addresses_keep_the_listeners_name() {
    let output = run(
        "listen.name = 'web'",
        &[("CORELOOP_LISTEN", "b:1, [::1]:1")],
    );
    let listeners = listener("web", "b:1") + &listener("web", "[::1]:1");
    assert_has(&output, &[&listeners]);
    assert!(!output.contains(":7000"));
}

#[test]
fn named_address_moves_only_its_listener() {
    let output = run(TWO_NAMES, &[("CORELOOP_LISTEN", "web=b:1")]);
    assert_has(
        &output,
        &[&(listener("web", "b:1") + &listener("ops", "a:2"))],
    );
}

#[test]
fn address_for_an_unclear_listener_is_refused() {
    let output = run(TWO_NAMES, &[("CORELOOP_LISTEN", "b:1")]);
    assert_has(&output, &["error: ", "NAME is \"web\" or \"ops\""]);
    let output = run(TWO_NAMES, &[("CORELOOP_LISTEN", "wbe=b:1")]);
    assert_has(&output, &["error: ", "did you mean \"web\"?"]);
}

const TLS: &str = "tls = { cert = '/c', key = '/k' }";
const PRINTED_TLS: &str = "tls = { cert = \"/c\", key = \"/k\" }\n";

#[test]
fn new_addresses_keep_tls_and_mode() {
    let file = format!(
        "listen = [{{ address = 'a:1', {TLS} }}, {{ address = 'udp:a:1' }}, {{ address = 'unix:/a', mode = 600 }}]"
    );
    let output = run(&file, &[("CORELOOP_LISTEN", "UDP:b:2,b:2,unix:x=y")]);
    let wanted = [
        listener("main", "udp:b:2"),
        listener("main", "b:2") + PRINTED_TLS,
        listener("main", "unix:x=y") + "mode = \"0600\"\n\n",
    ];
    assert_has(&output, &[&wanted.concat()]);

    let output = run(&format!("listen.{TLS}"), &[("CORELOOP_LISTEN", "unix:@a")]);
    assert_has(&output, &[&(listener("main", "unix:@a") + PRINTED_TLS)]);
}

#[test]
fn new_address_that_might_lose_tls_or_mode_is_refused() {
    let mixed = format!("listen = [{{ address = 'a:1', {TLS} }}, {{ address = 'a:2' }}]");
    let socket = "listen = { address = 'unix:/a', mode = 600 }";
    for (file, addresses, wanted) in [
        (&*mixed, "b:1", "differ in tls, mode or proxy_protocol"),
        (&mixed, "a:2", "\"a:1\" has tls settings"),
        (&format!("listen.{TLS}"), "udp:a:1", "cannot keep"),
        (socket, "a:1", "has mode settings"),
        (socket, "unix:@a", "has mode settings"),
    ] {
        let output = run(file, &[("CORELOOP_LISTEN", addresses)]);
        assert_has(&output, &["error: CORELOOP_LISTEN: ", wanted]);
    }
}

#[test]
fn addresses_add_listeners_where_there_are_none() {
    let output = run("listen = []", &[("CORELOOP_LISTEN", "a:1,ops=a:2")]);
    assert_has(
        &output,
        &[&(listener("main", "a:1") + &listener("ops", "a:2"))],
    );
}

#[cfg(feature = "clap")]
mod flags {
    use super::*;

    #[test]
    fn override_variables_and_the_file() {
        let flags = "--config a.toml --threads 4 --listen b:1 --listen b:2";
        let variables = [("CORELOOP_THREADS", "3"), ("FLAGS", flags)];
        let output = run("threads = 2\nlisten.name = 'web'", &variables);
        let listeners = listener("web", "b:1") + &listener("web", "b:2");
        assert_has(&output, &["threads = 4", &listeners]);
    }

    #[test]
    fn need_no_file() {
        let output = run("threads = 2", &[("FLAGS", "")]);
        assert_has(&output, &[&Config::default().to_string()]);
    }

    #[test]
    fn are_named_in_errors() {
        assert_has(
            &run("", &[("FLAGS", "--threads -1")]),
            &["error: --threads: "],
        );
    }

    #[test]
    fn check_prints_settings_and_warnings_then_exits() {
        let variables = [
            ("CORELOOP_APP__PORTS", "1,2"),
            ("CORELOOP_X", "1"),
            ("FLAGS", "--config a.toml --check"),
        ];
        let app = "\n# [app] sets token, ports\n";
        let wanted = format!("{}{app}stderr:warning: CORELOOP_X", Config::default());
        assert_has(&run("app.token = 'x'", &variables), &[&wanted]);
    }
}

#[test]
fn rust_log_applies_where_no_layer_sets_the_level() {
    for (value, level) in [
        ("debug", "debug"),
        ("WARN,kv::store=trace,", "warn,kv::store=trace"),
        ("kv=debug", "info,kv=debug"),
        ("error,kv", "error,kv=trace"),
        ("", "info"),
    ] {
        let output = run("log.format = 'json'", &[("RUST_LOG", value)]);
        assert_has(&output, &[&format!("level = {level:?}\n")]);
        assert!(!output.contains("RUST_LOG"), "{output}");
    }
}

#[test]
fn a_level_from_any_layer_overrides_rust_log() {
    for rust_log in ["trace,kv=off", "kv=loud"] {
        let rust_log = ("RUST_LOG", rust_log);
        for output in [
            run("log.level = 'info'", &[rust_log]),
            run("", &[rust_log, ("CORELOOP_LOG__LEVEL", "info")]),
        ] {
            assert_has(&output, &["level = \"info\"\n"]);
            assert!(!output.contains("RUST_LOG"), "{output}");
        }
    }
}

#[test]
fn a_rust_log_that_is_not_understood_is_only_a_warning() {
    let values: [&[u8]; 6] = [
        b"debug,kv=loud",
        b"kv[request{id=1}]=debug",
        b"debug/pattern",
        b"degub",
        b",",
        b"\xff",
    ];
    for value in values {
        let output = run("", &[("RUST_LOG", OsStr::from_bytes(value))]);
        assert_has(&output, &["level = \"info\"\n", "\nRUST_LOG: ", "ignored"]);
    }
}

#[test]
fn a_variable_replaces_the_levels_of_the_files_targets() {
    let variables = [("CORELOOP_LOG__LEVEL", "error,b=debug")];
    let output = run("log.level = 'warn,a=trace'", &variables);
    assert_has(&output, &["level = \"error,b=debug\"\n"]);
}
