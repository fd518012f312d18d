use crate::app::App;
use crate::dialogue::serve;
use coreloop::Config;
use coreloop::task::AsyncService;
use coreloop::testing::{Peer, Status, TestServer};
use std::fs;
use std::time::Duration;
use tempfile::TempDir;

const ENVELOPE: &str = "MAIL FROM:<a@b>\r\nRCPT TO:<c@d>\r\nDATA\r\n";

/// A server with a Maildir of its own, and a client that has said `EHLO`.
struct Sink {
    client: Peer,
    server: TestServer<AsyncService>,
    folder: TempDir,
}

fn settings(folder: &TempDir, maildir: &str, more: &str) -> Config {
    let text = format!("app.maildir = {:?}\n{more}", folder.path().join(maildir));
    Config::parse_with::<App>(&text).unwrap().0
}

fn sinks(more: &str) -> impl Iterator<Item = Sink> {
    (0..20).map(move |seed| {
        let folder = TempDir::new().unwrap();
        let config = settings(&folder, "mail", more);
        let server = TestServer::with_seed(seed, config, |_| Ok(AsyncService::new(serve))).unwrap();
        let client = server.connect_to("main", Some(([192, 0, 2, 1], 1000).into()));
        let sink = Sink {
            client,
            server,
            folder,
        };
        assert_eq!(sink.codes("EHLO client\r\n"), "220 250");
        sink
    })
}

impl Sink {
    /// Sends `text`, and returns the code of each reply that has come.
    fn codes(&self, text: impl AsRef<[u8]>) -> String {
        self.client.send(text);
        let replies = self.client.read_text();
        let last_lines = replies.lines().filter(|line| &line[3..4] == " ");
        Vec::from_iter(last_lines.map(|line| &line[..3])).join(" ")
    }

    fn files(&self, folder: &str) -> Vec<String> {
        let files = fs::read_dir(self.folder.path().join(folder))
            .into_iter()
            .flatten();
        files
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect()
    }

    /// The stored messages without the server's headers, sorted. Nothing may be left in `tmp/`.
    fn messages(&self) -> Vec<String> {
        assert_eq!(self.files("mail/tmp").len(), 0);
        let text = |file: &String| file.split_once("+0000\n").unwrap().1.to_owned();
        let mut messages = Vec::from_iter(self.files("mail/new").iter().map(text));
        messages.sort();
        messages
    }

    /// Begins a message, and sends enough of it to make a file.
    fn begin_long_message(&self) {
        assert_eq!(self.codes(ENVELOPE), "250 250 354");
        assert_eq!(self.codes("x".repeat(70_000)), "");
        assert_eq!(self.files("mail/tmp").len(), 1);
    }
}

#[test]
fn a_message_is_stored_behind_its_trace_headers() {
    for sink in sinks("app.hostname = 'mx.test'") {
        let commands = "mail from:<> BODY=8BITMIME\r\nRCPT TO:<Postmaster>\r\nRCPT TO:<@x,@y:\"a> \\\"b\"@[10.0.0.1]>\r\n";
        assert_eq!(
            sink.codes(format!("{commands}DATA\r\nTo: é\r\n.\r\n")),
            "250 250 250 354 250"
        );
        let expected = "Return-Path: <>\nDelivered-To: Postmaster\nDelivered-To: \"a> \\\"b\"@[10.0.0.1]\n\
            Received: from client ([192.0.2.1])\n\tby mx.test with ESMTP;\n\tTue, 01 Jan 2030 00:00:00 +0000\nTo: é\n";
        assert_eq!(sink.files("mail/new"), [expected]);
    }
}

#[test]
fn pipelined_messages_are_stored_apart_without_their_doubled_dots() {
    for sink in sinks("") {
        let codes = sink.codes(format!(
            "{ENVELOPE}.\r\n{ENVELOPE}..\r\n.a\r\n\r\nb.\r\n.\r\nQUIT\r\n"
        ));
        assert_eq!(codes, "250 250 354 250 250 250 354 250 221");
        assert_eq!(sink.messages(), ["", ".\na\n\nb.\n"]);
        assert_eq!(sink.client.status(), Status::Closed);
    }
}

