//! The settings as typed values, with their defaults.

use std::path::PathBuf;
use std::time::Duration;

use crate::source::Source;

const MIB: usize = 1 << 20;

/// All settings of a server.
///
/// Load them with [`Config::load`], or start from [`Config::default`] and assign fields.
/// `Display` prints them as TOML that loads back equal.
///
/// ```
/// use coreloop_config::{Config, Threads};
///
/// let mut config = Config::default();
/// config.threads = Threads::Count(4);
/// config.validate()?;
/// assert_eq!(config.to_string().parse::<Config>()?, config);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// How many workers run, each with its own event loop.
    pub threads: Threads,
    /// Whether each worker is tied to one core.
    pub pin: Pin,
    /// Which worker gets a new connection.
    pub dispatch: Dispatch,
    /// How long a worker polls for more work before it sleeps. With `None` it sleeps at once.
    pub spin: Option<Duration>,
    /// Where to accept connections: at most 256 listeners, or none in a program that only connects.
    pub listen: Vec<Listen>,
    /// Bounds on connections, memory, rates and threads.
    pub limits: Limits,
    /// How long to wait for peers.
    pub timeouts: Timeouts,
    /// How far subscribers can slow a publisher.
    pub topics: Topics,
    /// What is logged, and where.
    pub log: Log,
    /// The endpoint for health checks and metrics.
    pub admin: Admin,
    pub(crate) warnings: Warnings,
    pub(crate) source: Source,
}

impl Config {
    /// What loading found suspicious but harmless, such as an unknown `CORELOOP_*` variable.
    ///
    /// Warnings are not settings: `==` ignores them.
    pub fn warnings(&self) -> &[String] {
        &self.warnings.0
    }

    /// The limits in effect on `listener`: its own where it has them, and else the server's.
    pub fn limits_of(&self, listener: &Listen) -> Limits {
        let (own, server) = (listener.limits, self.limits);
        Limits {
            max_connections: own.max_connections.unwrap_or(server.max_connections),
            max_frame: own.max_frame.unwrap_or(server.max_frame),
            write_high_water: own.write_high_water.unwrap_or(server.write_high_water),
            max_write_buffer: own.max_write_buffer.unwrap_or(server.max_write_buffer),
            max_pending: own.max_pending.unwrap_or(server.max_pending),
            max_connections_per_ip: own
                .max_connections_per_ip
                .unwrap_or(server.max_connections_per_ip),
            read_rate: own.read_rate.unwrap_or(server.read_rate),
            write_rate: own.write_rate.unwrap_or(server.write_rate),
            ..server
        }
    }

    /// The timeouts in effect on `listener`: its own where it has them, and else the server's.
    pub fn timeouts_of(&self, listener: &Listen) -> Timeouts {
        let (own, server) = (listener.timeouts, self.timeouts);
        Timeouts {
            idle: own.idle.unwrap_or(server.idle),
            read: own.read.unwrap_or(server.read),
            frame: own.frame.unwrap_or(server.frame),
            write: own.write.unwrap_or(server.write),
            handshake: own.handshake.unwrap_or(server.handshake),
            ..server
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            threads: Threads::default(),
            pin: Pin::default(),
            dispatch: Dispatch::default(),
            spin: None,
            listen: vec![Listen::default()],
            limits: Limits::default(),
            timeouts: Timeouts::default(),
            log: Log::default(),
            admin: Admin::default(),
            topics: Topics::default(),
            warnings: Warnings::default(),
            source: Source::default(),
        }
    }
}

/// All lists of warnings compare equal, so that [`Config`] can derive an `==` that ignores them.
#[derive(Debug, Clone, Default, Eq)]
pub(crate) struct Warnings(pub(crate) Vec<String>);

impl PartialEq for Warnings {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// The number of workers.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "threads = 4".parse()?;
/// assert_eq!(config.threads, Threads::Count(4));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Threads {
    /// One for each allowed core, capped by the cgroup's CPU quota.
    #[default]
    Auto,
    /// Exactly this many, from 1 to 1024.
    Count(usize),
}

/// Whether each worker is tied to one core.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "pin = [2, 3]".parse()?;
/// assert_eq!(config.pin, Pin::Cores(vec![2, 3]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub enum Pin {
    /// Pin to the allowed cores, unless the CPU quota is smaller than they are.
    #[default]
    Auto,
    /// Pin to the allowed cores, whatever the quota.
    On,
    /// Let the kernel move workers between cores.
    Off,
    /// Pin to these cores in turn. At least one; ids are below 1024.
    Cores(Vec<usize>),
}

