//! New settings for a server that runs.

use crate::harness::web::{HTTP, web_server};
use crate::harness::*;
use std::fs;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

const BASE: &str = "threads = 1\npin = false\n";

fn with(toml: &str) -> String {
    format!("{BASE}{toml}")
}

#[test]
fn timeouts_apply_to_open_connections_unless_the_service_has_set_its_own() {
    let server = Process::probe(&with("[timeouts]\nidle = '1h'"));
    let (mut exempt, mut plain) = (server.connect(), server.connect());
    exempt.execute("never-idle");
    plain.ping();
    server.reload(&with("[timeouts]\nidle = '50ms'"));
    plain.expect_end();
    exempt.expect_silence();
    exempt.ping();
}

#[test]
fn limits_apply_to_open_connections() {
    let server = Process::probe(&with(ADMIN));
    let mut client = server.connect();
    client.ping();
    server.reload(&with(&format!("{ADMIN}[limits]\nmax_frame = 100")));
    client.send([b'x'; 200]);
    wait_until("the close", || {
        metric(
            server.admin(),
            "coreloop_closes_total{reason=\"frame_too_large\"",
        ) == 1.0
    });
}

#[test]
fn a_higher_connection_limit_admits_those_who_wait() {
    for dispatch in ["round-robin", "reuseport"] {
        let toml = |max| {
            with(&format!(
                "dispatch = '{dispatch}'\n[limits]\nmax_connections = {max}"
            ))
        };
        let server = Process::probe(&toml(1));
        let (mut first, mut second) = (server.connect(), server.connect());
        first.ping();
        second.say("echo in");
        server.await_log("at limits.max_connections");
        server.reload(&toml(2));
        assert_eq!(second.line(), "in");
    }
}

#[test]
fn the_log_changes_its_level_and_its_file() {
    let server = Process::probe(BASE);
    server.connect().ping();
    server.reload(&with("[log]\nlevel = 'debug'\nfile = 'server.log'"));
    wait_until("the new file", || {
        server.read("server.log").contains("reloaded")
    });
    let client = server.connect();
    let opened = format!("peer={}", client.address());
    wait_until("a debug line", || {
        server.read("server.log").contains(&opened)
    });
    assert!(!server.read("stderr").contains("DEBUG"));
}

#[test]
fn the_log_is_rotated_while_the_settings_are_broken() {
    let server = Process::probe(&with("[log]\nfile = 'server.log'"));
    fs::rename(server.path("server.log"), server.path("old.log")).unwrap();
    server.write("server.toml", "threads =");
    server.signal(Signal::HUP);
    wait_until("the new file", || server.path("server.log").exists());
    server.connect().execute("log 1");
    server.await_log("numbered");
}

#[test]
fn any_fault_gets_one_error_and_changes_nothing() {
    let mut server = Process::probe(BASE);
    let faults = [
        ("[timeouts]\nidel = '1s'", "server.toml:6: unknown key"),
        ("[timeouts", "server.toml:5"),
        ("[app]\ncolour = 'red'", "colour"),
        ("[log]\nfile = 'missing/server.log'", "missing/server.log"),
        (
            "[[listen]]\ntls = { cert = 'no.pem', key = 'no.key' }",
            "no.pem",
        ),
    ];
    for (fault, named) in faults {
        assert_contains(
            &server.fail_to_reload(&with(&format!("[limits]\nmax_frame = 4\n{fault}"))),
            named,
        );
        let mut client = server.connect();
        client.send("echo more than four");
        client.expect_silence();
        assert_eq!(client.ask(""), "more than four");
    }
    server.remove("server.toml");
    assert_contains(
        &server.signal_and_await(Signal::HUP, "cannot reload"),
        "server.toml",
    );
    server.reload(BASE);
    assert_eq!(
        server.terminate().matches("ERROR").count(),
        faults.len() + 1
    );
}

#[test]
fn keys_that_need_a_restart_are_named_and_stay() {
    let server = Process::probe(BASE);
    server.reload(&format!(
        "threads = 2\npin = true\ndispatch = 'ip-hash'\n[[listen]]\nname = 'other'\n{ADMIN}[log]\nformat = 'json'\nmax_delay = '1s'\noverflow = 'wait'"
    ));
    for key in [
        "threads",
        "pin",
        "dispatch",
        "listen",
        "admin.address",
        "log.format",
        "log.max_delay",
        "log.overflow",
    ] {
        assert_eq!(
            server.lines(&format!("a restart key=\"{key}\"")).len(),
            1,
            "{key}"
        );
    }
    assert_eq!(server.connect().ask("worker"), "0");
}

#[test]
fn flags_and_variables_still_override_the_file() {
    let program = Program::new(PROBE).env("CORELOOP_LOG__LEVEL", "info");
    let server = program.args(&["--threads", "1"]).serve("");
    server.reload("threads = 3\nlisten = ['127.0.0.1:1']\n[log]\nlevel = 'off'");
    assert!(server.lines("WARN").is_empty());
}

