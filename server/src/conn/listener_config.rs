//! The settings that govern a connection, which are those of its listener.

use crate::error::Error;
use crate::net::listener_id::ListenerId;
use crate::net::tls::Setup;
use coreloop_config::{Config, Limits, Priority, Timeouts};
use std::sync::Arc;
use std::time::Duration;

/// The position of a `[[listen]]` table. Outbound connections have the one after the last.
pub(crate) type ListenerIndex = u16;

pub(crate) struct ListenerConfig {
    pub(crate) id: ListenerId,
    pub(crate) tls: Option<Setup>,
    pub(crate) proxy_protocol: bool,
    pub(crate) limits: ConnLimits,
}

impl ListenerConfig {
    /// One for each listener, and a last one for outbound connections. This reads the listeners'
    /// certificates and keys.
    pub(crate) fn all(config: &Config) -> Result<Arc<[Self]>, Error> {
        let inbound = config.listen.iter().enumerate().map(|(index, listen)| {
            Ok(Self {
                id: ListenerId::of(&config.listen, index),
                tls: listen.tls.as_ref().map(Setup::server).transpose()?,
                proxy_protocol: listen.proxy_protocol,
                limits: ConnLimits {
                    has_own_ip_count: listen.limits.max_connections_per_ip.is_some(),
                    priority: listen.priority,
                    ..ConnLimits::new(config.limits_of(listen), config.timeouts_of(listen))
                },
            })
        });
        let outbound = Self {
            id: ListenerId::NONE,
            tls: None,
            proxy_protocol: false,
            limits: ConnLimits {
                max_per_ip: None,
                read_rate: None,
                write_rate: None,
                ..ConnLimits::new(config.limits, config.timeouts)
            },
        };
        inbound.chain([Ok(outbound)]).collect()
    }
}

/// The keys of `[limits]` and `[timeouts]` that apply to one connection, and its priority. A timeout
/// that is off is `Duration::MAX`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ConnLimits {
    pub(crate) max_frame: usize,
    pub(crate) write_high_water: usize,
    pub(super) max_write_buffer: usize,
    pub(super) max_pending: usize,
    pub(crate) max_per_ip: Option<usize>,
    /// The listener has its own `max_per_ip`, so its clients are counted apart from the others.
    pub(crate) has_own_ip_count: bool,
    pub(super) read_rate: Option<usize>,
    pub(super) write_rate: Option<usize>,
    pub(super) idle: Duration,
    pub(super) read: Duration,
    pub(crate) frame: Duration,
    pub(crate) write: Duration,
    pub(crate) handshake: Duration,
    pub(super) connect: Duration,
    pub(crate) priority: Priority,
}

impl ConnLimits {
    fn new(limits: Limits, timeouts: Timeouts) -> Self {
        Self {
            max_frame: limits.max_frame,
            write_high_water: limits.write_high_water,
            max_write_buffer: limits.max_write_buffer,
            max_pending: limits.max_pending,
            max_per_ip: limits.max_connections_per_ip,
            has_own_ip_count: false,
            read_rate: limits.read_rate,
            write_rate: limits.write_rate,
            idle: timeouts.idle.unwrap_or(Duration::MAX),
            read: timeouts.read.unwrap_or(Duration::MAX),
            frame: timeouts.frame.unwrap_or(Duration::MAX),
            write: timeouts.write.unwrap_or(Duration::MAX),
            handshake: timeouts.handshake.unwrap_or(Duration::MAX),
            connect: timeouts.connect.unwrap_or(Duration::MAX),
            priority: Priority::Normal,
        }
    }
}