/// Which worker gets a new connection.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "dispatch = 'ip-hash'".parse()?;
/// assert_eq!(config.dispatch, Dispatch::IpHash);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Dispatch {
    /// The worker with the fewest connections.
    #[default]
    LeastConnections,
    /// Each worker in turn.
    RoundRobin,
    /// Always the same worker for the same client address.
    IpHash,
    /// The kernel chooses: each worker accepts on its own `SO_REUSEPORT` socket.
    Reuseport,
}

/// One address to accept connections on.
///
/// ```
/// # use coreloop_config::*;
/// let mut config = Config::default();
/// config.listen.push(Listen::new("ops", "unix:/run/ops.sock"));
/// assert!(config.validate().is_ok());
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listen {
    /// What the service knows this listener by. Several listeners may share a name.
    pub name: String,
    /// `IP:PORT`, `[IPV6]:PORT` or `HOST:PORT`. Port 0 asks for any free port.
    /// Also `udp:` before any of those, `unix:PATH` or `unix:@NAME`: see [`Target`](crate::Target).
    pub address: String,
    /// The permissions of the socket file, at most `0o777`. Only for `unix:PATH`.
    /// `None` leaves them to the umask.
    pub mode: Option<u32>,
    /// Makes the listener speak TLS. Not for `udp:`.
    pub tls: Option<Tls>,
    /// Each connection must begin with a PROXY header, which names the real client. Not for `udp:`.
    pub proxy_protocol: bool,
    /// Whether the listener's clients are accepted and served ahead of others. Not for `udp:`.
    pub priority: Priority,
    /// Overrides [`Config::limits`] for this listener's connections. Not for `udp:`.
    pub limits: ListenLimits,
    /// Overrides [`Config::timeouts`] for this listener's connections. Not for `udp:`.
    pub timeouts: ListenTimeouts,
}

impl Listen {
    /// A listener called `name` on `address`. [`Config::validate`] checks both.
    pub fn new(name: impl Into<String>, address: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            address: address.into(),
            mode: None,
            tls: None,
            proxy_protocol: false,
            priority: Priority::default(),
            limits: ListenLimits::default(),
            timeouts: ListenTimeouts::default(),
        }
    }
}

impl Default for Listen {
    fn default() -> Self {
        Self::new("main", "127.0.0.1:7000")
    }
}

/// How soon a busy worker serves a connection.
///
/// ```
/// use coreloop_config::{Listen, Priority};
///
/// let mut control = Listen::new("control", "127.0.0.1:7001");
/// control.priority = Priority::High;
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Priority {
    /// Served in the order in which connections become ready.
    #[default]
    Normal,
    /// Served ahead of the normal connections, which still get every other turn.
    High,
}

/// A listener's own [`Limits`]. [`Config::limits_of`] gives the values in effect.
///
/// `None` follows the server-wide value. `Some(None)` is an explicit `"off"` or `"auto"`.
///
/// ```
/// let mut config = coreloop_config::Config::default();
/// config.limits.read_rate = Some(1000);
/// config.listen[0].limits.read_rate = Some(None);
/// assert_eq!(config.limits_of(&config.listen[0]).read_rate, None);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct ListenLimits {
    /// Overrides [`Limits::max_connections`]. The listener's connections then count against this
    /// limit, and not against the server-wide one.
    pub max_connections: Option<Option<usize>>,
    /// Overrides [`Limits::max_frame`].
    pub max_frame: Option<usize>,
    /// Overrides [`Limits::write_high_water`].
    pub write_high_water: Option<usize>,
    /// Overrides [`Limits::max_write_buffer`].
    pub max_write_buffer: Option<usize>,
    /// Overrides [`Limits::max_pending`].
    pub max_pending: Option<usize>,
    /// Overrides [`Limits::max_connections_per_ip`]. The listener's connections then count
    /// against this limit, and not against the server-wide one.
    pub max_connections_per_ip: Option<Option<usize>>,
    /// Overrides [`Limits::read_rate`].
    pub read_rate: Option<Option<usize>>,
    /// Overrides [`Limits::write_rate`].
    pub write_rate: Option<Option<usize>>,
}

/// A listener's own [`Timeouts`]. [`Config::timeouts_of`] gives the values in effect.
///
/// `None` follows the server-wide value. `Some(None)` is an explicit `"off"`.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "[[listen]]\naddress = '127.0.0.1:7000'\ntimeouts.frame = 'off'".parse()?;
/// assert_eq!(config.timeouts_of(&config.listen[0]).frame, None);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct ListenTimeouts {
    /// Overrides [`Timeouts::idle`].
    pub idle: Option<Option<Duration>>,
    /// Overrides [`Timeouts::read`].
    pub read: Option<Option<Duration>>,
    /// Overrides [`Timeouts::frame`].
    pub frame: Option<Option<Duration>>,
    /// Overrides [`Timeouts::write`].
    pub write: Option<Option<Duration>>,
    /// Overrides [`Timeouts::handshake`].
    pub handshake: Option<Option<Duration>>,
}

