//! Unix sockets.

use crate::harness::*;
use coreloop::Address;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::{fs, process};
use tempfile::TempDir;

struct Place {
    path: PathBuf,
    folder: TempDir,
}

impl Place {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            path: folder.path().join("socket"),
            folder,
        }
    }

    fn address(&self) -> String {
        format!("unix:{}", self.path.display())
    }

    fn listener(&self) -> String {
        format!("[[listen]]\naddress = '{}'\n", self.address())
    }

    fn connect(&self) -> UnixStream {
        patient(UnixStream::connect(&self.path).unwrap())
    }
}

fn patient(stream: UnixStream) -> UnixStream {
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream
}

#[test]
fn the_file_has_its_mode_until_the_shutdown_removes_it() {
    let place = Place::new();
    let server = Embedded::start(&(place.listener() + "mode = '640'"));
    assert_eq!(
        fs::metadata(&place.path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    place.connect().ping();
    server.stop().unwrap();
    assert!(!place.path.exists());
}

#[test]
fn the_service_knows_who_has_connected() {
    let place = Place::new();
    let server = Embedded::start(&place.listener());
    let _client = place.connect();
    let (peer, who) = server.on_conn(server.opened(0), |conn| {
        (conn.peer(), conn.peer_credentials().unwrap())
    });
    assert_eq!(peer, Address::Unix(place.path.clone()));
    let (uid, gid) = (rustix::process::geteuid(), rustix::process::getegid());
    assert_eq!(
        (who.pid, who.uid, who.gid),
        (process::id(), uid.as_raw(), gid.as_raw())
    );

    let tcp = Embedded::start("");
    let (_client, id) = tcp.connect();
    assert_eq!(tcp.on_conn(id, |conn| conn.peer_credentials()), None);
}

#[test]
fn only_a_dead_socket_is_replaced() {
    let place = Place::new();
    let dead = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
    dead.bind(&SockAddr::unix(&place.path).unwrap()).unwrap();
    drop(dead);
    let live = Embedded::start(&place.listener());
    assert_contains(&start_error(&place.listener()), &place.address());
    place.connect().ping();
    live.stop().unwrap();

    fs::write(&place.path, "precious").unwrap();
    assert_contains(&start_error(&place.listener()), &place.address());
    assert_eq!(fs::read_to_string(&place.path).unwrap(), "precious");

    fs::remove_file(&place.path).unwrap();
    symlink("elsewhere", &place.path).unwrap();
    assert_contains(&start_error(&place.listener()), &place.address());
    assert!(place.path.is_symlink());
}

#[test]
fn a_path_in_a_missing_folder_is_named() {
    let mut place = Place::new();
    place.path = place.folder.path().join("absent/socket");
    assert_contains(&start_error(&place.listener()), &place.address());
}

#[test]
fn a_file_that_has_taken_the_sockets_place_is_left_alone() {
    let place = Place::new();
    let first = Embedded::start(&place.listener());
    fs::remove_file(&place.path).unwrap();
    let _second = Embedded::start(&place.listener());
    first.stop().unwrap();
    place.connect().ping();
}

#[test]
fn an_abstract_socket_serves_clients_and_outbound_connections() {
    let unique = Place::new();
    let name = unique.path.to_str().unwrap();
    let server = Embedded::start(&format!("listen = ['unix:@{name}']"));
    let address = SocketAddr::from_abstract_name(name).unwrap();
    patient(UnixStream::connect_addr(&address).unwrap()).ping();
    assert!(!unique.path.exists());
    let id = server.dial(&format!("unix:@{name}").parse().unwrap(), "echo defer\n");
    let [reply] = server.replies();
    assert_eq!(reply.conn(), id);
    assert_eq!(
        server.on_conn(id, |conn| conn.peer().to_string()),
        format!("unix:@{name}")
    );
}

#[test]
fn every_way_of_dispatching_works_and_no_address_limit_applies() {
    for dispatch in ["reuseport", "ip-hash", "round-robin", "least-connections"] {
        let place = Place::new();
        let server = Embedded::start(&format!(
            "threads = 3\ndispatch = '{dispatch}'\nlimits.max_connections_per_ip = 1\n{}",
            place.listener()
        ));
        let mut clients = Vec::from_iter((0..20).map(|_| place.connect()));
        clients.iter_mut().for_each(LineClient::ping);
        server.stop().unwrap();
    }
}

#[test]
fn passed_descriptors_are_closed_and_hold_up_no_input() {
    let place = Place::new();
    let server = Embedded::start(&place.listener());
    let mut client = place.connect();
    assert_eq!(client.ask("pause;echo paused"), "paused");
    let (kept, passed) = UnixStream::pair().unwrap();
    let (fds, mut space) = ([passed.as_fd()], [MaybeUninit::uninit(); 64]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
    sendmsg(
        &client,
        &[IoSlice::new(b"echo 1\n")],
        &mut control,
        SendFlags::empty(),
    )
    .unwrap();
    client.say("echo 2");
    drop(passed);
    server.on_conn(server.opened(0), |conn| conn.resume());
    assert_eq!([client.line(), client.line()], ["1", "2"]);
    assert_eq!(patient(kept).read(&mut [0]).unwrap(), 0);
}

#[test]
fn large_replies_arrive_one_after_another() {
    let place = Place::new();
    let _server = Embedded::start(&place.listener());
    let mut client = place.connect();
    for _ in 0..3 {
        client.say(&format!("fill {}", 4 * MIB));
        client.expect_pattern(4 * MIB);
        client.ping();
    }
    client.say("close");
    client.expect_end();
}
