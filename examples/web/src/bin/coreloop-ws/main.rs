//! A push gateway: WebSocket rooms, to which other programs publish by POST.

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{StatusCode, request::Parts};
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use coreloop::config::Limits;
use coreloop::web::websocket::{self, Handler, Message, Options, Socket, WebSocket};
use coreloop::{Config, Rebalance, Result, Server, Upgrade, task, web};

const MAX_MESSAGE: usize = 16 << 20;
const MAX_ROOM_NAME: usize = 256;

struct Gateway;

impl Handler for Gateway {
    /// The socket's room, or `None` if it echoes.
    type Session = Option<Box<str>>;
    type Event = ();
    const REBALANCE: Rebalance<WebSocket<Self>> = Rebalance::ON;
    const UPGRADE: Upgrade<WebSocket<Self>> = Upgrade::CONNECTIONS;

    fn on_open(
        &mut self,
        socket: &mut Socket<Self>,
        room: &mut Self::Session,
        _: Option<&str>,
    ) -> Result {
        if let Some(room) = room {
            socket.subscribe(room.as_bytes())?;
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        socket: &mut Socket<Self>,
        room: &mut Self::Session,
        message: Message,
    ) -> Result {
        match room {
            Some(room) => _ = socket.publish(room.as_bytes(), message)?,
            None => socket.send(message),
        }
        Ok(())
    }
}

async fn join(Path(room): Path<String>, request: Parts) -> impl IntoResponse {
    check_name(&room).map(|()| websocket::upgrade::<Gateway>(&request, Some(room.into())))
}

/// Sends the body to a room, as text if it is UTF-8, and answers with the number of members.
async fn publish(Path(room): Path<String>, body: Bytes) -> Result<String, (StatusCode, String)> {
    check_name(&room)?;
    let message = str::from_utf8(&body).map_or(Message::Binary(&body), Message::Text);
    match task::publish(room, message.to_frame()).await {
        Ok(members) => Ok(format!("{members}\n")),
        Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n"))),
    }
}

fn check_name(room: &str) -> Result<(), (StatusCode, String)> {
    let why = || format!("a room's name has at most {MAX_ROOM_NAME} bytes\n");
    (room.len() <= MAX_ROOM_NAME)
        .then_some(())
        .ok_or_else(|| (StatusCode::URI_TOO_LONG, why()))
}

fn main() -> Result {
    let mut config = Config::from_args()?;
    if config.limits.max_frame == Limits::default().max_frame {
        config.limits.max_frame = MAX_MESSAGE + (1 << 20); // The headers of its frames count too.
    }
    let router: axum::Router = axum::Router::new()
        .route("/", get(async || Html(include_str!("chat.html"))))
        .route(
            "/echo",
            get(async |request: Parts| websocket::upgrade::<Gateway>(&request, None)),
        )
        .route("/room/{name}", get(join).post(publish))
        .with_state(());
    let options = Options::default().max_message(MAX_MESSAGE);
    Ok(Server::new(config)
        .service(move |_| Ok(WebSocket::with_options(Gateway, options.clone())))
        .run(move |_| Ok(web::http(router.clone())))?)
}
