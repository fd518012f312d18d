//! Several services in one server.

use crate::harness::*;
use coreloop::testing::{Status, TestServer};
use coreloop::{CloseReason, Config, Conn, ConnId, DrainReason, Input, Missing, Result};
use coreloop::{Server, Service, Worker};
use coreloop_tests::Probe;

const LISTENERS: &str =
    "listen = [{ name = 'login' }, { name = 'ops', address = '127.0.0.1:7001' }]";

/// Hands each client to the `Lobby` after its first line.
#[derive(Default)]
struct Login {
    calls: Vec<String>,
}

impl Service for Login {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result {
        conn.after(HOUR, |_, _, _| Err("too slow".into()));
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(name) = input.line(80)? else {
            return Ok(());
        };
        conn.write("welcome\n");
        if name == b"late" {
            let reply = conn.defer();
            conn.after(SECOND, |_, _, _| {
                reply.send("checked\n");
                Ok(())
            });
        }
        conn.hand_to::<Lobby>(str::from_utf8(name)?.into())?;
        assert!(conn.hand_to::<Lobby>("again".into()).is_err());
        match name {
            b"fail" => Err("after the handover".into()),
            _ => Ok(()),
        }
    }

    fn on_eof(&mut self, conn: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result {
        conn.hand_to::<Lobby>("nobody".into())
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, _: (), why: CloseReason) {
        self.calls.push(format!("{why:?}"));
    }
}

/// Answers each line with its client's name. This service has no listener.
#[derive(Default)]
struct Lobby {
    calls: Vec<String>,
}

impl Service for Lobby {
    type Session = String;
    type Event = String;

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<String> {
        Err("no listener".into())
    }

    fn on_ready(&mut self, conn: &mut Conn<Self>, name: &mut String) -> Result {
        writeln!(conn, "{name} is in");
        Ok(())
    }

    fn on_data(&mut self, conn: &mut Conn<Self>, name: &mut String, input: &mut Input) -> Result {
        if let Some(line) = input.line(80)? {
            writeln!(conn, "{name}: {}", line.escape_ascii());
        }
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut Conn<Self>, _: &mut String, rest: &mut Input) -> Result {
        conn.write(rest.take_all());
        conn.close();
        Ok(())
    }

    fn on_event(&mut self, _: &mut Worker<Self>, text: String) {
        self.calls.push(text);
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, name: String, why: CloseReason) {
        self.calls.push(format!("{name}: {why}"));
    }

    fn on_reload(&mut self, _: &mut Worker<Self>, config: &Config) -> Result {
        self.calls
            .push(format!("max_pending {}", config.limits.max_pending));
        Ok(())
    }

    fn on_drain_start(&mut self, worker: &mut Worker<Self>, why: DrainReason) {
        assert!(worker.is_draining() && worker.handle().is_draining());
        self.calls
            .push(format!("{why:?} with {}", worker.connections().len()));
    }

    fn on_drain(&mut self, conn: &mut Conn<Self>, _: &mut String) -> Result {
        conn.write("goodbye\n");
        Ok(())
    }

    fn on_panic(&mut self, _: &mut Worker<Self>, message: &str) -> Result {
        self.calls.push(message.into());
        Ok(())
    }
}

/// Refuses every reload.
struct RefusesReload;

impl Service for RefusesReload {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> Result {
        Ok(())
    }

