use super::*;
use crate::conn::{Account, SharingRegistry};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::io::Write;
use std::sync::{Arc, LazyLock};

static SOURCE: LazyLock<Bytes> =
    LazyLock::new(|| (0..200_100u32).map(|n| (n % 251) as u8).collect());
static FILE: LazyLock<Arc<File>> = LazyLock::new(|| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&SOURCE).unwrap();
    file.into()
});

/// Takes as much as it has room for.
struct Recorder {
    room: usize,
    sent: Vec<u8>,
}

impl Transmit for Recorder {
    fn send(&mut self, slices: &[IoSlice], _: bool) -> io::Result<usize> {
        let before = self.sent.len();
        assert!(!slices.is_empty());
        slices
            .iter()
            .for_each(|slice| self.sent.extend_from_slice(slice));
        self.sent.truncate(self.room);
        Ok(self.sent.len() - before)
    }

    fn send_file(&mut self, _: &File, offset: u64, len: usize) -> io::Result<usize> {
        self.send(&[IoSlice::new(&SOURCE[offset as usize..][..len])], false)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..Default::default() })]

    /// The model is one vector, and the offsets in it at which replies belong.
    #[test]
    fn bytes_leave_as_from_one_vector(
        steps in prop::collection::vec((0..13, prop_oneof![0..3usize, 0..2000usize, 0..200_000usize]), 0..40),
    ) {
        let (mut output, mut model) = (Output::default(), Vec::new());
        let mut places = Vec::<(usize, Ticket)>::new();
        for (start, (step, n)) in steps.into_iter().enumerate() {
            let range = start..start + n;
            match step {
                0 if output.is_empty() && n > 0 => output.borrow(range.clone()),
                1 => output.push_chunk(Chunk::own(SOURCE.slice(range.clone()))),
                2 if n > 0 => output.push_file(SharingRegistry::default().register_file(FILE.clone(), &Account::default()), start as u64, n),
                0 | 2 => output.push(&SOURCE[range.clone()]),
                3 => {
                    output.truncate(n);
                    places.retain(|&(at, _)| at <= n);
                    model.truncate(n);
                }
                4 => output.copy_borrowed(&SOURCE),
                5 => places.push((model.len(), output.reserve(true))),
                6 | 7 if !places.is_empty() => {
                    let which = start % places.len();
                    let (at, ticket) = places.remove(which);
                    prop_assert!(output.fill(ticket, (step == 6).then(|| Chunk::own(SOURCE.slice(range.clone())))));
                    model.splice(at..at, SOURCE[range.clone()].iter().copied());
                    places[which..].iter_mut().for_each(|(at, _)| *at += n);
                    if step == 7 {
                        model.truncate(at);
                        places.truncate(which);
                    }
                }
                8 | 9 if !places.is_empty() => {
                    let which = start % places.len();
                    let (at, ticket @ Ticket::Place(number)) = places.remove(which) else { unreachable!() };
                    prop_assert!(!output.ends_with(ticket) || at == model.len() && which == places.len());
                    let cuts = [start, start + n / 3, start + n];
                    let chunks = cuts.windows(2).filter(|cut| cut[0] < cut[1]).map(|cut| Chunk::own(SOURCE.slice(cut[0]..cut[1])));
                    prop_assert!(output.fill_with(number, chunks.collect(), step == 8));
                    model.splice(at..at, SOURCE[range.clone()].iter().copied());
                    places[which..].iter_mut().for_each(|(at, _)| *at += n);
                    if step == 9 {
                        model.truncate(at + n);
                        places.truncate(which);
                    }
                }
                _ if output.can_send() => {
                    let mut socket = Recorder { room: n, sent: Vec::new() };
                    let sent = output.send(&SOURCE, &mut socket).unwrap();
                    prop_assert_eq!(sent, n.min(places.first().map_or(model.len(), |place| place.0)));
                    prop_assert!(model.drain(..sent).eq(socket.sent));
                    places.iter_mut().for_each(|(at, _)| *at -= sent);
                }
                _ => prop_assert!(model.is_empty() || places[0].0 == 0),
            }
            if step < 3 {
                model.extend_from_slice(&SOURCE[range]);
            }
            prop_assert_eq!((output.len(), output.pending()), (model.len(), places.len()));
            prop_assert!(!output.is_empty() || output.files() + output.in_memory() + output.own_bytes + output.segments.len() == 0);
        }
    }
}