/// How a listener speaks TLS. The files are PEM, and loading the settings opens none of them.
///
/// ```
/// # use coreloop_config::*;
/// let mut config = Config::default();
/// config.listen[0].tls = Some(Tls::new("/etc/tls/cert.pem", "/etc/tls/key.pem"));
/// assert!(config.validate().is_ok());
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// The main certificate chain.
    pub cert: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
    /// Further certificates. A client gets the first that is valid for the name that it asks for,
    /// and otherwise the main one.
    pub sni: Vec<Identity>,
    /// The application protocols on offer, the preferred one first. Each has 1 to 255 bytes.
    pub alpn: Vec<String>,
    /// The authorities that sign clients' certificates. With `None`, clients are not asked for one.
    pub client_ca: Option<PathBuf>,
    /// Whether a client may go without a certificate. Matters only with `client_ca`.
    pub client_cert: ClientCert,
    /// Connections begin in the clear, and the service starts TLS when its protocol says so.
    pub starttls: bool,
}

impl Tls {
    /// TLS with one certificate, no ALPN and no client certificates.
    pub fn new(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            cert: cert.into(),
            key: key.into(),
            sni: Vec::new(),
            alpn: Vec::new(),
            client_ca: None,
            client_cert: ClientCert::default(),
            starttls: false,
        }
    }
}

/// A certificate chain and its private key, as PEM files.
///
/// ```
/// # use coreloop_config::*;
/// let mut tls = Tls::new("example.com.pem", "example.com.key");
/// tls.sni.push(Identity::new("example.org.pem", "example.org.key"));
/// # let mut config = Config::default();
/// config.listen[0].tls = Some(tls);
/// assert!(config.validate().is_ok());
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The certificate chain.
    pub cert: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
}

impl Identity {
    /// The chain in the file `cert`, with the key in the file `key`.
    pub fn new(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self {
            cert: cert.into(),
            key: key.into(),
        }
    }
}

/// Whether a client must show a certificate, on a listener with [`Tls::client_ca`].
///
/// ```
/// # use coreloop_config::*;
/// assert_eq!(Tls::new("cert.pem", "key.pem").client_cert, ClientCert::Required);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum ClientCert {
    /// The handshake fails without a certificate.
    #[default]
    Required,
    /// A client may show no certificate. One that it does show must be valid.
    Optional,
}

/// Bounds on connections, memory, rates and threads. Sizes are in bytes, and all are above zero.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "limits.max_frame = '64KiB'".parse()?;
/// assert_eq!(config.limits.max_frame, 65_536);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Accepting pauses at this many connections. `None` derives it from the open-file limit.
    pub max_connections: Option<usize>,
    /// The most input that a connection may hold without completing a frame.
    pub max_frame: usize,
    /// Reading from a connection pauses while more output than this is queued for it.
    pub write_high_water: usize,
    /// A connection is closed when more is written to it while its backlog exceeds this.
    /// At least `write_high_water`.
    pub max_write_buffer: usize,
    /// Above this much in all buffers together, the largest holders are closed.
    /// `None` is a quarter of the cgroup's or machine's memory.
    pub max_buffered: Option<usize>,
    /// Reading from a connection pauses while it has this many deferred replies outstanding.
    pub max_pending: usize,
    /// Further connections from an IP address that has this many are closed at once.
    /// `None` is no limit.
    pub max_connections_per_ip: Option<usize>,
    /// Bytes per second that are read from each connection. `None` is no limit.
    pub read_rate: Option<usize>,
    /// Bytes per second that are written to each connection. `None` is no limit.
    pub write_rate: Option<usize>,
    /// The most threads in the blocking pool, which starts them on demand. At most 4096.
    pub blocking_threads: usize,
    /// The most tasks on one worker, beside one for each of its connections.
    pub max_tasks: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: None,
            max_frame: 16 * MIB,
            write_high_water: MIB,
            max_write_buffer: 64 * MIB,
            max_buffered: None,
            max_pending: 1024,
            max_connections_per_ip: None,
            read_rate: None,
            write_rate: None,
            blocking_threads: 64,
            max_tasks: 1 << 20,
        }
    }
}

