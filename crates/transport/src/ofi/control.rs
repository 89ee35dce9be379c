//! The transport's own packets, which drive tagged transfers.

use std::collections::VecDeque;

use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use super::peer::Peer;
use crate::codec::decode;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Control {
    Pull(Pull),
    Receipt { tag: u64 },
}

/// Asks for part of an exposed buffer.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pull {
    pub exposed: u32,
    pub offset: usize,
    pub len: usize,
    pub tag: u64,
}

/// What waits for room in the provider.
#[derive(Default)]
pub struct ControlQueue {
    pub to_send: VecDeque<(PeerId, Control)>,
    pub to_answer: VecDeque<(PeerId, Pull)>,
}

impl ControlQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.to_send.is_empty() && self.to_answer.is_empty()
    }

    /// Handles a control packet. An empty one was sent only to have its arrival confirmed.
    pub fn receive(&mut self, id: PeerId, peer: &mut Peer, message: &[u8]) {
        match decode(message) {
            Ok(Control::Pull(pull)) => self.to_answer.push_back((id, pull)),
            Ok(Control::Receipt { tag }) => peer.await_answer(tag),
            Err(_) => {}
        }
    }
}
