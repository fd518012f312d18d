//! What the connections of one worker have in common.

use super::buffer_pool::BufferPool;
use super::flags::FollowUp;
use super::frame_pool::FramePool;
use super::listener_config::{ConnLimits, ListenerConfig, ListenerIndex};
use super::memory::MemoryUse;
use super::reader::InputBuffer;
use super::reply::ReplyPath;
use super::reply_window::RecentSize;
use super::shared_input::SharedInput;
use super::writer::OutputBuffer;
use crate::net::endpoint::Network;
use std::sync::Arc;

pub(crate) struct ConnContext {
    pub(crate) listeners: Arc<[ListenerConfig]>,
    /// By service, the application protocols for listeners that name none.
    pub(super) alpn: Box<[&'static [&'static str]]>,
    /// In a test server, this replaces the system's network.
    pub(super) network: Option<Network>,
    pub(crate) is_draining: bool,
    /// All bytes that have ever been received and sent for services.
    pub(crate) received: u64,
    pub(crate) sent: u64,
    pub(crate) memory: MemoryUse,
    pub(super) reply_path: Arc<dyn ReplyPath>,
    pub(super) recent_reply: RecentSize,
    /// The slots to flush when the running callback returns.
    pub(super) to_flush: Vec<usize>,
    pub(crate) follow_up: FollowUp,
    pub(crate) shared_input: SharedInput,
    pub(super) frame_pool: FramePool,
    pub(super) input_pool: BufferPool<InputBuffer>,
    pub(super) output_pool: BufferPool<OutputBuffer>,
}

impl ConnContext {
    pub(crate) fn new(
        listeners: Arc<[ListenerConfig]>,
        alpn: Box<[&'static [&'static str]]>,
        network: Option<Network>,
        memory: MemoryUse,
        reply_path: Arc<dyn ReplyPath>,
    ) -> Self {
        Self {
            listeners,
            alpn,
            network,
            is_draining: false,
            received: 0,
            sent: 0,
            memory,
            reply_path,
            recent_reply: RecentSize::default(),
            to_flush: Vec::new(),
            follow_up: FollowUp::empty(),
            shared_input: SharedInput::default(),
            frame_pool: FramePool::default(),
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

    /// Sets the most that the spare buffers may hold together.
    pub(crate) fn limit_spare_buffers(&mut self, bytes: usize) {
        // The pool of large frames has the same limit as that of the input.
        self.input_pool.set_limit(bytes / 4);
        self.output_pool.set_limit(bytes / 2);
    }

    #[inline]
    pub(crate) fn has_surplus_buffers(&self) -> bool {
        self.input_pool.has_surplus() | self.output_pool.has_surplus() | self.frame_pool.is_open()
    }

    #[inline]
    pub(crate) fn spare_frame_bytes(&self) -> usize {
        self.frame_pool.bytes()
    }

    pub(crate) fn trim_buffers(&mut self) {
        self.input_pool.trim();
        self.output_pool.trim();
        self.frame_pool.trim();
    }
}
