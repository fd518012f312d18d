//! The `Service` that turns a connection's bytes into a handler's callbacks.

use super::context::WebSocket;
use super::decoder::{Event, Rules, Scratch};
use super::frame::{Opcode, Violation};
use super::handler::{Closed, Handler};
use super::message::Message;
use super::options::Options;
use super::session::Session;
use super::socket::call;
use super::state::{Phase, State};
use super::{heartbeat, opening, send};
use crate::conn::{CloseReason, ConnId, Input, Pause, Stream};
use crate::error::Result;
use crate::service::{Conn, Rebalance, Service, Worker};
use crate::shared::messages::DrainReason;
use crate::worker::deadlines::DeadlineTimers;
use coreloop_config::Config;
use std::fmt;
use std::ops::{Deref, DerefMut};

impl<H: Handler> WebSocket<H> {
    /// With the default [`Options`].
    pub fn new(handler: H) -> Self {
        Self::with_options(handler, Options::default())
    }

    /// With your own options, which hold for all the service's connections.
    pub fn with_options(handler: H, options: Options) -> Self {
        Self {
            handler,
            options,
            scratch: Scratch::default(),
            timers: DeadlineTimers::default(),
        }
    }

    #[inline(always)]
    fn rules(&self, state: &State, input: &Input) -> Rules {
        Rules {
            is_masked: !state.is_client(),
            max_message: self.options.max_message,
            max_frame: input.max_frame(),
        }
    }

    /// Delivers the messages that a pause has held up, and then tells the handler of the drain.
    #[cold]
    fn read_before_drain(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Session<H::Session>,
        input: &mut Input,
    ) -> Result {
        self.read_frames(conn, session, input)?;
        if input.has_been_taken_from() {
            conn.request_on_data();
            return Ok(());
        }
        session.state.is_drain_due = false;
        self.on_drain(conn, session)
    }

    /// All of `on_data` but its usual case.
    #[inline(never)]
    fn read_frames(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Session<H::Session>,
        input: &mut Input,
    ) -> Result {
        if !session.state.has_opened() {
            return opening::read_head(self, conn, session, input);
        }
        let rules = self.rules(&session.state, input);
        let result = loop {
            let decoded = (session.state.decoder).decode(input.peek(), rules, &mut self.scratch);
            let (event, taken) = match decoded {
                Ok(Some(found)) => found,
                Ok(None) => {
                    let end = session.state.decoder.awaited_end(input.peek(), rules);
                    input.expect(end.unwrap_or(0));
                    break Ok(());
                }
                Err(violation) => break fail(conn, &mut session.state, violation),
            };
            input.take(taken);
            match event {
                Event::Message(_) if !session.state.delivers() => {}
                Event::Message(message) => {
                    break deliver(&mut self.handler, conn, session, message);
                }
                Event::Ping(data) => {
                    send::frame(conn, session.state.is_client(), Opcode::Pong, data)
                }
                Event::Pong => {}
                Event::Close(code, reason) => {
                    session.state.close(conn, (code, reason), false);
                    conn.close();
                    input.take_all();
                    break Ok(());
                }
            }
            // A control frame between fragments takes nothing, so the engine would not call again.
            if taken > 0 {
                break Ok(());
            }
        };
        self.scratch.trim();
        result
    }
}

impl<H: Handler> Service for WebSocket<H> {
    type Session = Session<H::Session>;
    type Event = H::Event;

    const REBALANCE: Rebalance<Self> = H::REBALANCE;
    #[cfg(feature = "upgrade")]
    const UPGRADE: crate::service::Upgrade<Self> = H::UPGRADE;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Self::Session> {
        let mut session = Session::default();
        opening::begin(self, conn, &mut session)?;
        Ok(session)
    }

    fn on_ready(&mut self, conn: &mut Conn<Self>, session: &mut Self::Session) -> Result {
        opening::begin(self, conn, session)
    }

