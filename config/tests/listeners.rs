//! Transports, socket modes and TLS.

use std::fs;

use coreloop_config::{ClientCert, Config, Identity, Listen, Target, Tls};

const TRANSPORTS: &str = r#"
[[listen]]
address = "a:443"

[listen.TLS]
cert = "cert.pem"
key = "/etc/key.pem"
sni = [{ Cert = "b.pem", key = "b.key" }]
alpn = ["h2", "http/1.1"]
client-ca = "ca.pem"
client_cert = "Optional"

[[listen]]
address = "UDP:a:443"

[[listen]]
address = "Unix:app.sock"
mode = 0o660

[[listen]]
address = "unix:@app"
"#;

#[track_caller]
fn assert_refused(fields: &str, wanted: &str) {
    let error = format!("[[listen]]\n{fields}").parse::<Config>();
    let message = error.expect_err(fields).to_string();
    assert!(message.contains(wanted), "{fields}: {message}");
}

#[test]
fn paths_start_at_the_files_folder_and_print_back_equal() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("a.toml"), TRANSPORTS).unwrap();
    let config = Config::load(at("a.toml")).unwrap();

    let mut tls = Tls::new(at("cert.pem"), "/etc/key.pem");
    tls.sni = vec![Identity::new(at("b.pem"), at("b.key"))];
    tls.alpn = vec!["h2".into(), "http/1.1".into()];
    tls.client_ca = Some(at("ca.pem"));
    tls.client_cert = ClientCert::Optional;
    let socket = format!("unix:{}", at("app.sock").display());
    let mut want = ["a:443", "udp:a:443", &socket, "unix:@app"].map(|a| Listen::new("main", a));
    want[0].tls = Some(tls);
    want[2].mode = Some(0o660);
    assert_eq!(config.listen, want);
    assert_eq!(config.validate(), Ok(()));
    assert_eq!(config.to_string().parse(), Ok(config));
}

#[test]
fn list_may_be_empty() {
    let config: Config = "listen = []".parse().unwrap();
    assert_eq!(config.listen, []);
    assert_eq!(config.validate(), Ok(()));
    assert_eq!(config.to_string().parse(), Ok(config));
}

#[test]
fn targets_parse_and_print() {
    let longest = format!("@{}", "a".repeat(107));
    for (text, target) in [
        ("[::1]:80", Target::Tcp("[::1]:80".into())),
        ("udp:localhost:53", Target::Udp("localhost:53".into())),
        ("unix:a b.sock", Target::Unix("a b.sock".into())),
        (&format!("unix:{longest}"), Target::Unix(longest.into())),
    ] {
        assert_eq!(target.to_string(), text);
        assert_eq!(text.parse(), Ok(target));
    }
}

#[test]
fn bad_target_is_shown_its_right_form() {
    for (text, wanted) in [
        ("unix:", "is empty"),
        ("unix:@", "is empty"),
        ("unix:/run/", "is a folder"),
        ("unix:///run/a", r#"write "unix:/run/a""#),
        ("/run/a", r#"write "unix:/run/a""#),
        ("udp:53", r#"write "udp:127.0.0.1:53""#),
        ("udp://a:53", r#"such as "udp:a:53""#),
        ("tcp:a:80", "HOST:PORT for TCP"),
        (&format!("unix:{}", "é".repeat(54)), "at 108 bytes"),
    ] {
        let message = text.parse::<Target>().unwrap_err().to_string();
        assert!(message.starts_with(&format!("{text:?} ")), "{message}");
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn folder_counts_towards_the_length_of_a_socket_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.toml");
    fs::write(&path, format!("listen = 'unix:{}'", "a".repeat(107))).unwrap();
    assert!(
        Config::load(&path)
            .unwrap_err()
            .to_string()
            .contains("too long")
    );
}

#[test]
fn same_socket_twice_is_refused() {
    for (a, b) in [
        ("udp:a:1", "UDP:A:1"),
        ("unix:/a", "unix:/./a"),
        ("unix:@a", "unix:@a"),
    ] {
        assert_refused(
            &format!("address = '{a}'\n[[listen]]\naddress = '{b}'"),
            "twice",
        );
    }
}

#[test]
fn mode_is_octal() {
    for (text, mode) in [
        ("'660'", 0o660),
        ("'0660'", 0o660),
        ("'0o660'", 0o660),
        ("0o660", 0o660),
        ("660", 0o660),
        ("'440'", 0o440),
        ("0o440", 0o440),
        ("0", 0),
    ] {
        let text = format!("listen = {{ address = 'unix:a', mode = {text} }}");
        assert_eq!(
            text.parse::<Config>().unwrap().listen[0].mode,
            Some(mode),
            "{text}"
        );
    }
}

#[test]
fn unclear_or_misplaced_mode_is_refused() {
    for (mode, wanted) in [
        ("420", r#"write "420" or "644""#),
        ("384", r#"write "600""#),
        ("0660", "needs quotes"),
        ("'680'", "octal permissions"),
        ("0o1777", "found 0o1777"),
    ] {
        assert_refused(&format!("address = 'unix:a'\nmode = {mode}"), wanted);
    }
    assert_refused("address = 'unix:@a'\nmode = 600", "line 3: listen.mode: ");
}

#[test]
fn bad_tls_is_refused() {
    assert_refused("tls = true", "a table such as { cert");
    assert_refused("tls.cert = 'c'", r#"listen.tls: missing key "key""#);
    assert_refused("cert = 'c'", "belongs in [listen.tls]");
    assert_refused("address = 'udp:a:1'\ntls = {}", "cannot carry TLS");
    for (line, wanted) in [
        (
            "alnp = []",
            r#"line 5: unknown key "alnp" in [listen.tls]; did you mean "alpn"?"#,
        ),
        ("alpn = ['']", "1 to 255 bytes"),
        (&format!("alpn = ['{}']", "a".repeat(256)), "1 to 255 bytes"),
        ("client_cert = 'required'", "add client_ca"),
        ("client_ca = ''", "expected a path"),
        (
            "sni = [{ key = 'k' }]",
            r#"listen.tls.sni: missing key "cert""#,
        ),
    ] {
        assert_refused(
            &format!("[listen.tls]\ncert = 'c'\nkey = 'k'\n{line}"),
            wanted,
        );
    }
}

#[test]
fn listeners_built_in_code_obey_the_same_rules() {
    let mut config = Config::default();
    config.listen[0].address = "UNIX:a.sock".into();
    config.listen[0].tls = Some(Tls::new("c", "k"));
    assert_eq!(config.validate(), Ok(()));
    config.listen[0].tls.as_mut().unwrap().client_cert = ClientCert::Optional;
    assert!(
        config
            .validate()
            .unwrap_err()
            .to_string()
            .contains("add client_ca")
    );
    config.listen[0].mode = Some(0o1000);
    assert!(
        config
            .validate()
            .unwrap_err()
            .to_string()
            .starts_with("listen.mode: ")
    );
}

#[test]
fn a_priority_prints_back_equal_and_needs_connections() {
    let config: Config = "[[listen]]\npriority = 'High'".parse().unwrap();
    assert_eq!(config.listen[0].priority, coreloop_config::Priority::High);
    assert_eq!(config.to_string().parse::<Config>().unwrap(), config);
    assert_refused("priority = 'hihg'", r#"did you mean "high""#);
    assert_refused(
        "address = 'udp:a:1'\npriority = 'high'",
        "has no connections for priority",
    );
}
