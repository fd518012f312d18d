//! Version 1 of the format of an upgrade, which every later release must read. Never change these bytes.

use crate::harness::*;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

const OFFER: &[u8] =
    b"\x83\xa7version\x01\xa8services\x91\x83\xa4name\xa3run\xabconnections\xc3\xa5state\
        \xc3\xabdescriptors\x03";
const STATE: [(u8, &[u8]); 6] = [
    (
        18,
        b"\x83\xa6worker\x00\xa7service\x00\xa5items\xc4\x19\x00\x00\x00\x15\x81\xaaRemembered\
        \xcf\x00\x00\x00\x1c\x00\x00\x00\x03",
    ),
    (19, b"\x82\xa6worker\x00\xa5bytes\xc4\x06-\x20two\x0a"),
    (
        20,
        b"\x82\xa6worker\x00\xabconnections\x93\xde\x00#\xa2id\xcf\x00\x00\x00\x1c\x00\x00\x00\
        \x03\xa7service\x00\xa7session\xc4\x17\x83\xa4name\xa3ann\xa5count)\xa4trap\xc0\xaad\
        escriptor\x00\xa7relayed\xc0\xa8listener\x00\xa8endpoint\xc0\xa4peer\xae192.0.2.1:50\
        00\xabdestination\xac192.0.2.2:80\xa7opening\xc0\xa6ending\xc0\xa5input\xc4\x03cou\
        \xaainput_side\xa4open\xa6output\x93\x81\xa5bytes\xc4\x04one\x0a\x81\xa6shared\x82\
        \xa6number\x00\xa3len\x04\x81\xa4file\x83\xaadescriptor\x01\xa6offset\x02\xa3len\x06\
        \xaboutput_side\xa4open\xa9congested\xc2\xa6paused\xc2\xachas_received\xc3\xadwants_\
        on_data\xc2\xa6placed\xc2\xb5reads_while_congested\xc0\xa8idle_for\x05\xaasilent_for\
        \x00\xacidle_timeout\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xacread_timeout\xc0\xb0writ\
        e_high_water\xcf\x00\x00\x00\x00\x00\x00\x10\x00\xb0max_write_buffer\xc0\xa9read_rat\
        e\x00\xaawrite_rate\xc0\xa4sink\xc0\xa6relays\xc2\xa7is_sink\xc2\xadsubscriptions\
        \x91\x82\xa5topic\xc4\x04news\xa8may_drop\xc2\xb0dropped_messages\x00\xb4from_a_late\
        r_release\x01\x86\xa2id\xcf\x00\x00\x00\x1c\x00\x00\x00\x04\xa7service\x00\xa7sessio\
        n\xc4\x17\x83\xa4name\xa3bob\xa5count\x00\xa4trap\xc0\xa8listener\x00\xa4peer\xae192\
        .0.2.3:5000\xa7relayed\x84\xa7channel\x02\xa6number\x09\xa6stream\x88\xa5input\xc4\
        \x06about\x0a\xa5taken\x00\xa9in_flight\x00\xa9has_ended\xc2\xacis_truncated\xc2\xac\
        has_sent_end\xc2\xa5close\xc0\xabestablished\xc0\xa7details\x84\xa5local\xad192.0.2.\
        4:443\xa5paths\xc0\xabcredentials\xc0\xa3tls\x84\xabserver_name\xa6a.test\xa4alpn\
        \xc4\x01h\xb0peer_certificate\xc4\x01c\xaais_resumed\xc2\x83\xa2id\xcf\x00\x00\x00\
        \x1c\x00\x00\x00\x05\xa7service\x00\xa7session\xc4\x16\x83\xa4name\xa2cy\xa5count\
        \x00\xa4trap\xc0",
    ),
    (
        21,
        b"\x83\xa5index\x00\xabgenerations\x96\x01\x01\x01\x08\x08\x08\xabudp_sockets\x90",
    ),
    (
        22,
        b"\x83\xaadescriptor\x02\xa5input\xc4\x00\xa6output\xc4\x00",
    ),
    (
        23,
        b"\x82\xa9listeners\x91\x82\xa4name\xa4main\xa7address\xab127.0.0.1:0\xadudp_addresses\
        \x90",
    ),
];
const COMMIT: &[u8] = b"\x83\xa4kept\x02\xa7drained\x01\xa9paused_at\x00";
const PUBLISH: &[u8] = b"\x82\xa5topic\xc4\x04news\xa7message\xc4\x05four\x0a";

