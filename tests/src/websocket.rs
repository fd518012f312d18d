//! A WebSocket handler that obeys commands, and records its callbacks.

use coreloop::web::websocket::{
    CloseCode, Closed, Handler, Message, Rejection, Request, Socket, StatusCode, WebSocket,
};
use coreloop::{ConnId, Rebalance, Result, Stream, Worker};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Echoes each message that is not a command. Clones share their log.
#[derive(Clone, Debug, Default)]
pub struct Obedient(Arc<Mutex<Vec<String>>>);

impl Obedient {
    /// Takes the lines that the callbacks have logged.
    pub fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn log(&self, line: String) {
        self.0.lock().unwrap().push(line);
    }
}

impl Handler for Obedient {
    /// The path that was requested.
    type Session = String;
    /// A text for all the worker's sockets.
    type Event = &'static str;

    const REBALANCE: Rebalance<WebSocket<Self>> = Rebalance::ON;

    fn on_request(&mut self, _: &Stream, request: &Request) -> Result<String, Rejection> {
        match request.uri().path() {
            "/private" => Err(StatusCode::UNAUTHORIZED.into()),
            path => Ok(path.into()),
        }
    }

    fn on_open(
        &mut self,
        socket: &mut Socket<Self>,
        path: &mut String,
        protocol: Option<&str>,
    ) -> Result {
        self.log(format!("open {path} {}", protocol.unwrap_or("-")));
        if path == "/room" {
            socket.subscribe("room")?;
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        socket: &mut Socket<Self>,
        _: &mut String,
        message: Message,
    ) -> Result {
        let command = match message {
            Message::Text(text) => text.split_once(' ').unwrap_or((text, "")),
            Message::Binary(_) => ("", ""),
        };
        match command {
            ("log", text) => self.log(text.into()),
            ("publish", text) => _ = socket.publish("room", text)?,
            ("others", text) => _ = socket.publish_to_others("room", text)?,
            ("fill", len) => socket.send(&vec![0; len.parse()?]),
            ("fail", text) => return Err(text.into()),
            ("close", reason) => {
                socket.close(CloseCode::POLICY_VIOLATION, reason);
                socket.send("too late");
                socket.subscribe("room")?;
                socket.publish("room", "gone")?;
            }
            ("pause", seconds) => {
                socket.pause();
                socket.after(Duration::from_secs(seconds.parse()?), |_, socket, _| {
                    socket.send("resumed");
                    socket.resume();
                    Ok(())
                });
            }
            ("pause-and-leave", _) => {
                socket.pause();
                socket.close(CloseCode::GOING_AWAY, "");
            }
            ("tick", _) => {
                socket.every(Duration::from_secs(1), |_, socket, path| {
                    socket.send(&*path);
                    Ok(())
                });
            }
            _ => socket.send(message),
        }
        Ok(())
    }

    fn on_writable(&mut self, _: &mut Socket<Self>, _: &mut String) -> Result {
        self.log("writable".into());
        Ok(())
    }

    fn on_event(&mut self, worker: &mut Worker<WebSocket<Self>>, text: &'static str) {
        for id in worker.connections() {
            let _ = Socket::with(worker, id, |socket, _| socket.send(text));
        }
    }

    fn on_close(&mut self, _: &mut Worker<WebSocket<Self>>, _: ConnId, _: String, why: Closed) {
        self.log(format!("close {} [{}] {}", why.code, why.reason, why.cause));
    }
}
