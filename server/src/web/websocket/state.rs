//! What the protocol keeps for one connection.

use super::client::ClientHandshake;
use super::close_code::CloseCode;
use super::decoder::Decoder;
use super::send;
use crate::conn::Stream;
#[cfg(feature = "upgrade")]
use crate::saved::websocket as saved;
use coreloop_loop::Time;

/// The phases other than the open one, which needs no allocation.
pub(super) enum Phase {
    /// Waits for the peer's head, of which `seen` bytes have come. A server has no `client`.
    Handshake {
        client: Option<ClientHandshake>,
        seen: usize,
    },
    /// Another service has done the handshake, and the handler's `on_open` has yet to run.
    HandedOver { protocol: Option<String> },
    /// A Close frame has been sent. The code and reason are those of the side that closed first.
    Closing {
        code: CloseCode,
        reason: String,
        /// Messages that were already on their way still reach the handler.
        delivers: bool,
        /// How often the wait for the peer's Close frame has begun again.
        extensions: u8,
    },
}

pub(super) struct State {
    phase: Option<Box<Phase>>,
    /// The start of the present wait for the peer. This lies in the future if the peer must first
    /// read other output.
    waits_since: Time,
    awaits_pong: bool,
    is_client: bool,
    /// The server drains, and the handler is told once it has dealt with the messages that have come.
    pub(super) is_drain_due: bool,
    pub(super) decoder: Decoder,
}

impl State {
    pub(super) fn new(phase: Phase) -> Self {
        Self {
            phase: Some(Box::new(phase)),
            waits_since: Time::NEVER,
            awaits_pong: false,
            is_client: false,
            is_drain_due: false,
            decoder: Decoder::default(),
        }
    }

    /// `None` while the WebSocket is open.
    #[inline(always)]
    pub(super) fn phase(&self) -> Option<&Phase> {
        self.phase.as_deref()
    }

    pub(super) fn phase_mut(&mut self) -> Option<&mut Phase> {
        self.phase.as_deref_mut()
    }

    /// Whether the handler's `on_open` has run.
    #[inline(always)]
    pub(super) fn has_opened(&self) -> bool {
        matches!(self.phase(), None | Some(Phase::Closing { .. }))
    }

    #[inline(always)]
    pub(super) fn delivers(&self) -> bool {
        matches!(
            self.phase(),
            None | Some(Phase::Closing { delivers: true, .. })
        )
    }

    #[inline(always)]
    pub(super) fn is_client(&self) -> bool {
        self.is_client
    }

    pub(super) fn open(&mut self, is_client: bool, now: Time) {
        (self.phase, self.is_client) = (None, is_client);
        self.wait_from(now, false);
    }

    pub(super) fn waits_since(&self) -> Time {
        self.waits_since
    }

    pub(super) fn awaits_pong(&self) -> bool {
        self.awaits_pong
    }

    #[inline(always)]
    pub(super) fn wait_from(&mut self, time: Time, for_pong: bool) {
        (self.waits_since, self.awaits_pong) = (time, for_pong);
    }

    /// Sends a Close frame. False if one has been sent already.
    #[cold]
    pub(super) fn close(
        &mut self,
        stream: &mut Stream,
        (code, reason): (CloseCode, &str),
        delivers: bool,
    ) -> bool {
        if let Some(Phase::Closing { delivers: did, .. }) = self.phase_mut() {
            *did &= delivers;
            return false;
        }
        send::close(stream, self.is_client, code, reason);
        self.phase = Some(Box::new(Phase::Closing {
            code,
            reason: reason.into(),
            delivers,
            extensions: 0,
        }));
        true
    }

    /// The code and reason to report when the connection has ended.
    pub(super) fn into_close(self) -> (CloseCode, String) {
        match self.phase.map(|phase| *phase) {
            Some(Phase::Closing { code, reason, .. }) => (code, reason),
            _ => (CloseCode::ABNORMAL, String::new()),
        }
    }
}

/// # Upgrades
#[cfg(feature = "upgrade")]
impl State {
    pub(super) fn save(&self) -> saved::Protocol {
        let phase = self.phase().map(|phase| match phase {
            Phase::Handshake { client, .. } => {
                saved::Phase::Handshake(client.as_ref().map(ClientHandshake::save))
            }
            Phase::HandedOver { protocol } => saved::Phase::HandedOver(protocol.clone()),
            Phase::Closing {
                code,
                reason,
                delivers,
                ..
            } => saved::Phase::Closing {
                code: (*code).into(),
                reason: reason.clone(),
                delivers: *delivers,
            },
        });
        saved::Protocol {
            phase,
            is_client: self.is_client,
            waits_since: (self.waits_since - Time::default()).as_nanos() as u64,
            awaits_pong: self.awaits_pong,
            message: self.decoder.save(),
        }
    }

    pub(super) fn restore(saved: saved::Protocol) -> crate::error::Result<Self> {
        let phase = match saved.phase {
            None => None,
            Some(saved::Phase::Handshake(request)) => Some(Phase::Handshake {
                client: request.map(ClientHandshake::restore).transpose()?,
                seen: 0,
            }),
            Some(saved::Phase::HandedOver(protocol)) => Some(Phase::HandedOver { protocol }),
            Some(saved::Phase::Closing {
                code,
                reason,
                delivers,
            }) => Some(Phase::Closing {
                code: CloseCode::restore(code),
                reason,
                delivers,
                extensions: 0,
            }),
        };
        Ok(Self {
            phase: phase.map(Box::new),
            waits_since: Time::default() + std::time::Duration::from_nanos(saved.waits_since),
            awaits_pong: saved.awaits_pong,
            is_client: saved.is_client,
            is_drain_due: false,
            decoder: Decoder::restore(&saved.message),
        })
    }
}
