//! The example programs through a few upgrades, with clients that stay: over TCP, TLS and a Unix socket.

use crate::harness::*;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

trait Transport: Read + Write + Send {}

impl<T: Read + Write + Send> Transport for T {}

struct Deployment {
    server: Process,
    authority: Authority,
    more: String,
}

impl Deployment {
    fn new(program: &str, more: &str) -> Self {
        let authority = Authority::new();
        let listeners =
            "[[listen]]\naddress = '127.0.0.1:0'\n[[listen]]\naddress = 'unix:app.sock'\n";
        let more = format!("{listeners}{}{more}", authority.listener(""));
        let server = Program::new(program)
            .config(&format!("threads = 2\n{more}"))
            .started();
        Self {
            server,
            authority,
            more,
        }
    }

    fn clients(&self) -> [Box<dyn Transport>; 3] {
        let unix = UnixStream::connect(self.server.path("app.sock")).unwrap();
        unix.set_read_timeout(Some(TIMEOUT)).unwrap();
        let listen = self.server.announced("listen");
        let tls = listen.rsplit(',').next().unwrap().parse().unwrap();
        let tcp = self.server.connect().socket().try_clone().unwrap();
        [
            Box::new(tcp),
            Box::new(unix),
            Box::new(self.authority.connect(tls)),
        ]
    }

    fn upgrade_under(mut self, load: Load) {
        for threads in [3, 1, 2] {
            load.progress();
            self.server.write(
                "server.toml",
                &format!("threads = {threads}\n{}", self.more),
            );
            self.server.hand_over();
        }
        load.finish();
        self.server.await_process_tree(1);
        assert_eq!(self.server.lines("ERROR"), [""; 0]);
    }

    /// Each client repeats `exchange` with a rising number.
    fn run(self, exchange: fn(&mut dyn Transport, usize, usize)) {
        let add = |load: Load, (index, mut client): (usize, Box<dyn Transport>)| {
            let mut rounds = 1..;
            load.with(move || exchange(&mut *client, index, rounds.next().unwrap()))
        };
        let load = self
            .clients()
            .into_iter()
            .enumerate()
            .fold(Load::default(), add);
        self.upgrade_under(load);
    }
}

/// Sends in two pieces, so that an upgrade may find half a request.
fn send(client: &mut dyn Transport, bytes: &[u8]) {
    for piece in bytes.chunks(bytes.len().div_ceil(2)) {
        client.write_all(piece).unwrap();
        client.flush().unwrap();
    }
}

#[track_caller]
fn expect(client: &mut dyn Transport, wanted: &[u8]) {
    let mut bytes = vec![0; wanted.len()];
    client.read_exact(&mut bytes).unwrap();
    assert!(bytes == wanted, "{:.200}", bytes.escape_ascii().to_string());
}

fn echo(client: &mut dyn Transport, _: usize, round: usize) {
    let bytes = format!("{round:07},").repeat([1, 12_000][round % 2]); // A proxy splices the large ones.
    send(client, bytes.as_bytes());
    expect(client, bytes.as_bytes());
}

#[test]
fn echo_changes_no_byte() {
    Deployment::new(ECHO, "").run(echo);
}

#[test]
fn the_proxy_keeps_its_relays() {
    let upstream = Program::new(ECHO).serve("threads = 1");
    let app = format!(
        "[app]\nupstream = ['{}']\ncheck_interval = '5ms'",
        upstream.address()
    );
    Deployment::new(env!("CARGO_BIN_EXE_tested-proxy"), &app).run(echo);
}

#[test]
fn the_store_runs_each_command_once() {
    Deployment::new(env!("CARGO_BIN_EXE_tested-kv"), "").run(|client, index, round| {
        let commands = String::from_iter((0..8).map(|key| format!("INCR {index}-{key}\r\n")));
        send(client, commands.as_bytes());
        expect(client, format!(":{round}\r\n").repeat(8).as_bytes());
    });
}

#[test]
fn the_chat_keeps_its_names_and_its_room() {
    let deployment = Deployment::new(CHAT, "");
    let mut members = deployment.clients();
    for (index, member) in members.iter_mut().enumerate() {
        send(&mut **member, format!("/nick m{index}\n/nick\n").as_bytes());
        expect(
            &mut **member,
            b"* usage: /nick NAME, with 1 to 64 characters\n",
        );
    }
    let mut rounds = 0..;
    deployment.upgrade_under(Load::default().with(move || {
        let round = rounds.next().unwrap();
        let speaker = round % 3;
        send(&mut *members[speaker], format!("line {round}\n").as_bytes());
        for listener in [(speaker + 1) % 3, (speaker + 2) % 3] {
            expect(
                &mut *members[listener],
                format!("m{speaker}: line {round}\n").as_bytes(),
            );
        }
    }));
}

#[test]
fn the_gateway_keeps_its_rooms_and_half_received_messages() {
    let deployment = Deployment::new(env!("CARGO_BIN_EXE_tested-ws"), "");
    let mut members = deployment.clients();
    for member in &mut members {
        let head = "GET /room/a HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
            Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";
        send(&mut **member, head.as_bytes());
        let mut response = Vec::new();
        while !response.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            member.read_exact(&mut byte).unwrap();
            response.extend(byte);
        }
        // The pong shows that the socket is in its room.
        send(&mut **member, b"\x01\x81\0\0\0\0a\x89\x80\0\0\0\0");
        expect(&mut **member, b"\x8a\0");
    }
    let mut speakers = (0..3).cycle();
    // Each member is always in the middle of a message.
    deployment.upgrade_under(Load::default().with(move || {
        let speaker = &mut members[speakers.next().unwrap()];
        send(&mut **speaker, b"\x80\x81\0\0\0\0b\x01\x81\0\0\0\0a");
        members
            .iter_mut()
            .for_each(|member| expect(&mut **member, b"\x81\x02ab"));
    }));
}
