//! A Redis client as a service, for commands that return a number. Any server could reuse it.

use coreloop::{CloseReason, Conn, ConnId, Endpoint, Input, Result, Service, Worker};
use std::collections::VecDeque;

/// The most requests that wait for a reply on one worker, however many clients there are.
const MAX_WAITING: usize = 32_768;

type Callback = Box<dyn FnOnce(Result<i64>)>;

/// Each worker has one connection, which is opened when it is needed.
pub(crate) struct Redis {
    endpoint: Endpoint,
    connection: Option<ConnId>,
}

impl Redis {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            connection: None,
        }
    }

    /// Sends a command. `then` gets its reply, or the reason why there is none.
    pub(crate) fn request(
        &mut self,
        worker: &mut Worker<Self>,
        command: &[&[u8]],
        then: impl FnOnce(Result<i64>) + 'static,
    ) {
        let is_open = |id: &ConnId| worker.stream(*id).is_ok_and(|stream| stream.is_open());
        let open = self.connection.filter(is_open);
        let id = open.unwrap_or_else(|| worker.connect(&self.endpoint, VecDeque::new()).id());
        self.connection = Some(id);
        let _ = worker.with(id, |conn, waiting| {
            if waiting.len() >= MAX_WAITING {
                return then(Err(format!("Redis is {MAX_WAITING} requests behind").into()));
            }
            waiting.push_back(Box::new(then));
            write!(conn, "*{}\r\n", command.len());
            for argument in command {
                write!(conn, "${}\r\n", argument.len());
                conn.write(argument);
                conn.write("\r\n");
            }
        });
    }
}

impl Service for Redis {
    /// The requests that wait for their replies, which come in order.
    type Session = VecDeque<Callback>;
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result<Self::Session> {
        Err("this service has no listener".into())
    }

    fn on_data(
        &mut self,
        _: &mut Conn<Self>,
        waiting: &mut Self::Session,
        input: &mut Input,
    ) -> Result {
        let Some(line) = input.line(1024)? else {
            return Ok(());
        };
        let reply = match str::from_utf8(line)?.split_at_checked(1) {
            Some((":", number)) => Ok(number.parse()?),
            Some(("-", error)) => Err(error.into()),
            _ => return Err("Redis has sent something else than a number".into()),
        };
        waiting
            .pop_front()
            .ok_or("Redis has sent a reply too many")?(reply);
        Ok(())
    }

    fn on_close(
        &mut self,
        _: &mut Worker<Self>,
        _: ConnId,
        waiting: Self::Session,
        why: CloseReason,
    ) {
        for then in waiting {
            then(Err(format!("Redis is unavailable: {why}").into()));
        }
    }
}
