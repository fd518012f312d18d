//! `coreloop-chat`, with its members spread over two workers.

use crate::harness::*;
use std::thread;

const TWO_WORKERS: &str = "threads = 2\ndispatch = 'round-robin'\n";

/// Returns once the member is in the room, which the answer to a bad command proves.
fn join(mut client: Client, name: &str) -> Client {
    client.say(&format!("/nick {name}"));
    assert_contains(&client.ask("/nick"), "usage");
    client
}

fn room(toml: &str) -> (Process, [Client; 3]) {
    let server = Program::new(CHAT).serve(&format!("{TWO_WORKERS}{toml}"));
    let members = ["ann", "bob", "cy"].map(|name| join(server.connect(), name));
    (server, members)
}

#[test]
fn a_line_reaches_everybody_else_under_the_senders_name() {
    let (server, [mut ann, mut bob, mut cy]) = room("");
    ann.say("hello");
    assert_eq!([bob.line(), cy.line()], ["ann: hello"; 2]);
    bob.send("/nick Bø b\r\ngrüß 世界 🦀\r\n");
    assert_eq!([ann.line(), cy.line()], ["Bø b: grüß 世界 🦀"; 2]);
    server.connect().send("/nickname, and no line feed");
    for mut member in [ann, bob, cy] {
        let line = member.line();
        assert!(
            line.starts_with("guest-") && line.ends_with(": /nickname, and no line feed"),
            "{line}"
        );
    }
}

#[test]
fn each_senders_lines_keep_their_order() {
    let (_server, members) = room("");
    thread::scope(|scope| {
        for mut member in members {
            let writer = member.writer();
            scope.spawn(move || {
                writer.send((0..5000).map(|n| format!("{n}\n")).collect::<String>())
            });
            scope.spawn(move || {
                let mut next = std::collections::HashMap::new();
                for _ in 0..10_000 {
                    let line = member.line();
                    let (name, n) = line.split_once(": ").unwrap();
                    let expected = next.entry(name.to_owned()).or_insert(0);
                    assert_eq!(n, expected.to_string());
                    *expected += 1;
                }
                assert_eq!(next.len(), 2);
            });
        }
    });
}

#[test]
fn no_control_character_is_passed_on() {
    let (_server, [ann, mut bob, _cy]) = room("");
    ann.say("/nick a\u{1b}n\0n");
    ann.say("a\u{1b}[2J\rb\u{7}\u{7f}\u{9b}c\td");
    assert_eq!(bob.line(), "ann: a[2Jbc d");
    ann.send(b"bad \xff\x9b\n");
    assert_eq!(bob.line(), "ann: bad \u{fffd}\u{fffd}");
}

#[test]
fn an_overlong_line_costs_only_its_sender() {
    let (_server, [mut ann, mut bob, cy]) = room("");
    ann.send(vec![b'x'; MIB]);
    assert_contains(&ann.line(), "at most");
    ann.expect_end();
    cy.say("still here");
    assert_eq!(bob.line(), "cy: still here");
}

#[test]
fn a_member_who_does_not_read_never_stalls_the_room() {
    let limits = "limits.write_high_water = '64KiB'\nlimits.max_write_buffer = '256KiB'";
    let (mut server, [ann, mut bob, mut cy]) = room(limits);
    let mut deaf = join(Client::with_small_buffers(server.address()), "deaf");
    let text = "x".repeat(10_000);
    for _ in 0..600 {
        ann.say(&text);
        assert!(bob.line().ends_with(&text) && cy.line().ends_with(&text));
    }
    deaf.expect_reset();
    drop((ann, bob, cy));
    assert_contains(&server.terminate(), "max_write_buffer");
}
