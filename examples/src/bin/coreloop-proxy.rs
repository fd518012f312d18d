//! A TCP proxy that spreads clients over the servers in `[app] upstream`.

use coreloop::{
    CloseReason, Config, Conn, ConnId, Endpoint, Input, Result, Server, Service, TimerId, Upgrade,
    Worker,
};
use std::time::Duration;

#[derive(serde::Deserialize)]
#[serde(default)]
struct App {
    upstream: Vec<Endpoint>,
    check_interval: Duration,
}

impl Default for App {
    fn default() -> Self {
        Self {
            upstream: "127.0.0.1:7001".parse().into_iter().collect(),
            check_interval: Duration::from_secs(2),
        }
    }
}

impl App {
    fn check(&self) -> Result {
        if self.upstream.is_empty() || self.check_interval.is_zero() {
            return Err(
                "[app] needs at least one upstream, and a check_interval above zero".into(),
            );
        }
        Ok(())
    }
}

/// Each worker has its own view of the upstreams.
#[derive(Default)]
struct Proxy {
    /// An upstream that a reload removes keeps its index, since its connections go on.
    upstreams: Vec<Upstream>,
    checks: Option<TimerId>,
    /// Where the next search starts, so that ties are broken round-robin.
    next: usize,
}

struct Upstream {
    endpoint: Endpoint,
    connections: usize,
    is_configured: bool,
    is_healthy: bool,
    is_being_checked: bool,
}

/// The indexes of upstreams mean nothing to the next process, so an upgrade leaves them out.
#[derive(serde::Serialize, serde::Deserialize)]
enum Side {
    /// A client, which is paused until it has an upstream.
    Client { upstream: Option<ConnId> },
    /// A connection to an upstream. `tried` lists the upstreams tried for its client, this one
    /// last.
    Upstream {
        client: ConnId,
        endpoint: Endpoint,
        #[serde(skip)]
        tried: Vec<usize>,
    },
    /// A health check.
    Check {
        #[serde(skip)]
        upstream: Option<usize>,
    },
}

impl Side {
    fn other(&self) -> Option<ConnId> {
        match *self {
            Self::Client { upstream } => upstream,
            Self::Upstream { client, .. } => Some(client),
            Self::Check { .. } => None,
        }
    }
}

impl Service for Proxy {
    type Session = Side;
    type Event = ();
    const UPGRADE: Upgrade<Self> = Upgrade::CONNECTIONS;

    fn on_open(&mut self, conn: &mut Conn<Self>) -> Result<Side> {
        let client = conn.id();
        conn.pause();
        self.connect(&mut conn.worker(), client, Vec::new());
        Ok(Side::Client { upstream: None })
    }

    fn on_ready(&mut self, conn: &mut Conn<Self>, side: &mut Side) -> Result {
        if let Side::Upstream { tried, .. } = side
            && let Some(&index) = tried.last()
        {
            self.upstreams[index].set_health(true);
        }
        let id = conn.id();
        let link_client = |client: &mut Conn<Self>, side: &mut Side| {
            *side = Side::Client { upstream: Some(id) };
            client.resume();
            client.relay_to(id)
        };
        match side
            .other()
            .filter(|&client| conn.worker().with(client, link_client).is_ok())
        {
            Some(client) => conn.relay_to(client)?,
            None => conn.close(),
        }
        Ok(())
    }

    /// The input of a relayed connection bypasses this callback.
    fn on_data(&mut self, _: &mut Conn<Self>, _: &mut Side, _: &mut Input) -> Result {
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut Conn<Self>, side: &mut Side, _: &mut Input) -> Result {
        let _ = side.other().map(|other| {
            conn.worker()
                .stream(other)
                .map(|mut other| other.shutdown_write())
        });
        Ok(())
    }

    fn on_close(&mut self, worker: &mut Worker<Self>, _: ConnId, side: Side, why: CloseReason) {
        let (other, is_reachable) = (side.other(), !matches!(why, CloseReason::ConnectFailed(_)));
        match side {
            Side::Client { .. } | Side::Check { upstream: None } => {}
            Side::Check {
                upstream: Some(upstream),
            } => {
                self.upstreams[upstream].is_being_checked = false;
                self.upstreams[upstream].set_health(is_reachable);
            }
            Side::Upstream { client, tried, .. } => {
                if let Some(upstream) = tried.last().map(|&index| &mut self.upstreams[index]) {
                    upstream.connections -= 1;
                    if !is_reachable {
                        upstream.set_health(false);
                    }
                }
                // An upgrade leaves behind a connection that is still being made.
                let was_cut_short = matches!(why, CloseReason::LeftBehind)
                    && worker.with(client, |_, side| side.other().is_none()) == Ok(true);
                if !is_reachable || was_cut_short {
                    return self.connect(worker, client, tried);
                }
            }
        }
        // A stream that was cut off must not look whole to the other side.
        match other.map(|other| worker.stream(other)) {
            Some(Ok(mut other)) if why.is_broken() => other.abort(),
            Some(Ok(mut other)) => other.close(),
            _ => {}
        }
    }

    /// Counts a connection that an upgrade has kept, if its upstream is still in the settings.
    fn on_arrive(&mut self, _: &mut Conn<Self>, side: &mut Side, _: ConnId) -> Result {
        if let Side::Upstream {
            endpoint, tried, ..
        } = side
        {
            let name = endpoint.to_string();
            tried.extend(
                self.upstreams
                    .iter()
                    .position(|known| known.endpoint.to_string() == name),
            );
            tried
                .iter()
                .for_each(|&index| self.upstreams[index].connections += 1);
        }
        Ok(())
    }