    #[inline(always)]
    fn on_data(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Self::Session,
        input: &mut Input,
    ) -> Result {
        if session.state.phase().is_some() {
            return self.read_frames(conn, session, input);
        } else if session.state.is_drain_due {
            return self.read_before_drain(conn, session, input);
        }
        session.state.wait_from(conn.now(), false);
        let (rules, decoder) = (self.rules(&session.state, input), &session.state.decoder);
        let Some((message, len)) = decoder.whole_message(input.peek(), rules, &mut self.scratch)
        else {
            return self.read_frames(conn, session, input);
        };
        input.take(len);
        let result = deliver(&mut self.handler, conn, session, message);
        self.scratch.trim();
        result
    }

    fn on_writable(&mut self, conn: &mut Conn<Self>, session: &mut Self::Session) -> Result {
        call(&mut self.handler, conn, session, H::on_writable)
    }

    fn on_drain_start(&mut self, worker: &mut Worker<Self>, why: DrainReason) {
        self.handler.on_drain_start(worker, why);
    }

    fn on_drain(&mut self, conn: &mut Conn<Self>, session: &mut Self::Session) -> Result {
        match session.state.phase() {
            None if conn
                .conn()
                .is_paused(Pause::SERVICE | Pause::REPLIES | Pause::FORWARDING) =>
            {
                session.state.is_drain_due = true;
                conn.request_on_data();
            }
            None => return call(&mut self.handler, conn, session, H::on_drain),
            Some(Phase::Closing { .. }) => {}
            Some(Phase::Handshake { client: None, .. }) => conn.close_when_quiet(),
            Some(_) => conn.close(),
        }
        Ok(())
    }

    fn on_leave(&mut self, worker: &mut Worker<Self>, id: ConnId, session: &mut Self::Session) {
        if let Some(own) = &mut session.own {
            self.handler.on_leave(worker, id, own);
        }
    }

    fn on_arrive(
        &mut self,
        conn: &mut Conn<Self>,
        session: &mut Self::Session,
        old: ConnId,
    ) -> Result {
        heartbeat::watch(self, conn, &mut session.state);
        call(&mut self.handler, conn, session, |handler, socket, own| {
            handler.on_arrive(socket, own, old)
        })
    }

    fn on_close(
        &mut self,
        worker: &mut Worker<Self>,
        id: ConnId,
        session: Self::Session,
        cause: CloseReason,
    ) {
        if let Some(own) = session.own {
            let (code, reason) = session.state.into_close();
            let why = Closed {
                code,
                reason,
                cause,
            };
            self.handler.on_close(worker, id, own, why);
        }
    }

    fn on_event(&mut self, worker: &mut Worker<Self>, event: H::Event) {
        self.handler.on_event(worker, event);
    }

    fn on_reload(&mut self, worker: &mut Worker<Self>, config: &Config) -> Result {
        self.handler.on_reload(worker, config)
    }

    fn on_panic(&mut self, worker: &mut Worker<Self>, message: &str) -> Result {
        self.handler.on_panic(worker, message)
    }

    fn on_stop(self, worker: &mut Worker<Self>) -> Result {
        self.handler.on_stop(worker)
    }
}

#[inline(always)]
fn deliver<H: Handler>(
    handler: &mut H,
    conn: &mut Conn<WebSocket<H>>,
    session: &mut Session<H::Session>,
    message: Message,
) -> Result {
    call(
        handler,
        conn,
        session,
        #[inline(always)]
        |handler, socket, own| handler.on_message(socket, own, message),
    )
}

/// Tells the peer what it has done wrong, and closes without waiting for its Close frame.
#[cold]
fn fail(stream: &mut Stream, state: &mut State, violation: Violation) -> Result {
    state.close(stream, (violation.code(), &violation.to_string()), false);
    Err(violation.into())
}

impl<H> Deref for WebSocket<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.handler
    }
}

impl<H> DerefMut for WebSocket<H> {
    fn deref_mut(&mut self) -> &mut H {
        &mut self.handler
    }
}

impl<H: fmt::Debug> fmt::Debug for WebSocket<H> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("WebSocket").field(&self.handler).finish()
    }
}