#[test]
fn a_message_is_whole_wherever_a_piece_ends() {
    for (shift, sink) in sinks("").enumerate() {
        let (start, lines) = ("x".repeat(shift), 12_000);
        let text = format!("{ENVELOPE}{start}\r\n{}.\r\n", "..\rab\r\r\n".repeat(lines));
        assert_eq!(sink.codes(text), "250 250 354 250");
        assert!(sink.messages() == [format!("{start}\n{}", ".\rab\r\n".repeat(lines))]);
    }
}

#[test]
fn a_dot_beside_a_bare_cr_or_lf_does_not_end_a_message() {
    for sink in sinks("") {
        assert_eq!(sink.codes(ENVELOPE), "250 250 354");
        for ending in [
            "\n.\n",
            "\r.\r",
            "\n.\r\n",
            "\r\n.\n",
            "\r.\r\n",
            "\r\n.\r",
            "\r\n.\r\r\n",
            "\r\n\0.\r\n",
        ] {
            assert_eq!(sink.codes(format!("x{ending}NOOP\r\n")), "", "{ending:?}");
        }
        assert_eq!(sink.codes(".\r\n"), "250");
        assert_eq!(sink.messages()[0].matches("NOOP").count(), 8);
    }
}

#[test]
fn a_clients_text_cannot_add_to_the_trace_headers() {
    for sink in sinks("") {
        assert_eq!(
            sink.codes("EHLO a (b) by c\r\nEHLO a\rX: y\r\nEHLO a\n"),
            "501 500 500"
        );
        assert_eq!(
            sink.codes("MAIL FROM:<a@b;c>\r\nMAIL FROM:<\"\rX: y\"@b>\r\n"),
            "501 500"
        );
        assert_eq!(
            sink.codes(format!("{ENVELOPE}\tby forged\r\n.\r\n")),
            "250 250 354 250"
        );
        assert_eq!(sink.messages(), ["\n\tby forged\n"]);
    }
}

#[test]
fn commands_out_of_order_or_malformed_are_refused() {
    for sink in sinks("") {
        for (command, code) in [
            ("RCPT TO:<c@d>", "503"),
            ("DATA", "503"),
            ("STARTTLS", "502"),
            ("MAIL FROM:a@b", "501"),
            ("MAIL FROM:<a@b> SIZE=x", "501"),
            ("MAIL FROM:<a@b> SMTPUTF8", "555"),
            ("MAIL FROM:<a@b>", "250"),
            ("MAIL FROM:<a@b>", "503"),
            ("RCPT TO:<>", "501"),
            ("DATA", "554"),
            ("RSET", "250"),
            ("RCPT TO:<c@d>", "503"),
            ("MAIL FROM:<a@b>", "250"),
            ("HELO again", "250"),
            ("RCPT TO:<c@d>", "503"),
            ("VRFY c", "252"),
            ("NOOP text", "250"),
            ("QUIT now", "501"),
            ("", "500"),
        ] {
            assert_eq!(sink.codes(format!("{command}\r\n")), code, "{command}");
        }
    }
}

#[test]
fn the_size_limit_counts_line_endings_but_not_doubled_dots() {
    for sink in sinks("app.max_size = 5") {
        let declare = |size| sink.codes(format!("MAIL FROM:<a@b> SIZE={size}\r\nRSET\r\n"));
        assert_eq!(
            ["5", "6", "99999999999999999999"].map(declare),
            ["250 250", "552 250", "552 250"]
        );
        assert_eq!(
            sink.codes(format!("{ENVELOPE}abcd\r\n.\r\n")),
            "250 250 354 552"
        );
        assert_eq!(
            sink.codes(format!("{ENVELOPE}..bc\r\n.\r\n")),
            "250 250 354 250"
        );
        assert_eq!(sink.messages(), [".bc\n"]);
    }
}

