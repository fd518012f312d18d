//! `log.level` with levels for single targets.

use std::fs;

use coreloop_config::{Config, Level};

fn parse(value: &str) -> Config {
    format!("log.level = {value}").parse().unwrap()
}

#[test]
fn targets_get_their_own_levels_and_print_back_equal() {
    for value in [
        "'warn,kv=debug,kv::Store=off'",
        "' kv = DEBUG, Warning, kv::Store=none, '",
        "['warn', 'kv=debug', 'kv::Store=off']",
        "'error,kv=info,warn,kv=debug,kv::Store=off'",
    ] {
        let config = parse(value);
        assert_eq!(config.log.level, Level::Warn);
        let targets = [("kv", Level::Debug), ("kv::Store", Level::Off)];
        let targets = targets.map(|(name, level)| (name.to_owned(), level));
        assert_eq!(config.log.targets, targets, "{value}");
        assert_eq!(config.to_string().parse(), Ok(config));
    }
}

#[test]
fn other_targets_keep_the_default_level_if_none_is_given() {
    assert_eq!(parse("'kv=trace'"), parse("'info,kv=trace'"));
}

#[test]
fn a_wrong_part_is_named() {
    for (value, part) in [
        ("'info,kv=degub'", r#"did you mean "debug"?"#),
        ("'info,kv'", r#"unknown value "kv""#),
        ("'info,kv:debug'", r#""info,mycrate=debug""#),
        ("'=debug'", "target"),
        ("'kv[span]=debug'", r#""kv[span]""#),
        ("'info kv=debug'", r#""info kv""#),
        ("'info;kv=debug'", r#""info;kv""#),
        ("''", "expected"),
        ("[]", "expected"),
    ] {
        let error = format!("log.level = {value}").parse::<Config>();
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with("line 1: log.level: "), "{error}");
        assert!(error.contains(part), "{error}");
    }
}

#[test]
fn targets_set_in_code_are_validated() {
    let mut config = parse("'kv=warn'");
    config.log.targets.push(("kv".into(), Level::Debug));
    assert_eq!(config.validate(), Ok(()));
    config.log.targets.push((String::new(), Level::Debug));
    assert!(config.validate().is_err());
}

#[test]
fn a_reload_replaces_the_targets() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "log.level = 'info,a=debug'").unwrap();
    let mut config = Config::load(&file).unwrap();
    for value in ["'info,b=trace'", "'warn'"] {
        fs::write(&file, format!("log.level = {value}")).unwrap();
        config = config.reload().unwrap();
        assert_eq!(config.log, parse(value).log);
    }
}
