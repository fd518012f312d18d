//! Posts on tokio: an unbounded channel, which is its fastest, emptied with `recv_many`.

use std::thread;

use anyhow::{Result, anyhow};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::case::Case;
use super::inbox::Inbox;
use super::senders::{self, PostTarget};
use crate::harness::runner::or_exit;

type Call = Box<dyn FnOnce(&mut Inbox) + Send>;

/// A channel for each kind, so that an event stays one word. A case uses only one of them.
struct Channels {
    events: UnboundedSender<usize>,
    calls: UnboundedSender<Call>,
}

pub fn run_case(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    let mut inbox = Inbox::new(case);
    let ((events, sent), (calls, posted)) = (unbounded_channel(), unbounded_channel::<Call>());
    thread::spawn(move || match case.closure {
        None => receive(sent, |event| inbox.receive(Some(event))),
        Some(_) => receive(posted, |call| call(&mut inbox)),
    });
    senders::run_case(case, &Channels { events, calls })
}

#[tokio::main(flavor = "current_thread")]
async fn receive<T>(mut channel: UnboundedReceiver<T>, mut deliver: impl FnMut(T)) {
    let mut batch = Vec::new();
    while channel.recv_many(&mut batch, 1024).await > 0 {
        batch.drain(..).for_each(&mut deliver);
    }
}

fn send<T>(channel: &UnboundedSender<T>, post: T) {
    or_exit(
        channel
            .send(post)
            .map_err(|_| anyhow!("the receiver has gone")),
    );
}

impl PostTarget for Channels {
    fn send(&self, event: usize) {
        send(&self.events, event);
    }

    fn post(&self, call: impl FnOnce(&mut Inbox) + Send + 'static) {
        send(&self.calls, Box::new(call));
    }
}