fn send(channel: &UnixStream, kind: u8, body: &[u8], fds: &[BorrowedFd]) {
    let record = [
        &[kind, fds.len() as u8][..],
        &(body.len() as u64).to_be_bytes(),
        body,
    ]
    .concat();
    let mut space = [std::mem::MaybeUninit::uninit(); 64];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(fds));
    sendmsg(
        channel,
        &[IoSlice::new(&record)],
        &mut rights,
        SendFlags::empty(),
    )
    .unwrap();
}

/// Takes a record, and returns its kind.
fn receive(mut channel: &UnixStream) -> u8 {
    let mut header = [0; 10];
    channel.read_exact(&mut header).unwrap();
    let [kind @ ..16, _, len @ ..] = header else {
        panic!(
            "an error begins with {:?}",
            header.escape_ascii().to_string()
        );
    };
    channel
        .read_exact(&mut vec![0; u64::from_be_bytes(len) as usize])
        .unwrap();
    kind
}

#[test]
fn a_new_process_takes_over_from_the_bytes_of_version_1() {
    let (channel, theirs) = UnixStream::pair().unwrap();
    let (mut relay, relays_end) = UnixStream::pair().unwrap();
    for socket in [&channel, &relay] {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    }
    send(&channel, 16, OFFER, &[]);
    let mut program = Program::after_script("exec 3<&0", LEDGER)
        .env("_CORELOOP_UPGRADE", format!("{},3", std::process::id()))
        .config("threads = 2\nlisten = [{ name = 'main', address = '127.0.0.1:0' }]");
    program.command.stdin(OwnedFd::from(theirs));
    let server = program.spawn();
    assert_eq!(receive(&channel), 1);

    let listener = Upstream::new();
    let (mut client, socket) = (Client::connect(listener.address()), listener.accept());
    server.write("file", "- three\n");
    let file = File::open(server.path("file")).unwrap();
    send(
        &channel,
        17,
        b"\x80",
        &[socket.socket().as_fd(), file.as_fd(), relays_end.as_fd()],
    );
    STATE
        .iter()
        .for_each(|(kind, body)| send(&channel, *kind, body, &[]));
    assert_eq!(receive(&channel), 2);
    client.expect_silence();

    send(&channel, 24, COMMIT, &[]);
    assert_eq!([(); 3].map(|()| client.line()), ["one", "two", "three"]);
    assert_eq!([client.ask("nt"), client.ask("id")], ["42", "0.3.7"]);
    assert_eq!(client.ask("about"), "192.0.2.1:5000 192.0.2.2:80 None None");
    send(&channel, 25, PUBLISH, &[]);
    assert_eq!(client.line(), "four");
    server.await_log(r#"name="cy" why=LeftBehind"#);

    let about =
        "192.0.2.3:5000 192.0.2.4:443 None Some((Some(\"a.test\"), Some([104]), Some([99])))\n";
    let mut frame = vec![0; 9 + about.len()];
    relay.read_exact(&mut frame).unwrap();
    assert_eq!(
        frame,
        [
            &[1, 0, 0, 0, 9, 0, 0, 0, about.len() as u8],
            about.as_bytes()
        ]
        .concat()
    );
    relay
        .write_all(b"\x04\0\0\0\x09\0\0\0\x0e\xadwrite_timeout")
        .unwrap();
    server.await_log(r#"name="bob" why=WriteTimeout"#);
}