    fn on_reload(&mut self, _: &mut Worker<Self>, _: &Config) -> Result {
        Err("never".into())
    }
}

fn builder(toml: &str) -> Server {
    Server::new(toml.parse().unwrap())
        .service(|_| Ok(Lobby::default()))
        .on("login", |_| Ok(Login::default()))
        .on("ops", |_| Ok(Probe::default()))
}

fn servers(toml: &str) -> impl Iterator<Item = TestServer> {
    let toml = format!("{LISTENERS}\n{toml}");
    seeds().map(move |seed| TestServer::from_server(builder(&toml), seed).unwrap())
}

fn lobby_calls(server: &TestServer, worker: usize) -> Vec<String> {
    server.with_service(worker, |lobby: &mut Lobby, _| {
        std::mem::take(&mut lobby.calls)
    })
}

#[test]
fn a_connection_is_handed_over_with_its_input_and_output_and_without_its_timers() {
    for server in servers("threads = 1") {
        let (client, ops) = (
            server.connect_to("login", None),
            server.connect_to("ops", None),
        );
        client.send("ann\none\ntw");
        ping(&ops);
        assert_eq!(client.read_text(), "welcome\nann is in\nann: one\n");
        assert_eq!(ask(&client, "o"), "ann: two\n");
        server.advance(2 * HOUR);
        assert_eq!(ask(&client, "three"), "ann: three\n");
        drop(client);
        assert_eq!(lobby_calls(&server, 0), ["ann: closed by the peer"]);
        server.with_service(0, |login: &mut Login, _| {
            assert_eq!(login.calls, ["HandedOver"])
        });
    }
}

#[test]
fn both_sessions_get_on_close_if_the_connection_fails_during_a_handover() {
    for server in servers("threads = 1") {
        let client = server.connect();
        assert_eq!(ask(&client, "fail"), "welcome\n");
        assert_eq!(lobby_calls(&server, 0), ["fail: after the handover"]);
        server.with_service(0, |login: &mut Login, _| {
            assert_eq!(login.calls, ["HandedOver"])
        });
    }
}

#[test]
fn a_service_reaches_another_directly_and_by_post() {
    for server in servers("") {
        server.with_service(0, |_: &mut Login, worker| {
            let back = worker.with_service(|lobby: &mut Lobby, worker| {
                lobby.calls.push("direct".into());
                worker.with_service(|_: &mut Login, _| ())
            });
            let why = |result: Result| result.unwrap_err().downcast_ref().copied();
            assert_eq!(why(back.unwrap()), Some(Missing::Busy));
            let mut lobby = worker.service::<Lobby>().unwrap();
            lobby.send(1, "posted".into()).unwrap();
            lobby.handle().broadcast(|| "to all".into()).unwrap();
            let panicked = worker.with_service(|_: &mut Lobby, _| panic!("in a call"));
            assert_eq!(why(panicked), Some(Missing::Panicked));
        });
        assert_eq!(lobby_calls(&server, 0), ["direct", "in a call", "to all"]);
        let mut calls = lobby_calls(&server, 1);
        calls.sort();
        assert_eq!(
            (calls, server.take_panics()),
            (vec!["posted".into(), "to all".into()], 1)
        );
    }
}

#[test]
fn any_service_can_write_to_a_connection_but_only_its_own_gets_the_session() {
    for server in servers("threads = 1") {
        let client = server.connect();
        let ids = server.with_service(0, |_: &mut Login, worker| worker.connections());
        server.with_service(0, |_: &mut Lobby, worker| {
            assert_eq!(
                (worker.connections(), worker.handle().connection_count()),
                (vec![], 1)
            );
            assert_eq!(worker.with(ids[0], |_, _| ()), Err(Missing::OtherService));
            worker.stream(ids[0]).unwrap().write("hello");
        });
        assert_eq!(client.read_text(), "hello");
    }
}

#[test]
fn a_mistake_in_the_names_or_types_is_named() {
    let error = |server| {
        TestServer::from_server(server, None)
            .unwrap_err()
            .to_string()
    };
    let start = "cannot match the services to the listeners: ";
    assert_eq!(
        error(builder(&LISTENERS.replace("ops", "opps"))),
        format!(
            r#"{start}there is a service for "ops", but no [[listen]] has that name; the settings have "login", "opps""#
        )
    );
    assert_eq!(
        error(builder(&LISTENERS.replace(
            "]",
            ", { name = 'api', address = '127.0.0.1:7002' }]"
        ))),
        format!(
            r#"{start}the [[listen]] named "api" has no service; there are services for "login", "ops""#
        )
    );
    let twice = builder(LISTENERS).on("ops", |_| Ok(RefusesReload));
    assert_eq!(
        error(twice),
        format!(r#"{start}there are two services for "ops""#)
    );

    let server = builder(LISTENERS).service(|_| Ok(Probe::default()));
    let server = TestServer::from_server(server, None).unwrap();
    server.with_service(0, |_: &mut Login, worker| {
        let missing = worker.service::<RefusesReload>().unwrap_err().to_string();
        assert!(
            missing
                .starts_with("the server has no service simulated::services::RefusesReload; its")
        );
        let ambiguous = worker.service::<Probe>().unwrap_err().to_string();
        assert!(ambiguous.starts_with("several services are a coreloop_tests::Probe"));
    });
}

#[test]
fn a_full_listener_locks_no_other_out() {
    for server in servers("limits.max_connections = 3") {
        let public = [(); 4].map(|()| server.connect());
        assert_eq!(ask(&public[3], "dan"), "");
        ping(&server.connect_to("ops", None));
        assert_eq!(public[3].read_text(), "");
        public[0].reset();
        assert_eq!(public[3].read_text(), "welcome\ndan is in\n");
    }
}

#[test]
fn a_listener_has_limits_and_timeouts_of_its_own_which_a_reload_changes() {
    let settings = |idle| {
        let own = format!(
            "'127.0.0.1:7001', limits = {{ max_frame = 10, max_connections = 2 }}, timeouts.idle = '{idle}'"
        );
        LISTENERS.replace("'127.0.0.1:7001'", &own) + "\ntimeouts.idle = '1m'"
    };
    for seed in seeds() {
        let server = TestServer::from_server(builder(&settings("off")), seed).unwrap();
        let [patient, talker, waiting] = [(); 3].map(|()| server.connect_to("ops", None));
        assert_eq!(ask(&waiting, "echo 1"), "");
        assert_eq!(
            (ask(&talker, "echo too long"), talker.status()),
            ("".into(), Status::Closed)
        );
        drop(talker);
        assert_eq!(waiting.read_text(), "1\n");
        assert_eq!(
            end_after(&server, &server.connect(), MINUTE),
            Status::Closed
        );
        server.reload_with(settings("1h").parse().unwrap()).unwrap();
        assert_eq!(end_after(&server, &patient, HOUR - MINUTE), Status::Closed);
    }
}

#[test]
fn a_reload_that_one_service_refuses_is_taken_back_from_the_others() {
    let new = || {
        format!("{LISTENERS}\nlimits.max_pending = 7")
            .parse()
            .unwrap()
    };
    let max_pending = |server: &TestServer| {
        server.with_service(1, |_: &mut Lobby, worker| {
            worker.config().limits.max_pending
        })
    };
    let server =
        TestServer::from_server(builder(LISTENERS).service(|_| Ok(RefusesReload)), None).unwrap();
    assert_eq!(
        server.reload_with(new()).unwrap_err().to_string(),
        "cannot reload the service: never"
    );
    assert_eq!(
        lobby_calls(&server, 0),
        ["max_pending 7", "max_pending 1024"]
    );
    assert_eq!(
        (lobby_calls(&server, 1), max_pending(&server)),
        (vec![], 1024)
    );
    assert_eq!(
        metric(&server, "reloads_total", &[("outcome", "failed")]),
        1
    );

    let server = TestServer::from_server(builder(LISTENERS), None).unwrap();
    server.reload_with(new()).unwrap();
    assert_eq!(
        (lobby_calls(&server, 1), max_pending(&server)),
        (vec!["max_pending 7".into()], 7)
    );
    assert_eq!(metric(&server, "reloads_total", &[("outcome", "ok")]), 1);
}

#[test]
fn a_drain_tells_each_service_first_and_a_connection_that_is_handed_over_again() {
    for server in servers("threads = 1") {
        let [early, late] = [(); 2].map(|()| server.connect());
        ask(&early, "ann");
        late.send("bo");
        server.shutdown();
        assert_eq!(lobby_calls(&server, 0), ["Stop with 1"]);
        assert_eq!(early.read_text(), "goodbye\n");
        assert_eq!(ask(&late, "b"), "welcome\nbob is in\ngoodbye\n");
        assert_eq!(late.status(), Status::Open);
    }
}

#[test]
fn a_handover_keeps_the_end_of_input_and_a_reply_that_a_timer_holds() {
    for seed in seeds() {
        let server = Server::new(Config::default()).service(|_| Ok(Lobby::default()));
        let server =
            TestServer::from_server(server.on("main", |_| Ok(Login::default())), seed).unwrap();
        let (short, late) = (server.connect(), server.connect());
        short.send("hi");
        short.shutdown_write();
        assert_eq!(
            (short.read_text(), short.status()),
            ("nobody is in\nhi".into(), Status::Closed)
        );
        late.send("late\nnext\n");
        server.advance(SECOND);
        assert_eq!(
            late.read_text(),
            "welcome\nchecked\nlate is in\nlate: next\n"
        );
    }
}
