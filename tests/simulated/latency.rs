//! `spin` and priorities on the test server.

use crate::harness::*;
use coreloop::testing::TestServer;
use coreloop::{Priority, Server, Service};
use coreloop_tests::ledger::Ledger;
use coreloop_tests::{Probe, Session};

const HIGH: &str = "listen = [{ priority = 'high' }]";

fn priorities<S: Service>(server: &TestServer<S>) -> Vec<Priority> {
    server.with(0, |_, worker| {
        let ids = worker.connections().into_iter();
        Vec::from_iter(ids.map(|id| worker.stream(id).unwrap().priority()))
    })
}

#[test]
fn spin_changes_nothing_in_virtual_time() {
    for server in probes("spin = '1h'\ntimeouts.idle = '1m'") {
        let peer = server.connect();
        ping(&peer);
        assert_ne!(
            end_after(&server, &peer, MINUTE),
            coreloop::testing::Status::Open
        );
    }
}

#[test]
fn a_services_choice_outlasts_reloads_and_upgrades_and_the_others_follow_their_listener() {
    use Priority::{High, Normal};
    let config = |toml: &str| format!("threads = 1\n{toml}").parse().unwrap();
    let server = TestServer::new(config(HIGH), Ledger::new).unwrap();
    let _clients = [(); 3].map(|()| server.connect());
    server.with(0, |_, worker| {
        for (id, priority) in worker.connections().into_iter().zip([High, Normal]) {
            worker.stream(id).unwrap().set_priority(priority);
        }
    });
    assert_eq!(priorities(&server), [High, Normal, High]);
    server.reload_with(config("")).unwrap();
    assert_eq!(priorities(&server), [High, Normal, Normal]);
    server.upgrade(config(HIGH), Ledger::new).unwrap();
    assert_eq!(priorities(&server), [High, Normal, High]);
    server.upgrade(config(""), Ledger::new).unwrap();
    assert_eq!(priorities(&server), [High, Normal, Normal]);
}

#[test]
fn a_priority_outlasts_a_handover() {
    let server = Server::new("threads = 1".parse().unwrap())
        .on("main", Ledger::new)
        .service(|_| Ok(Probe::default()));
    let server = TestServer::from_server(server, None).unwrap();
    let peer = server.connect();
    let id = server.with_service(0, |_: &mut Ledger, worker| {
        let id = worker.connections()[0];
        let handed = worker.with(id, |conn, _| {
            conn.set_priority(Priority::High);
            conn.hand_to::<Probe>(Session::default()).unwrap();
        });
        handed.map(|()| id).unwrap()
    });
    ping(&peer);
    let priority = server.with_service(0, |_: &mut Probe, worker| {
        worker.stream(id).unwrap().priority()
    });
    assert_eq!(priority, Priority::High);
}

#[test]
fn postponed_output_reaches_every_client_through_an_upgrade() {
    for seed in seeds() {
        let toml = format!("threads = 1\n{HIGH}");
        let server = start(seed, &toml, Ledger::new);
        let clients = Vec::from_iter((0..200).map(|_| server.connect()));
        server.with(0, |_, worker| {
            for id in worker.connections() {
                let mut stream = worker.stream(id).unwrap();
                stream.set_priority(Priority::Normal);
                stream.write("news\n");
            }
        });
        server.upgrade(toml.parse().unwrap(), Ledger::new).unwrap();
        assert!(clients.iter().all(|client| client.read_text() == "news\n"));
    }
}
