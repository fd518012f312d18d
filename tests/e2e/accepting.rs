//! Listening, accepting, and the choice of a worker.

use crate::harness::*;
use socket2::{Domain, Socket, Type};
use std::collections::HashSet;
use std::fs;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

const ACCEPTORS: [&str; 2] = ["threads = 2\n", "threads = 2\ndispatch = 'reuseport'\n"];

#[test]
fn out_of_descriptors_it_waits_quietly_and_goes_on() {
    for toml in ACCEPTORS {
        let mut server = Program::after_script("ulimit -n 64", PROBE).serve(toml);
        let clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
        server.await_log("new clients wait");
        server.await_sleep(200);
        for client in &clients {
            client.say("echo served");
            client.end_output();
        }
        clients
            .into_iter()
            .for_each(|mut client| assert_eq!(client.line(), "served"));
        assert!(server.terminate().lines().count() < 15);
    }
}

#[test]
fn accepting_resumes_after_the_system_refused_a_descriptor() {
    use rustix::process::{Resource, Rlimit, prlimit};
    for toml in ACCEPTORS {
        let mut server = Process::probe(toml);
        let none = Rlimit {
            current: Some(3),
            ..rustix::process::getrlimit(Resource::Nofile)
        };
        let before = prlimit(Some(server.pid()), Resource::Nofile, none).unwrap();
        let mut client = server.connect();
        server.await_log("cannot accept");
        client.expect_silence();
        prlimit(Some(server.pid()), Resource::Nofile, before).unwrap();
        client.ping();
        drop(client);
        assert!(server.terminate().matches("cannot accept").count() < 4);
    }
}

#[test]
fn a_storm_of_resets_leaks_no_descriptor() {
    for toml in ACCEPTORS {
        let server = Process::probe(toml);
        let before = server.open_files();
        (0..2000).for_each(|_| server.connect().reset());
        server.connect().ping();
        wait_until("the sockets to close", || server.open_files() == before);
    }
}

#[test]
fn a_limit_of_one_serves_everybody_one_at_a_time() {
    for toml in ACCEPTORS {
        let server = Embedded::start(&format!("{toml}limits.max_connections = 1"));
        (0..100).for_each(|_| Client::connect(server.address()).ping());

        let (first, _) = server.connect();
        let mut waiting: Vec<_> = (0..20).map(|_| Client::connect(server.address())).collect();
        for client in &waiting {
            client.say("echo served");
            client.end_output();
        }
        waiting[0].expect_silence();
        assert_eq!(server.call_log().opened.len(), 101);
        drop(first);
        waiting
            .iter_mut()
            .for_each(|client| assert_eq!(client.line(), "served"));
    }
}

#[test]
fn a_socket_on_its_way_to_a_busy_worker_counts_toward_the_limit() {
    let server = Process::probe("threads = 1\nlimits.max_connections = 3");
    let before = server.open_files();
    let blocker = server.connect();
    blocker.say("log 1;block 600000");
    server.await_log("numbered");
    let _waiting: Vec<_> = (0..20).map(|_| server.connect()).collect();
    server.await_sleep(100);
    assert_eq!(server.open_files(), before + 3);
}

#[test]
fn clients_that_connect_to_a_stopped_process_are_served() {
    let backlog = fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap_or_default();
    if backlog.trim().parse().unwrap_or(0) < 1000 {
        return skip("1,000 waiting clients", "net.core.somaxconn is lower");
    }
    if !allow_sockets(1000) {
        return;
    }
    let server = Process::probe("threads = 2");
    server.freeze();
    let mut clients: Vec<_> = (0..1000).map(|_| server.connect()).collect();
    server.signal(Signal::CONT);
    clients.iter_mut().for_each(Client::ping);
}

#[test]
fn least_connections_stays_even_when_every_fourth_client_stays() {
    let server = Embedded::start("threads = 4");
    let (mut live, mut staying) = ([0; 4], Vec::new());
    for n in 0..80 {
        let (client, id) = server.connect();
        if n % 4 == 0 {
            live[id.worker()] += 1;
            staying.push(client);
        } else {
            drop(client);
            server.close_reason(id);
            server.on_worker(id.worker(), |_, _| {}); // The turn that frees its seat is over.
        }
    }
    assert_eq!(live, [5; 4]);
}

