//! `coreloop-smtp` as a process, mostly with Python's `smtplib` as its client.

use crate::harness::*;
use std::{fs, io};

const SMTP: &str = env!("CARGO_BIN_EXE_tested-smtp");
const ENVELOPE: &str = "HELO client\r\nMAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n";

/// Connects `smtp`, and makes the TLS `context` if there is an authority.
const PRELUDE: &str = r#"
import smtplib, ssl, sys
smtp = smtplib.SMTP("127.0.0.1", int(sys.argv[1]), local_hostname="client.test", timeout=30)
if sys.argv[2]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # The certificate is for a name, and smtplib checks the address.
    context.load_verify_locations(sys.argv[2])
"#;

#[track_caller]
fn run_script(python: Program, server: &Process, authority: Option<&Authority>, script: &str) {
    let port = server.address().port().to_string();
    let ca = authority
        .map(|authority| authority.path("ca.pem"))
        .unwrap_or_default();
    python
        .args(&["-", &port, ca.to_str().unwrap()])
        .output(&format!("{PRELUDE}{script}"));
}

fn with_starttls(authority: &Authority) -> Process {
    Program::new(SMTP)
        .config(&authority.listener("starttls = true"))
        .started()
}

fn files(server: &Process, folder: &str) -> Vec<String> {
    let files = fs::read_dir(server.path(folder)).into_iter().flatten();
    files
        .filter_map(|file| fs::read_to_string(file.unwrap().path()).ok())
        .collect()
}

fn begin_message(server: &Process) -> Client {
    let mut client = server.connect();
    client.send(ENVELOPE);
    assert_eq!(
        [(); 5].map(|()| client.line()[..3].to_owned()),
        ["220", "250", "250", "250", "354"]
    );
    client
}

#[test]
fn smtplib_delivers_in_the_clear() {
    let Some(python) = external_program("python3") else {
        return;
    };
    let mut server = Program::new(SMTP).serve("app.max_size = 100");
    let script = r#"
text = "Subject: hi\r\n\r\n.\r\n..gr\u00fc\u00df\r\n".encode()
assert smtp.sendmail("a@b.test", ["c@d.test", "e@f.test"], text, ["BODY=8BITMIME"]) == {}
assert not smtp.has_extn("starttls")
try:
    smtp.sendmail("a@b.test", "c@d.test", "x" * 101)
    sys.exit("a message that is too large was accepted")
except smtplib.SMTPSenderRefused as refusal:
    assert refusal.smtp_code == 552
assert smtp.quit()[0] == 221
"#;
    run_script(python, &server, None, script);
    let [message] = &files(&server, "Maildir/new")[..] else {
        panic!("not one message")
    };
    assert_contains(
        message,
        "Return-Path: <a@b.test>\nDelivered-To: c@d.test\nDelivered-To: e@f.test\n",
    );
    assert_contains(
        message,
        "Received: from client.test ([127.0.0.1])\n\tby localhost with ESMTP;",
    );
    assert!(
        message.ends_with(" +0000\nSubject: hi\n\n.\n..grüß\n"),
        "{message}"
    );
    server.terminate();
}

#[test]
fn smtplib_delivers_after_starttls_which_forgets_what_came_before() {
    let Some(python) = external_program("python3") else {
        return;
    };
    let authority = Authority::new();
    let mut server = with_starttls(&authority);
    let script = r#"
smtp.ehlo("before.test")
assert smtp.mail("before@b.test")[0] == 250
smtp.starttls(context=context)
assert smtp.rcpt("c@d.test")[0] == 503
assert smtp.mail("a@b.test")[0] == 503
smtp.ehlo()
assert not smtp.has_extn("starttls")
assert smtp.docmd("STARTTLS")[0] == 502
smtp.sendmail("a@b.test", "c@d.test", "\n" + "secret\n" * 50000)
smtp.quit()
"#;
    run_script(python, &server, Some(&authority), script);
    let [message] = &files(&server, "Maildir/new")[..] else {
        panic!("not one message")
    };
    assert_contains(message, "with ESMTPS;");
    assert!(message.ends_with(&format!("+0000\n\n{}", "secret\n".repeat(50_000))));
    assert!(!message.contains("before"));
    server.terminate();
}

#[test]
fn plain_text_behind_starttls_is_never_obeyed() {
    let Some(python) = external_program("python3") else {
        return;
    };
    let authority = Authority::new();
    let mut server = with_starttls(&authority);
    let script = r#"
smtp.ehlo()
smtp.send("STARTTLS\r\nEHLO x\r\nMAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\ninjected\r\n.\r\n")
try:
    assert smtp.getreply()[0] == 220
    context.wrap_socket(smtp.sock)
    sys.exit("the handshake succeeded")
except (ssl.SSLError, ConnectionError, smtplib.SMTPServerDisconnected):
    pass
"#;
    run_script(python, &server, Some(&authority), script);
    server.terminate();
    assert!(!server.path("Maildir").exists());
}

#[test]
fn only_a_listener_that_can_start_tls_offers_it() {
    let authority = Authority::new();
    let plain = "[[listen]]\naddress = '127.0.0.1:0'\n";
    let secure = authority.listener("starttls = true");
    let secure = secure.replace("[[listen]]", "[[listen]]\nname = 'secure'");
    for (settings, offers) in [([plain, &secure], false), ([&secure, plain], true)] {
        let server = Program::new(SMTP).config(&settings.concat()).started();
        let mut client = server.connect();
        client.send("EHLO client\r\nQUIT\r\n");
        let replies = io::read_to_string(client.reader()).unwrap();
        assert_eq!(replies.contains("250-STARTTLS"), offers, "{replies}");
    }
}

#[test]
fn a_large_message_takes_little_memory() {
    let server = Program::new(SMTP).serve("threads = 1");
    let mut client = begin_message(&server);
    let before = server.peak_memory();
    client.send(vec![b'x'; 16 * MIB]);
    assert_eq!(client.ask("\r\n.\r").trim_end(), "250 OK");
    assert!(server.peak_memory().saturating_sub(before) < 6 * MIB);
    assert!(files(&server, "Maildir/new")[0].len() > 16 * MIB);
}

#[test]
fn unfinished_messages_hold_no_descriptors_and_go_with_a_shutdown() {
    let mut server = Program::new(SMTP).serve("threads = 1\ntimeouts.drain = '50ms'");
    let clients = [(); 8].map(|()| begin_message(&server));
    let before = server.open_files();
    clients
        .iter()
        .for_each(|client| client.send(vec![b'x'; 100_000]));
    wait_until("the drafts", || files(&server, "Maildir/tmp").len() == 8);
    wait_until("the files to close", || server.open_files() <= before);
    server.terminate();
    assert_eq!(
        files(&server, "Maildir/tmp").len() + files(&server, "Maildir/new").len(),
        0
    );
}

#[test]
fn check_passes_without_settings_and_refuses_bad_ones() {
    let mut check = Program::new(SMTP).args(&["--check"]).spawn();
    assert_eq!(check.exit_code(), Some(0));
    assert!(!check.path("Maildir").exists());
    for (key, value) in [
        ("maildir", "'no/such'"),
        ("maildir", "'stdout'"),
        ("hostname", "'a b'"),
        ("max_size", "0"),
    ] {
        let program = Program::new(SMTP).config(&format!("app.{key} = {value}"));
        let mut check = program.args(&["--check"]).spawn();
        assert_eq!(check.exit_code(), Some(1));
        assert_contains(&check.log(), &format!("app.{key}"));
    }
}
