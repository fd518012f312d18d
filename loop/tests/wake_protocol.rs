//! The mailbox's gate, under every interleaving and reordering that loom can find.
//! A lost wake-up shows as a deadlock.

#[path = "../src/gate.rs"]
mod gate;

use coreloop_loop::{Refusal, Refused};
use gate::{Gate, WhenFull};
use loom::sync::{self, Arc, Condvar, Mutex};
use loom::thread;

/// The mail is a counter, and the loop takes one post in each turn.
struct Model {
    gate: Gate<usize>,
    rung: Mutex<bool>,
    bell: Condvar,
}

impl Model {
    fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            gate: Gate::new(limit, 0),
            rung: Mutex::new(false),
            bell: Condvar::new(),
        })
    }

    fn ring_if(&self, must_wake: bool) {
        if must_wake {
            *self.rung.lock().unwrap() = true;
            self.bell.notify_one();
        }
    }

    fn post(&self, when_full: WhenFull) -> bool {
        let entered = self.gate.enter(1, when_full, 1, |mail, n| *mail += n);
        entered.map(|must_wake| self.ring_if(must_wake)).is_ok()
    }

    fn stop(&self) {
        self.ring_if(self.gate.close());
    }

    /// Turns until the gate is finished or `enough` posts are in, and returns their number.
    fn run(&self, enough: usize) -> usize {
        let mut taken = 0;
        while taken < enough && !self.gate.is_finished() {
            if self.gate.may_sleep() {
                let mut rung = self.rung.lock().unwrap();
                while !*rung {
                    rung = self.bell.wait(rung).unwrap();
                }
                *rung = false;
            }
            self.gate.woke();
            if self.gate.has_posts() {
                self.gate.leave(|mail| (1, *mail -= 1));
                taken += 1;
            }
        }
        taken
    }
}

fn spawn<T: 'static>(model: &Arc<Model>, f: fn(&Model) -> T) -> thread::JoinHandle<T> {
    let model = model.clone();
    thread::spawn(move || f(&model))
}

fn explore(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(test);
}

#[test]
fn no_post_is_slept_through() {
    explore(|| {
        let model = Model::new(8);
        let senders = [(); 2].map(|()| spawn(&model, |model| model.post(WhenFull::Refuse)));
        assert_eq!((model.run(2), model.gate.posts()), (2, 0));
        assert!(senders.into_iter().all(|sender| sender.join().unwrap()));
    });
}

#[test]
fn a_post_that_races_with_stop_is_delivered_or_refused() {
    explore(|| {
        let model = Model::new(8);
        let sender = spawn(&model, |model| model.post(WhenFull::Exceed));
        let stopper = spawn(&model, Model::stop);
        assert_eq!(model.run(usize::MAX), usize::from(sender.join().unwrap()));
        stopper.join().unwrap();
    });
}

#[test]
fn a_waiting_sender_hears_of_room() {
    explore(|| {
        let model = Model::new(1);
        let sender = spawn(&model, |model| {
            model.post(WhenFull::Wait) && model.post(WhenFull::Wait)
        });
        assert_eq!(model.run(2), 2);
        assert!(sender.join().unwrap());
    });
}

#[test]
fn a_waiting_sender_hears_of_stop() {
    explore(|| {
        let model = Model::new(1);
        assert!(model.post(WhenFull::Refuse));
        let sender = spawn(&model, |model| model.post(WhenFull::Wait));
        model.stop();
        assert!(!sender.join().unwrap());
    });
}
