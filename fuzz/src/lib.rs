//! What the targets share.

use coreloop::Input;

/// Asserts that `bytes` give the same frames, and the same error, whole as in small pieces.
/// `make` returns a parser, which takes one frame and describes it.
pub fn assert_splits_agree<P>(bytes: &[u8], make: impl Fn() -> P)
where
    P: FnMut(&mut Input) -> Result<Option<String>, String>,
{
    let whole = feed(bytes, bytes.len().max(1), make());
    for piece in [1, 7] {
        assert_eq!(whole, feed(bytes, piece, make()), "in pieces of {piece}");
    }
}

fn feed(
    bytes: &[u8],
    piece: usize,
    mut parse: impl FnMut(&mut Input) -> Result<Option<String>, String>,
) -> Vec<Result<String, String>> {
    let (mut found, mut taken) = (Vec::new(), 0);
    for arrived in (piece..bytes.len()).step_by(piece).chain([bytes.len()]) {
        while taken < arrived {
            let mut input = Input::new(&bytes[taken..arrived]);
            let outcome = parse(&mut input).transpose();
            let before = std::mem::replace(&mut taken, arrived - input.peek().len());
            match outcome {
                Some(Err(error)) => return [found, vec![Err(error)]].concat(),
                Some(frame) if taken > before => found.push(frame),
                Some(_) => panic!("a frame took no bytes"),
                None if taken > before => {}
                None => break,
            }
        }
    }
    found
}
