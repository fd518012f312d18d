//! Tests of the decoder, with no connection.

use super::decoder::*;
use super::frame::{Opcode, Violation, write_header};
use super::message::Message;
use proptest::collection::vec;
use proptest::prelude::*;

const RULES: Rules = Rules {
    is_masked: true,
    max_message: 1 << 17,
    max_frame: 1 << 20,
};

/// A masked frame whose first byte is `first`.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let (mut bytes, key) = (Vec::new(), [0x37, 0xfa, 0x21, payload.len() as u8]);
    write_header(Opcode::Text, payload.len(), true, |header| {
        bytes.extend([&[first], &header[1..], &key].concat())
    });
    bytes.extend(payload.iter().zip(key.iter().cycle()).map(|(a, b)| a ^ b));
    bytes
}

/// The events of `bytes` when they arrive in pieces, and any violation with the bytes so far.
fn feed(bytes: &[u8], piece: usize, rules: Rules) -> (Vec<String>, Option<(Violation, usize)>) {
    let (mut decoder, mut scratch, mut spare) = <(Decoder, Scratch, Scratch)>::default();
    let (mut events, mut start) = (Vec::new(), 0);
    for arrived in (piece..bytes.len()).step_by(piece).chain([bytes.len()]) {
        loop {
            let shown = &bytes[start..arrived.min(start + rules.max_frame)];
            let decoded = match decoder.whole_message(shown, rules, &mut scratch) {
                Some((message, len)) => Ok(Some((Event::Message(message), len))),
                None => decoder.decode(shown, rules, &mut spare),
            };
            match decoded {
                Ok(Some((event, taken))) => {
                    events.push(format!("{event:?}"));
                    start += taken;
                }
                Ok(None) => break,
                Err(violation) => return (events, Some((violation, arrived))),
            }
        }
    }
    (events, None)
}

fn violation(frames: &[Vec<u8>]) -> Option<(Violation, usize)> {
    feed(&frames.concat(), 1, RULES).1
}

proptest! {
    #[test]
    fn messages_survive_any_fragments_pings_and_reads(
        messages in vec((".{0,90}", any::<bool>(), vec((0..40usize, any::<bool>()), 0..6)), 1..5),
        piece in 1..400usize,
    ) {
        let (mut bytes, mut expected) = (Vec::new(), Vec::new());
        for (text, is_text, cuts) in &messages {
            let (mut rest, mut opcode) = (text.as_bytes(), if *is_text { 1 } else { 2 });
            for &(len, has_ping) in cuts {
                let part = rest.split_off(..len.min(rest.len())).unwrap();
                bytes.extend(frame(std::mem::take(&mut opcode), part));
                if has_ping {
                    bytes.extend(frame(0x89, part));
                    expected.push(format!("{:?}", Event::Ping(part)));
                }
            }
            bytes.extend(frame(0x80 | opcode, rest));
            let whole = if *is_text { Message::Text(text) } else { Message::Binary(text.as_bytes()) };
            expected.push(format!("{:?}", Event::Message(whole)));
        }
        prop_assert_eq!(feed(&bytes, piece, RULES), (expected, None));
    }

    #[test]
    fn bad_text_fails_at_the_first_byte_that_no_more_bytes_could_repair(
        before in ".{0,80}",
        bad in vec(0x7fu8.., 1..5),
        cut in any::<prop::sample::Index>(),
    ) {
        let text = [before.as_bytes(), &bad, b"tail"].concat();
        let is_lost = |&len: &usize| str::from_utf8(&text[..len]).is_err_and(|e| e.error_len().is_some());
        let (first, second) = text.split_at(cut.index(text.len()));
        let frames = [frame(0x01, first), frame(0x80, second)];
        let expected = (1..=text.len()).find(is_lost).map(|len| {
            let headers = frames[0].len() - first.len()
                + if len > first.len() { frames[1].len() - second.len() } else { 0 };
            (Violation::NotUtf8, headers + len)
        });
        prop_assert_eq!(violation(&frames), expected);
    }
}

#[test]
fn lengths_on_either_side_of_each_encoding_are_read() {
    for len in [0, 125, 126, 65_535, 65_536] {
        let text = "x".repeat(len);
        let expected = format!("{:?}", Event::Message(Message::Text(&text)));
        for piece in [3, usize::MAX] {
            let found = feed(&frame(0x81, text.as_bytes()), piece, RULES);
            assert_eq!(found, (vec![expected.clone()], None));
        }
    }
}

#[test]
fn a_size_over_the_limit_is_known_from_the_header() {
    let half = vec![0; RULES.max_message / 2];
    assert_eq!(violation(&[frame(0x02, &half), frame(0x80, &half)]), None);
    let frames = [frame(0x02, &half), frame(0x00, &half), frame(0x80, b"x")];
    let header_end = frames.concat().len() - 1;
    assert_eq!(violation(&frames), Some((Violation::TooLarge, header_end)));
    let endless = [[0x82].as_slice(), &[0xff; 13]].concat();
    assert_eq!(violation(&[endless]), Some((Violation::TooLarge, 14)));
}

#[test]
fn empty_fragments_and_pings_within_a_message_are_limited() {
    let limit = 2 * RULES.max_message + (64 << 10);
    for filler in [frame(0x00, b""), frame(0x89, b"")] {
        let found = violation(&[frame(0x01, b""), filler.repeat(limit)]);
        assert_eq!(found, Some((Violation::TooManyFrames, (limit / 6 + 1) * 6)));
    }
}

#[test]
fn a_message_that_cannot_fit_in_max_frame_is_refused_however_it_is_cut() {
    let frames = [frame(0x02, &[0; 20]), frame(0x80, &[0; 20])].concat();
    for max_frame in 1..=frames.len() {
        let found = feed(&frames, 5, Rules { max_frame, ..RULES }).1;
        let expected = (max_frame < frames.len()).then_some(Violation::BeyondMaxFrame);
        assert_eq!(found.map(|(violation, _)| violation), expected);
    }
}