    fn on_reload(&mut self, worker: &mut Worker<Self>, config: &Config) -> Result {
        self.configure(worker, &config.app()?)
    }
}

impl Proxy {
    fn configure(&mut self, worker: &mut Worker<Self>, app: &App) -> Result {
        app.check()?;
        self.upstreams
            .iter_mut()
            .for_each(|upstream| upstream.is_configured = false);
        for endpoint in app.upstream.iter().cloned() {
            let is_same = |known: &&mut Upstream| {
                !known.is_configured && known.endpoint.to_string() == endpoint.to_string()
            };
            match self.upstreams.iter_mut().find(is_same) {
                Some(known) => known.is_configured = true,
                None => self.upstreams.push(Upstream {
                    endpoint,
                    connections: 0,
                    is_configured: true,
                    is_healthy: true,
                    is_being_checked: false,
                }),
            }
        }
        let checks = worker.every(app.check_interval, Self::check_health);
        self.checks.replace(checks).map(|old| worker.cancel(old));
        Ok(())
    }

    /// Tries the healthy upstream with the fewest connections, and the others if none is left.
    fn connect(&mut self, worker: &mut Worker<Self>, client: ConnId, mut tried: Vec<usize>) {
        let Ok(mut stream) = worker.stream(client) else {
            return;
        };
        let in_turn = (self.next..self.upstreams.len()).chain(0..self.next);
        let rank = |&index: &usize| {
            (
                !self.upstreams[index].is_healthy,
                self.upstreams[index].connections,
            )
        };
        let Some(index) = in_turn
            .filter(|index| self.upstreams[*index].is_configured && !tried.contains(index))
            .min_by_key(rank)
        else {
            return stream.abort();
        };
        tried.push(index);
        self.next = (index + 1) % self.upstreams.len();
        self.upstreams[index].connections += 1;
        let to = &self.upstreams[index].endpoint;
        let endpoint = to.clone();
        worker.connect(
            to,
            Side::Upstream {
                client,
                endpoint,
                tried,
            },
        );
    }

    fn check_health(&mut self, worker: &mut Worker<Self>) {
        for (index, upstream) in self.upstreams.iter_mut().enumerate() {
            if upstream.is_configured && !std::mem::replace(&mut upstream.is_being_checked, true) {
                worker.connect(
                    &upstream.endpoint,
                    Side::Check {
                        upstream: Some(index),
                    },
                );
            }
        }
    }
}

impl Upstream {
    fn set_health(&mut self, is_healthy: bool) {
        if std::mem::replace(&mut self.is_healthy, is_healthy) != is_healthy {
            tracing::info!(upstream = %self.endpoint, healthy = is_healthy, "health has changed");
        }
    }
}

fn main() -> Result {
    let (config, app) = Config::from_args_checked(App::check)?;
    Ok(Server::new(config).run(move |worker| {
        let mut proxy = Proxy::default();
        proxy.configure(worker, &app).map(|()| proxy)
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use coreloop::testing::{Status, TestServer};

    fn make(worker: &mut Worker<Proxy>) -> Result<Proxy> {
        let upstream = vec!["a:80".parse()?, "b:80".parse()?];
        let (app, mut proxy) = (
            App {
                upstream,
                ..App::default()
            },
            Proxy::default(),
        );
        proxy.configure(worker, &app).map(|()| proxy)
    }

    fn proxies() -> impl Iterator<Item = TestServer<Proxy>> {
        (0..50).map(move |seed| TestServer::with_seed(seed, Config::default(), make).unwrap())
    }

    #[test]
    fn a_relay_that_is_half_closed_outlasts_an_upgrade_and_is_counted() {
        for server in proxies() {
            let backend = server.listen("b:80");
            let [_other, client] = [(); 2].map(|()| server.connect());
            let [_its, upstream] = [(); 2].map(|()| backend.accept().unwrap());
            client.send("request".repeat(50_000));
            client.shutdown_write();
            upstream.send("re");
            server
                .upgrade("threads = 1".parse().unwrap(), make)
                .unwrap();
            assert!(upstream.read_text() == "request".repeat(50_000));
            assert_eq!(upstream.status(), Status::Closed);
            assert_eq!(server.with(0, |proxy, _| proxy.upstreams[1].connections), 2);
            upstream.send("ply");
            drop(upstream);
            assert_eq!(
                (client.read_text(), client.status()),
                ("reply".into(), Status::Closed)
            );
        }
    }

    #[test]
    fn bytes_and_their_end_pass_both_ways_to_the_upstream_that_is_up() {
        for server in proxies() {
            let (backend, client) = (server.listen("b:80"), server.connect());
            client.send("request");
            client.shutdown_write();
            let upstream = backend.accept().unwrap();
            assert_eq!(upstream.read_text(), "request");
            assert_eq!(upstream.status(), Status::Closed);
            upstream.send("reply");
            drop(upstream);
            assert_eq!(client.read_text(), "reply");
            assert_eq!(client.status(), Status::Closed);
        }
    }

    #[test]
    fn an_upstream_that_resets_or_is_missing_resets_the_client() {
        for server in proxies() {
            assert_eq!(server.connect().status(), Status::Reset);
            let (backend, client) = (server.listen("a:80"), server.connect());
            backend.accept().unwrap().reset();
            assert_eq!(client.status(), Status::Reset);
        }
    }

    #[test]
    fn a_check_finds_the_upstream_that_is_down() {
        for server in proxies() {
            let _backend = server.listen("b:80");
            server.advance(App::default().check_interval);
            let health = server.with(0, |proxy, _| [0, 1].map(|n| proxy.upstreams[n].is_healthy));
            assert_eq!(health, [false, true]);
        }
    }
}
