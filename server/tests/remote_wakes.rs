//! Wakes from other threads, under every interleaving that loom can find. A lost wake shows as a deadlock.

#[path = "../src/executor/remote_wakes.rs"]
mod remote_wakes;

use loom::sync::{self, Arc, mpsc};
use loom::thread;
use remote_wakes::RemoteWakes;
use std::collections::BTreeSet;

#[test]
fn every_wake_arrives_and_no_notice_is_sent_for_nothing() {
    loom::model(|| {
        let (wakes, (notify, mailbox)) = (Arc::new(RemoteWakes::default()), mpsc::channel());
        let wakers = [[1, 2], [1, 3]].map(|slots| {
            let (wakes, notify) = (wakes.clone(), notify.clone());
            thread::spawn(move || {
                let notices = slots.into_iter().filter(|&slot| wakes.add(slot));
                notices.map(|_| notify.send(()).unwrap()).count()
            })
        });
        let (mut woken, mut notices) = (BTreeSet::new(), 0);
        let serve_notice = |woken: &mut BTreeSet<u32>| {
            mailbox.recv().unwrap();
            let slots = wakes.take();
            assert!(!slots.is_empty());
            woken.extend(slots);
        };
        while woken.len() < 3 {
            serve_notice(&mut woken);
            notices += 1;
        }
        let sent: usize = wakers.into_iter().map(|waker| waker.join().unwrap()).sum();
        (notices..sent).for_each(|_| serve_notice(&mut woken));
        assert!(wakes.take().is_empty());
    });
}
