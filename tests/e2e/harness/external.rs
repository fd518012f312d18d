//! Programs that are not part of this project, and that a machine may lack.

use super::{Process, Program, skip, wait_until};
use socket2::{Domain, Socket, Type};
use std::net::{SocketAddr, TcpStream};
use std::{env, fs, thread};

/// The program of this name. If there is none, this says what is skipped, and the test should
/// return. With `TESTS_SKIP_NOTHING` set, the test fails instead.
#[track_caller]
pub(crate) fn external_program(name: &str) -> Option<Program> {
    let path = env::var_os("PATH").unwrap_or_default();
    // Debian keeps servers where a user's PATH doesn't look.
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let folders = env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .chain(postgres.flatten().map(|version| version.path().join("bin")));
    let found = folders
        .map(|folder| folder.join(name))
        .find(|file| file.is_file());
    if found.is_none() {
        let why = format!("{name} is not installed");
        assert!(
            env::var_os("TESTS_SKIP_NOTHING").is_none(),
            "{why}, and TESTS_SKIP_NOTHING is set"
        );
        skip(thread::current().name().unwrap_or("a test"), &why);
    }
    Some(Program::new(found?.to_str().unwrap()))
}

/// Keeps a free port from other tests while its backend restarts. The socket doesn't listen, so a
/// server that sets `SO_REUSEADDR` can bind the port too.
pub(crate) fn reserve_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket
        .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
        .unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Starts an empty Redis on a reserved port. The caller has checked that it is installed.
pub(crate) fn redis_server(address: SocketAddr) -> Process {
    let port = address.port().to_string();
    let options = ["--bind", "127.0.0.1", "--port", &port, "--save", ""];
    let redis = external_program("redis-server")
        .unwrap()
        .args(&options)
        .spawn();
    wait_until("Redis", || TcpStream::connect(address).is_ok());
    redis
}
