//! The mailbox's state, under every interleaving and reordering that loom can find. A lost wake-up
//! shows as a deadlock.

#[path = "../src/mailbox_state.rs"]
mod mailbox_state;

use coreloop_loop::{Refusal, Refused};
use loom::sync::{self, Arc, Condvar, Mutex};
use loom::thread;
use mailbox_state::{MailboxState, WhenFull};

/// The mail is a counter, and the loop takes one post in each turn.
struct Model {
    state: MailboxState<usize>,
    woken: Mutex<bool>,
    waker: Condvar,
}

impl Model {
    fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            state: MailboxState::new(limit, 0),
            woken: Mutex::new(false),
            waker: Condvar::new(),
        })
    }

    fn wake_if(&self, must_wake: bool) {
        if must_wake {
            *self.woken.lock().unwrap() = true;
            self.waker.notify_one();
        }
    }

    fn post(&self, when_full: WhenFull) -> bool {
        let entered = self.state.add_posts(1, when_full, 1, |mail, n| *mail += n);
        entered.map(|must_wake| self.wake_if(must_wake)).is_ok()
    }

    fn stop(&self) {
        self.wake_if(self.state.close());
    }

    /// Turns until the mailbox is finished or `enough` posts are in, and returns their number.
    fn run(&self, enough: usize) -> usize {
        let mut taken = 0;
        while taken < enough && !self.state.is_finished() {
            if self.state.may_sleep() {
                let mut woken = self.woken.lock().unwrap();
                while !*woken {
                    woken = self.waker.wait(woken).unwrap();
                }
                *woken = false;
            }
            self.state.woke();
            if self.state.has_posts() {
                self.state.take_posts(|mail| (1, *mail -= 1));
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
        assert_eq!((model.run(2), model.state.posts()), (2, 0));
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