/// How long to wait for each event. `None` waits forever; only `drain` may be zero.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "timeouts.idle = '5m'".parse()?;
/// assert_eq!(config.timeouts.idle, Some(std::time::Duration::from_secs(300)));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timeouts {
    /// For a byte in either direction.
    pub idle: Option<Duration>,
    /// For a byte from the peer, while the connection is being read.
    pub read: Option<Duration>,
    /// For the rest of a partial frame.
    pub frame: Option<Duration>,
    /// For queued output to make progress.
    pub write: Option<Duration>,
    /// For a PROXY header to arrive, and for a TLS handshake to finish.
    pub handshake: Option<Duration>,
    /// For an outbound connection: to resolve its name, and again for each address tried.
    pub connect: Option<Duration>,
    /// For a callback to return, before it is reported and its worker counts as stuck.
    pub stall: Option<Duration>,
    /// For the new process of an upgrade to be ready.
    pub upgrade: Option<Duration>,
    /// For work under way to finish, before an upgrade hands the connections over.
    pub settle: Duration,
    /// For the old process of an upgrade to keep the TLS of the connections that it has handed over.
    pub tls_relay: Option<Duration>,
    /// For connections to finish at shutdown.
    pub drain: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            idle: None,
            read: None,
            frame: Some(Duration::from_secs(60)),
            write: Some(Duration::from_secs(60)),
            handshake: Some(Duration::from_secs(10)),
            connect: Some(Duration::from_secs(10)),
            stall: Some(Duration::from_secs(1)),
            upgrade: Some(Duration::from_secs(30)),
            settle: Duration::from_millis(100),
            tls_relay: None,
            // Kubernetes kills at 30 s.
            drain: Some(Duration::from_secs(25)),
        }
    }
}

/// How far the subscribers of a topic can slow its publishers.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "topics.max_pause = 'off'".parse()?;
/// assert_eq!(config.topics.max_pause, None);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topics {
    /// A publisher is not slowed below this many bytes per second.
    pub min_rate: usize,
    /// The longest that a publisher is paused at once. A subscriber that takes nothing for this long
    /// no longer sets the pace. With `None`, publishers are never paused for subscribers.
    pub max_pause: Option<Duration>,
}

impl Default for Topics {
    fn default() -> Self {
        Self {
            min_rate: 1 << 20,
            max_pause: Some(Duration::from_secs(2)),
        }
    }
}

/// The endpoint for health checks and metrics.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "admin.address = '127.0.0.1:9100'".parse()?;
/// assert_eq!(config.admin.address.as_deref(), Some("127.0.0.1:9100"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Admin {
    /// `HOST:PORT` or `unix:PATH`. With `None` there is no endpoint.
    pub address: Option<String>,
}

/// What is logged, and where.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "log.level = 'info,db=debug'".parse()?;
/// assert_eq!(config.log.targets, [("db".to_string(), Level::Debug)]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Log {
    /// The least severe level that is written, except for the `targets`.
    pub level: Level,
    /// Targets with a level of their own, such as `mycrate` or `mycrate::db`. They are written
    /// within `log.level`: `"info,mycrate=debug"`.
    pub targets: Vec<(String, Level)>,
    /// The file to append to. `None` is standard error.
    pub file: Option<PathBuf>,
    /// The form of each line.
    pub format: Format,
    /// The longest that a line waits in the buffer of a busy worker.
    pub max_delay: Duration,
    /// What happens to lines while the sink is stuck.
    pub overflow: Overflow,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            level: Level::default(),
            targets: Vec::new(),
            file: None,
            format: Format::default(),
            max_delay: Duration::from_millis(100),
            overflow: Overflow::default(),
        }
    }
}

/// How much is logged. Each level includes those before it.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "log.level = 'warn'".parse()?;
/// assert_eq!(config.log.level, Level::Warn);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Level {
    /// Nothing.
    Off,
    /// Failures.
    Error,
    /// What may need attention.
    Warn,
    /// Start-up, shutdown and other rare events.
    #[default]
    Info,
    /// Each open and close.
    Debug,
    /// Everything.
    Trace,
}

/// The form of a log line.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "log.format = 'json'".parse()?;
/// assert_eq!(config.log.format, Format::Json);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Format {
    /// Plain text, for people.
    #[default]
    Text,
    /// One JSON object a line.
    Json,
}

/// What happens to log lines while the sink is stuck and the queue is full.
///
/// ```
/// # use coreloop_config::*;
/// let config: Config = "log.overflow = 'wait'".parse()?;
/// assert_eq!(config.log.overflow, Overflow::Wait);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Overflow {
    /// Drop the lines and log their count later, so that the server keeps serving.
    #[default]
    Count,
    /// Wait for room, so that no line is lost.
    Wait,
}