#[test]
fn listeners_with_relative_paths_are_recognized() {
    let toml = |more| {
        with(&format!(
            "[[listen]]\naddress = '127.0.0.1:0'\n[[listen]]\naddress = 'unix:app.sock'\n{more}\n[admin]\naddress = 'unix:admin.sock'"
        ))
    };
    let server = Program::new(PROBE).config(&toml("")).started();
    server.reload(&toml("proxy_protocol = true"));
    assert_eq!(server.lines("WARN"), [""; 0]);
    let mut client = UnixStream::connect(server.path("app.sock")).unwrap();
    assert_eq!(
        client.ask("PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\npeer"),
        "192.0.2.1:1"
    );
}

#[test]
fn a_handle_reloads_the_file_or_other_settings() {
    let server = Process::probe(BASE);
    server.connect().execute("reload");
    server.await_log(": reloaded");

    let server = Embedded::start("");
    let (_client, id) = server.connect();
    let mut invalid = settings("");
    invalid.limits.max_frame = 0;
    assert_contains(
        &server.running.reload_with(invalid).unwrap_err().to_string(),
        "max_frame",
    );
    server
        .running
        .reload_with(settings("[timeouts]\nidle = '10ms'"))
        .unwrap();
    assert_eq!(server.close_reason(id), "IdleTimeout");
}

#[test]
fn a_certificate_is_replaced_under_load() {
    let authority = Arc::new(Authority::new());
    let toml = format!("threads = 2\n{}", authority.listener(""));
    let server = Process::probe(&toml);
    let (address, trusted) = (server.address(), authority.clone());
    let shown = move || {
        let mut client = trusted.connect(address);
        client.ping();
        client.conn.peer_certificates().unwrap()[0].clone()
    };
    let (mut old, newcomer) = (authority.connect(address), shown.clone());
    let load = Load::default()
        .with(move || old.ping())
        .with(move || _ = newcomer());
    for _ in 0..3 {
        load.progress();
        let certificate = authority.issue("localhost");
        assert_ne!(shown(), certificate);
        server.reload(&toml);
        (0..4).for_each(|_| assert_eq!(shown(), certificate));
    }
    let last = shown();
    authority.issue("other");
    fs::copy(authority.path("other.key"), authority.path("localhost.key")).unwrap();
    assert_contains(&server.fail_to_reload(&toml), "localhost.");
    assert_eq!(shown(), last);
    load.finish();
}

#[test]
fn a_file_that_is_cut_short_takes_no_protection_away() {
    let authority = Authority::new();
    let address = "[[listen]]\naddress = '127.0.0.1:0'\n";
    let cases = [
        (authority.listener(""), address.into(), "tls,"),
        (
            authority.listener("client_ca = '$/ca.pem'"),
            authority.listener(""),
            "tls.client_ca,",
        ),
        (
            format!("{address}proxy_protocol = true"),
            address.into(),
            "proxy_protocol,",
        ),
    ];
    for (whole, cut, key) in cases {
        let server = Process::probe(&whole);
        assert_contains(&server.fail_to_reload(&cut), &format!("would lose {key}"));
        server.reload(&whole);
    }
}

#[test]
fn the_web_server_follows_its_root_and_may_refuse() {
    let program = Program::new(HTTP);
    for root in ["one", "two"] {
        fs::create_dir(program.path(root)).unwrap();
        fs::write(program.path(root).join("page"), root).unwrap();
    }
    let toml = |root| format!("threads = 2\ndispatch = 'round-robin'\n[app]\nroot = '{root}'\n");
    let server = program.serve(&toml("one"));
    let mut clients = [server.connect(), server.connect()];
    let mut expect = |text| {
        clients
            .iter_mut()
            .for_each(|client| assert_eq!(client.get("/page", "").text(), text))
    };
    expect("one");
    server.reload(&toml("two"));
    expect("two");
    assert_contains(
        &server.fail_to_reload(&(toml("three") + "[[listen]]\nproxy_protocol = true")),
        "three",
    );
    expect("two");
    assert_eq!(fetch(server.address(), "/page").text(), "two");
}

#[test]
fn a_burst_of_signals_ends_with_the_last_file() {
    let server = web_server("");
    (0..50).for_each(|_| server.signal(Signal::HUP));
    server.write("next.toml", &with("[app]\nroot = '.'"));
    fs::rename(server.path("next.toml"), server.path("server.toml")).unwrap();
    server.signal(Signal::HUP);
    wait_until("the root", || {
        fetch(server.address(), "/server.toml").status == 200
    });
}

#[test]
fn the_proxy_follows_its_upstreams_and_keeps_its_connections() {
    let (old, new) = (Upstream::new(), Upstream::new());
    let toml = |to: &Upstream| {
        with(&format!(
            "[app]\nupstream = ['{}']\ncheck_interval = '1h'",
            to.address()
        ))
    };
    let server = Program::new(env!("CARGO_BIN_EXE_tested-proxy")).serve(&toml(&old));
    let (early, mut served) = (server.connect(), old.accept());
    server.reload(&toml(&new));
    assert_contains(
        &server.fail_to_reload(&with("[app]\nupstream = []")),
        "at least one upstream",
    );
    for _ in 0..3 {
        let late = server.connect();
        late.say("late");
        assert_eq!(new.accept().line(), "late");
    }
    early.say("early");
    assert_eq!(served.line(), "early");
}
