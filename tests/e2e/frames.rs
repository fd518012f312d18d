//! From bytes to frames.

use crate::harness::*;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

#[test]
fn max_frame_is_exact_however_the_bytes_arrive() {
    for max in [100, 200_000] {
        let server = Embedded::start(&format!("limits.max_frame = {max}"));
        let text = "x".repeat(max - "echo \n".len());
        for cut in [0, 1, max - 1, max] {
            let (mut client, id) = server.connect();
            let send = |client: &Client, frames: String| {
                client.send(&frames[..cut]);
                server.on_worker(0, |_, _| {});
                client.send(&frames[cut..]);
            };
            send(&client, format!("echo {text}\necho next\n"));
            assert!(client.line() == text && client.line() == "next");
            send(&client, format!("echo {text}x\n"));
            client.expect_end();
            assert_eq!(server.close_reason(id), "FrameTooLarge");
        }
    }
}

#[test]
fn lines_split_at_random_places_give_the_same_frames() {
    let server = Embedded::start("");
    let letter = prop::sample::select(&['a', 'z', ' ', 'é', '✓'][..]);
    let text = prop::collection::vec(letter, 0..12).prop_map(String::from_iter);
    let line = (
        text,
        prop_oneof![9 => Just(1usize), 1 => 0..8000usize],
        any::<bool>(),
    );
    let cases = (
        prop::collection::vec(line, 1..30),
        prop::collection::vec(any::<Index>(), 0..20),
    );
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&cases, |(lines, cuts)| {
        let frame = |(text, times, crlf): &(String, usize, bool)| {
            format!(
                "echo {}{}",
                text.repeat(*times),
                if *crlf { "\r\n" } else { "\n" }
            )
        };
        let bytes = lines.iter().map(frame).collect::<String>().into_bytes();
        let mut cuts: Vec<_> = cuts
            .iter()
            .map(|cut| cut.index(bytes.len()))
            .chain([0, bytes.len()])
            .collect();
        cuts.sort();
        let (mut client, _) = server.connect();
        let writer = client.writer();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for piece in cuts.windows(2) {
                    writer.send(&bytes[piece[0]..piece[1]]);
                    server.on_worker(0, |_, _| {}); // Lets the piece be read before the next.
                }
            });
            for (text, times, _) in &lines {
                prop_assert_eq!(client.line(), text.repeat(*times));
            }
            Ok(())
        })
    });
    result.unwrap();
}

#[test]
fn a_closure_serves_a_protocol_without_state() {
    let mut server = Program::probe("serve").serve("threads = 2");
    let mut client = server.connect();
    assert_eq!(client.ask("12345678\r"), "8 bytes");
    client.say("123456789");
    client.expect_end();
    drop(client);
    assert_contains(&server.terminate(), "a frame was too large");
}
