//! What the connections of one worker have in common.

use super::buffer_pool::BufferPool;
use super::listener_config::{ConnLimits, ListenerConfig, ListenerIndex};
use super::reader::{InputBuffer, Reader};
use super::writer::{OutputBuffer, Writer};
use crate::net::endpoint::Network;
use std::sync::Arc;

pub(crate) struct ConnContext {
    pub(crate) listeners: Arc<[ListenerConfig]>,
    /// In a test server, this replaces the system's network.
    pub(super) network: Option<Network>,
    pub(crate) is_draining: bool,
    /// All bytes that have ever been received and sent for services.
    pub(crate) received: u64,
    pub(crate) sent: u64,
    /// The bytes that all connections hold.
    pub(crate) held: usize,
    /// No connection holds more bytes than this.
    pub(crate) most_held: usize,
    pub(super) input_pool: BufferPool<InputBuffer>,
    pub(super) output_pool: BufferPool<OutputBuffer>,
}

impl ConnContext {
    pub(crate) fn new(listeners: Arc<[ListenerConfig]>, network: Option<Network>) -> Self {
        Self {
            listeners,
            network,
            is_draining: false,
            received: 0,
            sent: 0,
            held: 0,
            most_held: 0,
            input_pool: BufferPool::default(),
            output_pool: BufferPool::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn listener(&self, index: ListenerIndex) -> &ListenerConfig {
        &self.listeners[usize::from(index)]
    }

    #[inline(always)]
    pub(crate) fn limits(&self, index: ListenerIndex) -> &ConnLimits {
        &self.listener(index).limits
    }

    /// The index of the settings for outbound connections.
    pub(super) fn outbound(&self) -> ListenerIndex {
        (self.listeners.len() - 1) as ListenerIndex
    }

    /// Updates the count of held bytes for one connection, and takes back its empty buffers.
    #[inline]
    pub(super) fn recount(&mut self, reader: &mut Reader, writer: &mut Writer) {
        let before = reader.counted() + writer.counted();
        reader.recount(&mut self.input_pool);
        writer.recount(&mut self.output_pool);
        let after = reader.counted() + writer.counted();
        self.held = self.held + after - before;
        self.most_held = self.most_held.max(after);
    }

    #[inline]
    pub(crate) fn has_surplus_buffers(&self) -> bool {
        self.input_pool.has_surplus() | self.output_pool.has_surplus()
    }

    pub(crate) fn trim_buffers(&mut self) {
        self.input_pool.trim();
        self.output_pool.trim();
    }
}
