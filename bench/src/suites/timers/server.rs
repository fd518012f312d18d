//! Timers in a coreloop server: a worker's, a connection's, and a handle's from another thread.

use std::mem;
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow};
use coreloop::{Conn, ConnId, Handle, Input, Running, Server, Service, Worker};

use super::bare::Ids;
use super::case::Case;
use super::script::{Script, Timers};
use crate::harness::runner::{self, OTHER_CORE, OWN_CORE, or_exit};

/// The slots of the timers that were set through a handle and have fired.
static FIRED_REMOTE: Mutex<Vec<usize>> = Mutex::new(Vec::new());

pub fn run_on_worker(case: &str) -> Result<()> {
    let server = start(Case::named(case)?)?;
    server.workers()[0]
        .post(|service, worker| service.step(worker, None))
        .map_err(|refused| refused.why)?;
    Ok(server.join()?)
}

/// One connection owns all the timers.
pub fn run_on_conn(case: &str) -> Result<()> {
    let server = start(Case::named(case)?)?;
    let _client = TcpStream::connect(server.address().to_string())?;
    Ok(server.join()?)
}

pub fn run_through_handle(case: &str) -> Result<()> {
    let case = Case::named(case)?;
    runner::move_to(OTHER_CORE)?;
    let server = start(case)?;
    runner::move_to(OWN_CORE)?;
    let mut remote = Remote {
        handle: server.workers()[0].waiting(),
        ids: Ids::default(),
    };
    let mut script = Script::new(case);
    loop {
        script.step(&mut remote)?;
    }
}

fn start(case: Case) -> Result<Running<TimerService>> {
    let mut config = runner::config(1);
    config.timeouts.idle = None;
    let service = move |_: &mut Worker<TimerService>| {
        Ok(TimerService {
            script: Script::new(case),
            state: TimerState::default(),
        })
    };
    Ok(Server::new(config).start(service)?)
}

struct TimerService {
    script: Script,
    state: TimerState,
}

#[derive(Default)]
struct TimerState {
    ids: Ids,
    fired: Vec<usize>,
}

impl TimerService {
    fn step(&mut self, worker: &mut Worker<Self>, conn: Option<ConnId>) {
        let Self { script, state } = self;
        or_exit(match conn {
            None => script.step(&mut Local {
                owner: &mut *worker,
                state,
            }),
            Some(id) => worker
                .with(id, |owner, ()| script.step(&mut Local { owner, state }))
                .unwrap_or_else(|_| Err(anyhow!("the connection is gone"))),
        });
        Self::step_next_turn(worker, conn);
    }

    fn step_next_turn(worker: &mut Worker<Self>, conn: Option<ConnId>) {
        let posted = worker.post(0, move |service, worker| service.step(worker, conn));
        or_exit(posted.map_err(|refused| refused.why));
    }
}

impl Service for TimerService {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, conn: &mut Conn<Self>) -> coreloop::Result {
        let id = conn.id();
        Self::step_next_turn(&mut conn.worker(), Some(id));
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), _: &mut Input) -> coreloop::Result {
        Ok(())
    }
}

/// The timers of a worker or of a connection, from inside a callback.
struct Local<'a, Owner> {
    owner: &'a mut Owner,
    state: &'a mut TimerState,
}

impl Timers for Local<'_, Worker<'_, TimerService>> {
    fn add(&mut self, slot: usize, delay: Duration) {
        let id = self
            .owner
            .after(self.owner.now() + delay, move |service, _| {
                service.state.fired.push(slot)
            });
        self.state.ids.set(slot, id);
    }

    fn cancel(&mut self, slot: usize) -> bool {
        self.owner.cancel(self.state.ids.0[slot])
    }

    fn reset(&mut self, slot: usize, delay: Duration) -> bool {
        self.owner
            .reset(self.state.ids.0[slot], self.owner.now() + delay)
    }

    fn swap_fired(&mut self, fired: &mut Vec<usize>) {
        mem::swap(&mut self.state.fired, fired);
    }
}

impl Timers for Local<'_, Conn<'_, TimerService>> {
    fn add(&mut self, slot: usize, delay: Duration) {
        let when = self.owner.worker().now() + delay;
        let id = self.owner.after(when, move |service, _, ()| {
            service.state.fired.push(slot);
            Ok(())
        });
        self.state.ids.set(slot, id);
    }

    fn cancel(&mut self, slot: usize) -> bool {
        self.owner.worker().cancel(self.state.ids.0[slot])
    }

    fn reset(&mut self, slot: usize, delay: Duration) -> bool {
        let mut worker = self.owner.worker();
        worker.reset(self.state.ids.0[slot], worker.now() + delay)
    }

    fn swap_fired(&mut self, fired: &mut Vec<usize>) {
        mem::swap(&mut self.state.fired, fired);
    }
}

struct Remote {
    handle: Handle<TimerService>,
    ids: Ids,
}

impl Timers for Remote {
    fn add(&mut self, slot: usize, delay: Duration) {
        let id = self
            .handle
            .after(delay, move |_, _| FIRED_REMOTE.lock().unwrap().push(slot));
        self.ids
            .set(slot, or_exit(id.map_err(|refused| refused.why)));
    }

    fn cancel(&mut self, slot: usize) -> bool {
        self.handle.cancel(self.ids.0[slot]);
        true
    }

    fn reset(&mut self, slot: usize, delay: Duration) -> bool {
        self.handle.reset(self.ids.0[slot], delay).is_ok()
    }

    fn swap_fired(&mut self, fired: &mut Vec<usize>) {
        mem::swap(&mut *FIRED_REMOTE.lock().unwrap(), fired);
    }
}
