use super::*;
use crate::conn::Search;
use crate::conn::{FrameTooLarge, Input};
use crate::error::Result;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const MAX_FRAME: usize = 400;

/// What a frame is copied to, or the text of an error.
type Found = Vec<Result<Vec<u8>, String>>;

/// Offers `bytes` as a worker does, while they arrive in pieces of the given sizes.
fn feed(
    bytes: &[u8],
    pieces: &[usize],
    take: impl Fn(&mut Input) -> Result<Option<Vec<u8>>>,
) -> Found {
    let (mut found, mut taken, mut arrived, mut search) = (Vec::new(), 0, 0, Search::default());
    let mut pieces = pieces.iter().cycle();
    while arrived < bytes.len() {
        arrived = bytes.len().min(arrived + pieces.next().unwrap());
        loop {
            let mut input = Input::resume(&bytes[taken..arrived], MAX_FRAME, search);
            match take(&mut input) {
                Ok(Some(frame)) => found.push(Ok(frame)),
                Ok(None) => {
                    assert_eq!(input.peek().len(), arrived - taken);
                    search = input.search();
                    break;
                }
                Err(error) => return [found, vec![Err(error.to_string())]].concat(),
            }
            (taken, search) = (arrived - input.peek().len(), Search::default());
        }
    }
    found
}

/// Frames that the encoder accepts come back whole, and any bytes after them give the same
/// frames or the same error however they are split.
fn check<C>(codec: C, frames: &[Vec<u8>], noise: &[u8], pieces: &[usize])
where
    C: Copy + Encoder + for<'a> Decoder<Frame<'a> = &'a [u8]>,
{
    let mut bytes = Vec::new();
    let mut encode = |frame| {
        { codec }
            .encode(frame, |part| bytes.extend_from_slice(part))
            .is_ok()
    };
    let sent: Found = frames
        .iter()
        .filter(|frame| encode(frame))
        .cloned()
        .map(Ok)
        .collect();
    let take = |input: &mut Input| Ok(input.frame(codec)?.map(<[u8]>::to_vec));
    assert_eq!(feed(&bytes, pieces, take), sent);
    bytes.extend_from_slice(noise);
    assert_eq!(
        feed(&bytes, pieces, take),
        feed(&bytes, &[bytes.len()], take)
    );
}

/// Few values, so that delimiters and small lengths turn up.
fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(
        prop::sample::select(&b"\0\0\0\x01\x03\r\n\x81\xff"[..]),
        0..most,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn no_split_changes_the_frames(
        frames in vec(prop_oneof![bytes(6), bytes(300)], 0..8),
        noise in bytes(60),
        pieces in vec(1..9usize, 1..5),
        end in bytes(4).prop_filter("a delimiter", |end| !end.is_empty()),
        (width, adjustment) in (1..=8usize, -4..4i64),
    ) {
        let prefix = LengthPrefix::new(width).adjust(adjustment);
        check(prefix, &frames, &noise, &pieces);
        check(prefix.little_endian(), &frames, &noise, &pieces);
        check(Varint::new(), &frames, &noise, &pieces);
        check(Fixed::new(width), &frames, &noise, &pieces);
        check(Delimiter::new(&end), &frames, &noise, &pieces);

        let same = |take: &dyn Fn(&mut Input) -> Result<Option<Vec<u8>>>| {
            feed(&noise, &pieces, take) == feed(&noise, &[noise.len()], take)
        };
        prop_assert!(same(&|input| Ok(input.line(12)?.map(<[u8]>::to_vec))));
        prop_assert!(same(&|input| Ok(input.frame(Delimiter::new(&end).max(12))?.map(<[u8]>::to_vec))));
        prop_assert!(same(&|input| Ok(input.frame(prefix.offset(2))?.map(|(head, rest)| [head, rest].concat()))));
    }
}

fn encoded<E: Encoder>(mut encoder: E, frame: E::Frame<'_>) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let result = encoder.encode(frame, |part| bytes.extend_from_slice(part));
    assert!(result.is_ok() || bytes.is_empty());
    result.ok().map(|()| bytes)
}

#[test]
fn prefixes_have_their_usual_bytes() {
    let long = [7; 300];
    assert_eq!(
        encoded(LengthPrefix::new(3), &long).unwrap()[..4],
        [0, 1, 44, 7]
    );
    assert_eq!(
        encoded(LengthPrefix::new(3).little_endian(), &long).unwrap()[..4],
        [44, 1, 0, 7]
    );
    assert_eq!(encoded(Varint::new(), &long).unwrap()[..3], [0xac, 2, 7]);
    let postgres = LengthPrefix::new(4).adjust(-4).offset(1);
    assert_eq!(encoded(postgres, (b"Z", b"I")).unwrap(), b"Z\0\0\0\x05I");
}

#[test]
fn a_frame_that_would_be_misread_is_not_written() {
    assert_eq!(encoded(LengthPrefix::new(1), &[0; 256]), None);
    assert_eq!(encoded(LengthPrefix::new(1).offset(1), (b"ab", b"")), None);
    assert_eq!(encoded(Fixed::new(2), b"abc"), None);
    assert_eq!(encoded(Delimiter::new(b"\r\n"), b"a\r\nb"), None);
    assert_eq!(encoded(Delimiter::new(b"\n\n"), b"a\n"), None);
}

#[test]
fn a_length_past_the_limit_fails_before_its_payload_comes() {
    let announce = |bytes| Input::resume(bytes, 10, Search::default()).frame(LengthPrefix::new(2));
    assert!(announce(&[0, 8]).unwrap().is_none());
    assert!(announce(&[0, 9]).unwrap_err().is::<FrameTooLarge>());
    assert!(Input::new(&[0xff; 9]).frame(Varint::new()).is_err());
}
