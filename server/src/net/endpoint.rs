//! Where outbound connections go, and how.

use crate::error::Error;
use crate::net::address::PackedAddress;
use crate::net::socket::Socket;
use crate::net::sockets;
use crate::net::tls::Setup;
use coreloop_config::Target;
use coreloop_loop::Time;
use serde::de::{self, Deserialize, Deserializer};
use socket2::SockAddr;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, io};

/// A connection that has lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// A test server's replacement for the system's network. The function connects at once, or refuses.
pub(crate) type Network =
    Arc<dyn Fn(&Endpoint) -> io::Result<(Socket, PackedAddress)> + Send + Sync>;

type Resolver = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

/// A server to [connect](crate::Worker::connect) to: `HOST:PORT` or `unix:PATH`.
///
/// Make an endpoint once and keep it. Clones are cheap, and share the cache of TLS sessions.
///
/// ```
/// # use doctest::*;
/// let database = "db.internal:5432".parse::<Endpoint>()?;
/// let database = database.backoff(Duration::from_millis(50), Duration::from_secs(5));
/// assert_eq!(database.to_string(), "db.internal:5432");
/// assert!("db.internal".parse::<Endpoint>().is_err());
/// # Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Endpoint(Arc<Settings>);

#[derive(Clone)]
struct Settings {
    target: Target,
    tls: Option<Setup>,
    resolver: Option<Arc<Resolver>>,
    backoff: (Duration, Duration),
    /// The `retries` of the connection that has ended last. A call of `reconnect` goes on from this
    /// count.
    retries: Arc<AtomicU32>,
}

impl Endpoint {
    /// Sets the wait before the first [`reconnect`](crate::Worker::reconnect), and the limit up to
    /// which the wait doubles. The defaults are 100 ms and 30 s.
    #[must_use]
    pub fn backoff(mut self, first: Duration, most: Duration) -> Self {
        Arc::make_mut(&mut self.0).backoff = (first, most);
        self
    }

    /// Replaces the system's resolver. `resolve` gets `HOST:PORT` for each connection, on a thread
    /// where it may block, and returns the addresses to try, in order.
    ///
    /// ```
    /// # use doctest::*;
    /// # let server = Server::new(any_port()).start(|_| Ok(App::default()))?;
    /// let address = server.address().socket_addr().unwrap();
    /// let echo = "echo.service:7".parse::<Endpoint>()?.resolver(move |_| Ok(vec![address]));
    /// assert_eq!(ask(&echo, "hello\n"), "hello");
    /// # Result::<()>::Ok(())
    /// ```
    #[must_use]
    pub fn resolver(
        mut self,
        resolve: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).resolver = Some(Arc::new(resolve));
        self
    }

    /// Speaks TLS from the start, and verifies that the server is the host that was asked for.
    /// This reads the files that `tls` names. This needs the cargo feature `tls`.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: &crate::ClientTls) -> Result<Self, Error> {
        self.with_tls(tls, false)
    }

    /// Like [`tls`](Self::tls), but only from [`start_tls`](crate::Stream::start_tls) on. This needs the
    /// cargo feature `tls`.
    #[cfg(feature = "tls")]
    pub fn starttls(self, tls: &crate::ClientTls) -> Result<Self, Error> {
        self.with_tls(tls, true)
    }

    #[cfg(feature = "tls")]
    fn with_tls(mut self, tls: &crate::ClientTls, starttls: bool) -> Result<Self, Error> {
        let host = match &self.0.target {
            Target::Tcp(address) => address
                .rsplit_once(':')
                .map(|(host, _)| host.trim_matches(['[', ']'])),
            _ => None,
        };
        Arc::make_mut(&mut self.0).tls = Some(Setup::client(tls, host, starttls)?);
        Ok(self)
    }

    pub(crate) fn setup(&self) -> Option<&Setup> {
        self.0.tls.as_ref()
    }

    /// The endpoint's address, if that needs no resolver.
    pub(crate) fn literal(&self) -> Option<io::Result<SockAddr>> {
        match &self.0.target {
            Target::Unix(path) => Some(sockets::unix_address(path)),
            Target::Tcp(address) if self.0.resolver.is_none() => {
                Some(Ok(address.parse::<SocketAddr>().ok()?.into()))
            }
            _ => None,
        }
    }

    /// Finds the endpoint's addresses. This blocks.
    pub(crate) fn resolve(&self) -> io::Result<Vec<SockAddr>> {
        let name = self.to_string();
        let addresses = match &self.0.resolver {
            Some(resolve) => resolve(&name)?,
            None => name.to_socket_addrs()?.collect(),
        };
        Ok(addresses.into_iter().map(Into::into).collect())
    }
}

