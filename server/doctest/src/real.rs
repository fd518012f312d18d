//! Files, threads and sockets, for the examples that a test server cannot run.

use crate::app::App;
use coreloop::{ClientTls, Config, Endpoint, Input, Result, Running, Server, Stream, task};
use rustix::process::{Signal, getpid, kill_process};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs};
use tempfile::TempDir;

/// How long an example waits for something that should happen at once.
const PATIENCE: Duration = Duration::from_secs(60);
const ONE_WORKER: &str = "threads = 1\npin = false\n";

/// Makes a temporary folder the current one. It holds `cert.pem` and `key.pem` for the name
/// `localhost`, and a `server.toml` that listens on the Unix socket `server.sock`.
pub fn enter_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    env::set_current_dir(&folder).unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write("cert.pem", identity.cert.pem()).unwrap();
    fs::write("key.pem", identity.signing_key.serialize_pem()).unwrap();
    let settings = format!("{ONE_WORKER}[[listen]]\naddress = 'unix:server.sock'");
    fs::write("server.toml", settings).unwrap();
    folder
}

/// Settings for one worker, which listens on a free port.
pub fn any_port() -> Config {
    let settings = format!("{ONE_WORKER}[[listen]]\naddress = '127.0.0.1:0'");
    settings.parse().unwrap()
}

/// A real server whose [`App`] calls `on_data`.
pub fn start_stream(
    config: Config,
    on_data: fn(&mut Stream, &mut Input) -> Result,
) -> Running<App> {
    Server::new(config)
        .start(move |_| Ok(App::with_stream(on_data)))
        .unwrap()
}

/// Settings for one worker, with TLS on a free port. Call [`enter_folder`] first.
pub fn any_tls_port() -> Config {
    let mut config = any_port();
    config.listen[0].tls = Some(coreloop::config::Tls::new("cert.pem", "key.pem"));
    config
}

/// The endpoint of a server on [`any_tls_port`].
pub fn tls_endpoint<S>(server: &Running<S>) -> Endpoint {
    let tls = ClientTls::default()
        .authorities("cert.pem")
        .server_name("localhost");
    let endpoint: Endpoint = server.address().to_string().parse().unwrap();
    endpoint.tls(&tls).unwrap()
}

/// Connects to `endpoint` from a server of its own, sends `request`, and returns the first line of
/// the answer.
pub fn ask(endpoint: &Endpoint, request: &'static str) -> String {
    let client = Server::new(any_port())
        .start(|_| Ok(App::default()))
        .unwrap();
    let (endpoint, (sender, answer)) = (endpoint.clone(), mpsc::channel());
    let exchange = async move {
        let mut conn = task::connect(&endpoint).await.unwrap();
        conn.write(request);
        sender.send(conn.line(1024).await.unwrap()).unwrap();
    };
    client.workers()[0]
        .post(|_, worker| drop(worker.spawn(exchange)))
        .unwrap();
    String::from_utf8(answer.recv_timeout(PATIENCE).unwrap()).unwrap()
}

/// For an example that runs a server with `server.toml`. A thread sends `request` to that server, and
/// then stops it with SIGTERM. Dropping the result panics unless the answer had `expected` in it.
pub fn expect_answer(request: &'static str, expected: &'static str) -> ExpectedAnswer {
    let _folder = enter_folder();
    let client = thread::spawn(move || {
        let answer = exchange(request, expected);
        kill_process(getpid(), Signal::TERM).unwrap();
        answer
    });
    ExpectedAnswer {
        client: Some(client),
        _folder,
    }
}

fn exchange(request: &str, expected: &str) -> Result {
    let start = Instant::now();
    let mut socket = loop {
        match UnixStream::connect("server.sock") {
            Err(_) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(1)),
            result => break result?,
        }
    };
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(request.as_bytes())?;
    let (mut answer, mut buffer) = (String::new(), [0; 1024]);
    while !answer.contains(expected) {
        match socket.read(&mut buffer)? {
            0 => return Err(format!("the answer was {answer:?}").into()),
            len => answer += &String::from_utf8_lossy(&buffer[..len]),
        }
    }
    Ok(())
}

/// See [`expect_answer`].
#[derive(Debug)]
pub struct ExpectedAnswer {
    client: Option<JoinHandle<Result>>,
    _folder: TempDir,
}

impl Drop for ExpectedAnswer {
    fn drop(&mut self) {
        self.client.take().unwrap().join().unwrap().unwrap();
    }
}
