//! The ready decoders: no split changes their frames, and each frame that is written is read back.
#![no_main]

use coreloop::Input;
use coreloop::codec::{Decoder, Delimiter, Encoder, Fixed, LengthPrefix, Varint};
use coreloop_fuzz::assert_splits_agree;

fn check<C>(mut codec: C, bytes: &[u8])
where
    C: Copy + Encoder + for<'a> Decoder<Frame<'a> = &'a [u8]>,
{
    assert_splits_agree(bytes, || {
        move |input: &mut Input| describe(input.frame(codec))
    });
    let (frame, mut written) = (&bytes[..bytes.len().min(200)], Vec::new());
    if codec
        .encode(frame, |part| written.extend_from_slice(part))
        .is_ok()
    {
        assert_eq!(Input::new(&written).frame(codec).unwrap(), Some(frame));
    }
}

fn describe<T: std::fmt::Debug>(
    frame: Result<Option<T>, impl ToString>,
) -> Result<Option<String>, String> {
    frame
        .map(|frame| frame.map(|frame| format!("{frame:?}")))
        .map_err(|error| error.to_string())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [which, width, adjustment, bytes @ ..] = data else {
        return;
    };
    let width = usize::from(width % 8) + 1;
    let prefix = LengthPrefix::new(width).adjust(i64::from(*adjustment as i8));
    match (which % 7, bytes.split_at_checked(width)) {
        (0, _) => check(prefix, bytes),
        (1, _) => check(prefix.little_endian().max(200), bytes),
        (2, _) => check(Varint::new(), bytes),
        (3, _) => check(Fixed::new(width), bytes),
        (4, Some((end, bytes))) => check(Delimiter::new(end).max(200), bytes),
        (5, _) => assert_splits_agree(bytes, || {
            |input: &mut Input| describe(input.frame(prefix.offset(width)))
        }),
        _ => assert_splits_agree(bytes, || |input: &mut Input| describe(input.line(width))),
    }
});
