//! Serving a tower service through hyper, on the worker's own connections and tasks.
//!
//! A connection is a plain slot until a whole request head has come (`service`). Then a task runs hyper
//! on it (`http1`, `http2`), and between hyper and the tower service stands `dispatch`.

mod dispatch;
mod expect;
mod feed;
pub(crate) mod handover;
mod http1;
mod http2;
mod io;
mod peer;
mod request_body;
mod response_body;
mod service;
mod traffic;
mod watch;

pub use peer::{Peer, PeerTls, peer};
pub use request_body::RequestBody;
pub use service::{HttpService, HttpSession, http};