#[test]
fn a_message_that_is_refused_or_abandoned_leaves_no_file() {
    let endings: [fn(&Sink); 4] = [
        |sink| assert_eq!(sink.codes("x".repeat(20_000) + "\r\n.\r\n"), "552"),
        |sink| sink.client.reset(),
        |sink| sink.client.shutdown_write(),
        |sink| sink.server.advance(Duration::from_secs(300)),
    ];
    for (sink, end) in sinks("app.max_size = 80000").zip(endings.iter().cycle()) {
        sink.begin_long_message();
        end(&sink);
        sink.server.advance(Duration::ZERO);
        assert_eq!(sink.messages().len(), 0);
    }
}

#[test]
fn a_message_that_cannot_be_stored_gets_451() {
    for (sink, lost) in sinks("").zip(["mail/new", "mail/tmp"].iter().cycle()) {
        sink.begin_long_message();
        fs::remove_dir_all(sink.folder.path().join(lost)).unwrap();
        assert_eq!(sink.codes("\r\n.\r\n"), "451");
        assert_eq!(
            sink.codes(format!("{ENVELOPE}a\r\n.\r\n")),
            "250 250 354 250"
        );
        assert_eq!(sink.messages(), ["a\n"]);
    }
}

#[test]
fn further_recipients_are_put_off_and_the_first_hundred_get_the_message() {
    for sink in sinks("") {
        let recipients = "RCPT TO:<c@d>\r\n".repeat(130);
        let codes = sink.codes(format!("MAIL FROM:<a@b>\r\n{recipients}DATA\r\n.\r\n"));
        assert_eq!(codes, "250 ".repeat(101) + &"452 ".repeat(30) + "354 250");
        assert_eq!(
            sink.files("mail/new")[0].matches("Delivered-To").count(),
            100
        );
    }
}

#[test]
fn many_errors_or_a_long_line_end_the_dialogue() {
    let cases = [("?\r\n".repeat(30), 20), ("x".repeat(1024), 1)];
    for (sink, (text, errors)) in sinks("").zip(cases.iter().cycle()) {
        assert_eq!(sink.codes(text), "500 ".repeat(*errors) + "421");
        assert_eq!(sink.client.status(), Status::Closed);
    }
}

#[test]
fn a_silent_client_gets_421_after_five_minutes() {
    for (sink, text) in sinks("").zip(["NOOP\r\n", ENVELOPE].iter().cycle()) {
        sink.codes(text);
        sink.server.advance(Duration::from_secs(299));
        assert_eq!(sink.codes(""), "");
        sink.server.advance(Duration::from_secs(1));
        assert_eq!(sink.client.read_text(), "421 localhost Timed out\r\n");
    }
}

#[test]
fn a_shutdown_lets_a_message_finish_and_begins_no_other() {
    for sink in sinks("") {
        let idle = sink.server.connect();
        assert_eq!(idle.read_text(), "220 localhost ESMTP\r\n");
        assert_eq!(sink.codes("MAIL FROM:<a@b>\r\n"), "250");
        sink.server.shutdown();
        sink.server.advance(Duration::from_secs(5));
        assert_eq!(idle.read_text(), "421 localhost Shutting down\r\n");
        assert_eq!(sink.codes("RCPT TO:<c@d>\r\nDATA\r\na"), "250 354");
        sink.server.advance(Duration::from_secs(5));
        assert_eq!(sink.codes(format!("\r\n.\r\n{ENVELOPE}")), "250 421");
        assert_eq!(sink.messages(), ["a\n"]);
    }
}

#[test]
fn a_reload_applies_from_the_next_message() {
    for sink in sinks("") {
        assert_eq!(sink.codes(ENVELOPE), "250 250 354");
        sink.server
            .reload_with(settings(&sink.folder, "other", "app.max_size = 3"))
            .unwrap();
        assert_eq!(sink.codes("first\r\n.\r\n"), "250");
        let codes = sink.codes(format!("{ENVELOPE}a\r\n.\r\n{ENVELOPE}ab\r\n.\r\n"));
        assert_eq!(codes, "250 250 354 250 250 250 354 552");
        assert_eq!(sink.messages(), ["first\n"]);
        assert_eq!(sink.files("other/new").len(), 1);
    }
}
