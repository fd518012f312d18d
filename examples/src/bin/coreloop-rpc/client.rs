//! The client is a service too: one with no listener, and one outbound connection.

use crate::FRAMES;
use coreloop::config::Threads;
use coreloop::{
    CloseReason, Config, Conn, ConnId, Endpoint, Input, Result, Server, Service, Worker,
};
use std::sync::mpsc::{self, Sender};

/// Sends all requests without waiting, and prints the replies as they come.
pub(crate) fn call(mut config: Config, server: Endpoint, requests: Vec<String>) -> Result {
    config.listen.clear();
    config.threads = Threads::Count(1);
    let (count, (sender, replies)) = (requests.len(), mpsc::channel());
    let _running = Server::new(config).start(move |worker| {
        let mut stream = worker.connect(&server, ());
        for request in &requests {
            stream.write_frame(FRAMES, request.as_bytes())?;
        }
        Ok(Client {
            replies: sender.clone(),
        })
    })?;
    for reply in replies.iter().take(count) {
        println!("{}", reply.map_err(|why| format!("no reply: {why}"))?);
    }
    Ok(())
}

struct Client {
    replies: Sender<Result<String, CloseReason>>,
}

impl Service for Client {
    type Session = ();
    type Event = ();

    fn on_open(&mut self, _: &mut Conn<Self>) -> Result {
        Ok(())
    }

    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut (), input: &mut Input) -> Result {
        let Some(reply) = input.frame(FRAMES)? else {
            return Ok(());
        };
        Ok(self.replies.send(Ok(str::from_utf8(reply)?.into()))?)
    }

    fn on_close(&mut self, _: &mut Worker<Self>, _: ConnId, _: (), why: CloseReason) {
        let _ = self.replies.send(Err(why));
    }
}
