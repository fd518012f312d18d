use coreloop_config::Config;
use std::time::Duration;

/// The settings that govern connections. A timeout that is off is `Duration::MAX`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ConnLimits {
    pub(crate) max_frame: usize,
    pub(super) write_high_water: usize,
    pub(super) max_write_buffer: usize,
    pub(super) max_pending: usize,
    pub(crate) max_per_ip: Option<usize>,
    pub(super) read_rate: Option<usize>,
    pub(super) write_rate: Option<usize>,
    pub(super) idle: Duration,
    pub(super) frame: Duration,
    pub(super) write: Duration,
    pub(super) handshake: Duration,
    pub(super) connect: Duration,
}

impl ConnLimits {
    pub(crate) fn new(
        Config {
            limits, timeouts, ..
        }: &Config,
    ) -> Self {
        Self {
            max_frame: limits.max_frame,
            write_high_water: limits.write_high_water,
            max_write_buffer: limits.max_write_buffer,
            max_pending: limits.max_pending,
            max_per_ip: limits.max_connections_per_ip,
            read_rate: limits.read_rate,
            write_rate: limits.write_rate,
            idle: timeouts.idle.unwrap_or(Duration::MAX),
            frame: timeouts.frame.unwrap_or(Duration::MAX),
            write: timeouts.write.unwrap_or(Duration::MAX),
            handshake: timeouts.handshake.unwrap_or(Duration::MAX),
            connect: timeouts.connect.unwrap_or(Duration::MAX),
        }
    }

    pub(super) fn high_water(&self) -> u32 {
        self.write_high_water.try_into().unwrap_or(u32::MAX)
    }
}
