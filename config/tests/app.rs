//! The `[app]` table.

use std::collections::BTreeMap;
use std::fs;

use coreloop_config::Config;
use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct App {
    #[serde(alias = "motd")]
    greeting: String,
    max_users: u16,
    ratio: f64,
    loud: bool,
    pair: (u8, u8),
    mode: Option<Mode>,
    shards: Vec<Shard>,
    names: BTreeMap<u16, String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Mode {
    ReadOnly,
    Cache { size: u32 },
}

#[derive(Debug, PartialEq, Deserialize)]
struct Shard {
    url: String,
}

/// Messages come back without the folder of the file.
fn load<A: DeserializeOwned>(text: &str) -> Result<A, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.toml");
    fs::write(&path, text).unwrap();
    let prefix = format!("{}/", folder.path().display());
    match Config::load_with(path) {
        Ok((_, app)) => Ok(app),
        Err(error) => Err(error.to_string().replace(&prefix, "")),
    }
}

#[test]
fn table_fills_the_users_type() {
    let text = "[app]
        motd = ' hi '
        Max-Users = '12'
        ratio = 2
        loud = 'Yes'
        pair = [1, 2]
        mode.cache.size = 3
        names = { 404 = 'Gone' }
        [[app.shards]]
        url = 'a'";
    let want = App {
        greeting: " hi ".into(),
        max_users: 12,
        ratio: 2.0,
        loud: true,
        pair: (1, 2),
        mode: Some(Mode::Cache { size: 3 }),
        shards: vec![Shard { url: "a".into() }],
        names: [(404, "Gone".into())].into(),
    };
    assert_eq!(load(text), Ok(want));
}

#[test]
fn enum_takes_any_spelling() {
    let app: App = load("app.mode = 'READ_ONLY'").unwrap();
    assert_eq!(app.mode, Some(Mode::ReadOnly));
}

#[test]
fn missing_table_is_an_empty_one() {
    assert_eq!(load(""), Ok(App::default()));
    assert_eq!(
        load::<Shard>("").unwrap_err(),
        r#"a.toml: missing key "url"; add it to [app], or set CORELOOP_APP__URL"#
    );
}

#[test]
fn errors_name_line_and_key() {
    for (line, wanted) in [
        (
            "greting = ''",
            r#"unknown key "greting" in [app]; did you mean "greeting"?"#,
        ),
        (
            "max_users = 70000",
            "app.max_users: expected a whole number from 0 to 65535",
        ),
        (
            "greeting = 1",
            "app.greeting: expected text in quotes, found 1",
        ),
        ("pair = [1, 2, 3]", "app.pair: too many items"),
        (
            "mode = 'readonyl'",
            r#"app.mode: unknown value "readonyl"; did you mean "read-only"?"#,
        ),
        (
            "mode.cache = { size = 1, x = 2 }",
            r#"unknown key "x" in [app.mode.cache]"#,
        ),
        (
            "[[app.shards]]",
            r#"missing key "url"; add it to [app.shards]"#,
        ),
        (
            "threads = 2",
            r#"unknown key "threads" in [app]; it belongs at the top"#,
        ),
    ] {
        let message = load::<App>(&format!("[app]\n\n{line}")).unwrap_err();
        assert!(
            message.starts_with(&format!("a.toml:3: {wanted}")),
            "{message}"
        );
    }
}

#[test]
fn keys_for_a_program_that_reads_none_are_refused() {
    assert_eq!(load("[app]"), Ok(()));
    let error = "[app]\nx = 1".parse::<Config>().unwrap_err();
    assert!(error.to_string().contains("has no settings of its own"));
}

#[test]
fn durations_paths_and_addresses_are_read_like_the_toolkits_own() {
    #[derive(Debug, Deserialize)]
    struct Typed {
        every: std::time::Duration,
        root: std::path::PathBuf,
        to: Vec<coreloop_config::Target>,
    }

    let typed: Typed =
        load("[app]\nevery = '1m 30s'\nroot = 'www'\nto = ['a:1', 'unix:b.sock']").unwrap();
    assert_eq!(typed.every.as_secs(), 90);
    assert!(typed.root.is_absolute() && typed.root.starts_with(std::env::temp_dir()));
    let socket = format!("unix:{}", typed.root.with_file_name("b.sock").display());
    assert_eq!(
        [typed.to[0].to_string(), typed.to[1].to_string()],
        ["a:1", &socket]
    );
    let error = |line| load::<Typed>(&format!("[app]\n{line}")).unwrap_err();
    assert!(error("every = 5").starts_with("a.toml:2: app.every: 5 has no unit"));
    assert!(error("to = ['a']").contains("has no port"));
}
