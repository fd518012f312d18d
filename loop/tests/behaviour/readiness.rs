use super::*;
use coreloop_loop::Interest;
use std::io::{ErrorKind, Write};
use std::os::unix::net::UnixStream;

fn readable() -> (UnixStream, UnixStream) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    theirs.write_all(b"x").unwrap();
    (ours, theirs)
}

#[test]
fn a_level_is_reported_in_every_turn_and_an_edge_once() {
    let (mut stepped, level, edge) = (Stepped::new(), readable(), readable());
    stepped.lp.watch(&level.0, 1, Interest::READ).unwrap();
    stepped
        .lp
        .watch(&edge.0, 2, Interest::READ | Interest::EDGE)
        .unwrap();
    stepped.step(MS);
    stepped.step(MS);
    let tokens: Vec<_> = stepped
        .recorder
        .ready
        .iter()
        .map(|&(token, _)| token)
        .collect();
    assert_eq!(tokens, [1, 2, 1]);
}

#[test]
fn watching_again_changes_token_and_interest() {
    let (mut stepped, (ours, theirs)) = (Stepped::new(), readable());
    stepped.lp.watch(&ours, 1, Interest::WRITE).unwrap();
    stepped.lp.watch(&ours, 2, Interest::READ).unwrap();
    stepped.step(MS);
    drop(theirs);
    stepped.step(MS);
    let [(2, open), (2, closed)] = stepped.recorder.ready[..] else {
        panic!("{:?}", stepped.recorder.ready)
    };
    assert!(open.is_readable() && !open.is_writable() && !open.is_read_closed());
    assert!(closed.is_read_closed());
}

#[test]
fn the_loops_own_tokens_are_refused() {
    let refused = Stepped::new()
        .lp
        .watch(&readable().0, u64::MAX - 1, Interest::READ);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn an_unwatched_descriptor_is_silent_in_the_same_turn() {
    struct Rivals([UnixStream; 2], usize);

    impl Handler for Rivals {
        type Event = ();

        fn on_ready(&mut self, lp: &mut Loop<Self>, token: u64, _: Ready) {
            self.1 += 1;
            lp.unwatch(&self.0[1 - token as usize], 1 - token).unwrap();
        }
    }

    let (mut lp, (a, _a), (b, _b)) = (Loop::new().unwrap(), readable(), readable());
    lp.watch(&a, 0, Interest::READ).unwrap();
    lp.watch(&b, 1, Interest::READ).unwrap();
    let mut rivals = Rivals([a, b], 0);
    lp.turn(&mut rivals, HOUR).unwrap();
    assert_eq!(rivals.1, 1);
}
