//! WebSocket frames: how the bytes are split changes neither the events nor the violation.
#![no_main]
#![allow(dead_code)]

#[path = "../../../server/src/web/websocket/close_code.rs"]
mod close_code;
#[path = "../../../server/src/web/websocket/decoder.rs"]
mod decoder;
#[path = "../../../server/src/web/websocket/frame.rs"]
mod frame;
#[path = "../../../server/src/web/websocket/mask.rs"]
mod mask;
#[path = "../../../server/src/web/websocket/message.rs"]
mod message;

use decoder::{Decoder, Event, Rules, Scratch};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for (is_masked, max_frame) in [(true, 1 << 20), (false, 1 << 20), (true, 90)] {
        let rules = Rules {
            is_masked,
            max_message: 300,
            max_frame,
        };
        let whole = decode(bytes, bytes.len().max(1), rules);
        for piece in [1, 7] {
            assert_eq!(whole, decode(bytes, piece, rules), "in pieces of {piece}");
        }
    }
});

fn decode(bytes: &[u8], piece: usize, rules: Rules) -> Vec<String> {
    let (mut decoder, mut scratch, mut spare) = <(Decoder, Scratch, Scratch)>::default();
    let (mut found, mut start) = (Vec::new(), 0);
    for arrived in (piece..bytes.len()).step_by(piece).chain([bytes.len()]) {
        loop {
            let shown = &bytes[start..arrived.min(start + rules.max_frame)];
            let decoded = match decoder.whole_message(shown, rules, &mut scratch) {
                Some((message, len)) => Ok(Some((Event::Message(message), len))),
                None => decoder.decode(shown, rules, &mut spare),
            };
            match decoded {
                Ok(Some((event, taken))) => {
                    found.push(format!("{event:?}"));
                    start += taken;
                }
                Ok(None) => {
                    assert!(shown.len() < rules.max_frame, "it waits in vain");
                    break;
                }
                Err(violation) => return [found, vec![violation.to_string()]].concat(),
            }
        }
    }
    found
}