#[test]
fn round_robin_takes_the_workers_in_turn() {
    let server = Embedded::start("threads = 3\ndispatch = 'round-robin'");
    let _stays = server.connect();
    assert_eq!(
        [(); 6].map(|()| server.connect().1.worker()),
        [1, 2, 0, 1, 2, 0]
    );
}

#[test]
fn ip_hash_keeps_each_address_on_one_worker() {
    let server = Embedded::start("threads = 3\ndispatch = 'ip-hash'");
    let worker_of = |host| {
        let source = SocketAddr::from(([127, 0, 0, host], 0)).into();
        server
            .admit(|address| Client::prepared(address, |socket| socket.bind(&source).unwrap()))
            .1
            .worker()
    };
    let workers: Vec<_> = (1..=24).map(worker_of).collect();
    assert_eq!(workers, Vec::from_iter((1..=24).map(worker_of)));
    assert_eq!(HashSet::<usize>::from_iter(workers).len(), 3);
}

#[test]
fn reuseport_reaches_every_worker() {
    let server = Embedded::start("threads = 3\ndispatch = 'reuseport'");
    let mut seen = HashSet::new();
    wait_until("all workers to answer", || {
        seen.insert(Client::connect(server.address()).ask("worker"));
        seen.len() == 3
    });
}

#[test]
fn a_second_server_on_the_port_fails_and_names_it() {
    for toml in ACCEPTORS {
        let first = Process::probe(toml);
        let address = first.address().to_string();
        let mut second = Program::new(PROBE)
            .config(toml)
            .args(&["--listen", &address])
            .spawn();
        assert_eq!(second.exit_code(), Some(1));
        assert_contains(
            &second.log(),
            &format!("cannot listen on {address}: Address already in use"),
        );
        first.connect().ping();
    }
}

#[test]
fn both_wildcards_share_a_port() {
    if TcpListener::bind("[::1]:0").is_err() {
        return skip("two families on one port", "there is no IPv6 loopback");
    }
    for toml in ACCEPTORS {
        // Bound and not listening, this keeps the port from others and lets the server have it.
        let holder = Socket::new(Domain::IPV6, Type::STREAM, None).unwrap();
        holder.set_only_v6(false).unwrap();
        holder.set_reuse_address(true).unwrap();
        holder
            .bind(&SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)).into())
            .unwrap();
        let port = holder.local_addr().unwrap().as_socket().unwrap().port();
        let server = Embedded::start(&format!("{toml}listen = ['0.0.0.0:{port}', '[::]:{port}']"));
        for address in [
            (Ipv4Addr::LOCALHOST, port).into(),
            (Ipv6Addr::LOCALHOST, port).into(),
        ] {
            server.admit(|_| Client::connect(address)).0.ping();
        }
    }
}

#[test]
fn a_service_tells_its_listeners_apart_by_name() {
    let names = ["main", "ops", "main"];
    let tables =
        names.map(|name| format!("[[listen]]\nname = '{name}'\naddress = '127.0.0.1:0'\n"));
    for toml in ACCEPTORS {
        let server = Embedded::start(&format!("{toml}{}", tables.concat()));
        assert_eq!(server.running.addresses().len(), 3);
        for (address, name) in server.running.addresses().iter().zip(names) {
            let (_client, id) = server.admit(|_| Client::connect(address.socket_addr().unwrap()));
            let is = |name| {
                server.on_conn(id, move |conn| {
                    conn.listener().unwrap() == conn.worker().listener(name).unwrap()
                })
            };
            assert_eq!([is("main"), is("ops")], [name == "main", name == "ops"]);
        }
        let unknown = server.on_worker(0, |_, worker| worker.listener("admin"));
        assert_contains(&unknown.unwrap_err().to_string(), "admin");
    }
}