/// The backoff state of one outbound connection. Each connection has its own, so that connections
/// which are dropped together do not lengthen one another's wait.
pub(crate) struct Attempt {
    endpoint: Endpoint,
    /// How many reconnects in a row have led to this connection.
    retries: u32,
    connected_at: Time,
}

impl Attempt {
    pub(crate) fn first(endpoint: &Endpoint) -> Self {
        Self {
            endpoint: endpoint.clone(),
            retries: 0,
            connected_at: Time::NEVER,
        }
    }

    /// The attempt that follows the connection which has just ended, and the wait before it.
    /// `jitter`, from 0 to 1, takes up to half of the wait away.
    pub(crate) fn retry(endpoint: &Endpoint, jitter: f64) -> (Self, Duration) {
        let (retries, (first, most)) = (endpoint.0.retries.load(Relaxed), endpoint.0.backoff);
        let wait = first.saturating_mul(2u32.saturating_pow(retries)).min(most);
        let attempt = Self {
            retries: retries.saturating_add(1),
            ..Self::first(endpoint)
        };
        (attempt, wait - (wait / 2).mul_f64(jitter))
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub(crate) fn note_success(&mut self, now: Time) {
        self.connected_at = self.connected_at.min(now);
    }

    pub(crate) fn note_end(&self, now: Time) {
        let has_lasted = now - self.connected_at >= STABLE_AFTER;
        let retries = if has_lasted { 0 } else { self.retries };
        self.endpoint.0.retries.store(retries, Relaxed);
    }
}

/// Parsing checks the syntax, and resolves nothing.
impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(address: &str) -> Result<Self, Error> {
        Self::new(address.parse()?)
    }
}

/// Writes the address alone, without a resolver or the backoff. An endpoint with TLS is an error, as
/// it would be read back as one that connects in the clear.
impl serde::Serialize for Endpoint {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.setup().is_some() {
            let why = format_args!("the endpoint {self} has TLS, which cannot be saved");
            return Err(serde::ser::Error::custom(why));
        }
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Target::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

impl Endpoint {
    fn new(target: Target) -> Result<Self, Error> {
        if let Target::Udp(_) = target {
            let cause = io::Error::other("UDP has no connections; send through a udp: listener");
            return Err(Error::cannot(format_args!("connect to {target}"))(cause));
        }
        Ok(Self(Arc::new(Settings {
            target,
            tls: None,
            resolver: None,
            backoff: (Duration::from_millis(100), Duration::from_secs(30)),
            retries: Arc::default(),
        })))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.target.fmt(f)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Endpoint({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_its_limit_and_starts_again_only_after_a_lasting_success() {
        let (second, start) = (Duration::from_secs(1), Time::default());
        let endpoint = "a:1"
            .parse::<Endpoint>()
            .unwrap()
            .backoff(second, 6 * second);
        let fail_after = |lasted: Duration, jitter| {
            let (mut attempt, wait) = Attempt::retry(&endpoint, jitter);
            attempt.note_success(start);
            attempt.note_end(start + lasted);
            wait.as_secs_f64()
        };
        assert_eq!(
            [0.0, 0.0, 1.0, 0.0].map(|jitter| fail_after(second, jitter)),
            [1.0, 2.0, 2.0, 6.0]
        );
        assert_eq!(fail_after(STABLE_AFTER, 0.0), 6.0);
        assert_eq!(fail_after(second, 0.0), 1.0);
    }
}
