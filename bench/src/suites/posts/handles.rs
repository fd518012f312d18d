//! Posts through coreloop's handles, which wait when the mailbox is full.

use std::thread;

use anyhow::Result;
use coreloop::{Conn, Input, Refused, Server, Service, Worker};
use coreloop_loop::{Handler, Loop};

use super::case::Case;
use super::inbox::Inbox;
use super::senders::{self, PostTarget};
use crate::harness::runner::{self, or_exit};

pub fn run_on_loop(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    let mut inbox = Inbox::new(case);
    let (reply, handle) = std::sync::mpsc::channel();
    thread::spawn(move || {
        let mut lp = or_exit(Loop::new());
        _ = reply.send(lp.handle().waiting());
        or_exit(lp.run(&mut inbox));
    });
    senders::run_case(case, &handle.recv()?)
}

pub fn run_on_server(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    let inbox = Inbox::new(case);
    let server = Server::new(runner::config(1)).start(move |_| Ok(inbox.clone()))?;
    senders::run_case(case, &server.workers()[0].waiting())
}

#[inline]
pub fn accepted<T>(result: Result<(), Refused<T>>) {
    or_exit(result.map_err(|refused| refused.why));
}

impl Handler for Inbox {
    type Event = usize;

    fn on_event(&mut self, _: &mut Loop<Self>, event: usize) {
        self.receive(Some(event));
    }
}

impl PostTarget for coreloop_loop::Handle<Inbox> {
    fn send(&self, event: usize) {
        accepted(self.send(event));
    }

    fn post(&self, call: impl FnOnce(&mut Inbox) + Send + 'static) {
        accepted(self.post(|inbox, _| call(inbox)));
    }
}

impl Service for Inbox {
    type Session = ();
    type Event = usize;

    fn on_open(&mut self, _: &mut Conn<Self>) -> coreloop::Result {
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> coreloop::Result {
        Ok(())
    }

    fn on_event(&mut self, _: &mut Worker<Self>, event: usize) {
        self.receive(Some(event));
    }
}

impl PostTarget for coreloop::Handle<Inbox> {
    fn send(&self, event: usize) {
        accepted(self.send(event));
    }

    fn post(&self, call: impl FnOnce(&mut Inbox) + Send + 'static) {
        accepted(self.post(|inbox, _| call(inbox)));
    }
}
