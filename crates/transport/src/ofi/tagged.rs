//! Leaves a large payload's protocol to the provider: the reader posts a tagged receive, and asks for the send.
//!
//! So the message is never unexpected, and the provider need not buffer it.

use std::collections::VecDeque;
use std::io;

use ferry_datatype::Region;
use ferry_protocol::{Payload, PeerId};
use serde::{Deserialize, Serialize};

use super::Ofi;
use super::endpoint::Verb;
use super::operations::{Job, MOST_ANSWERS};
use crate::Memory;
use crate::network::{decode, encode};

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
pub struct Chores {
    pub to_ask: VecDeque<(PeerId, Pull)>,
    to_answer: VecDeque<(PeerId, Pull)>,
}

impl Chores {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.to_ask.is_empty() && self.to_answer.is_empty()
    }

    /// Takes one of the link's own packets. An empty one only had its arrival confirmed.
    pub fn hear(&mut self, peer: PeerId, notice: &[u8]) {
        if !notice.is_empty() {
            self.to_answer.extend(decode(notice).ok().map(|pull| (peer, pull)));
        }
    }
}

impl Ofi {
    /// Tells whether it did any.
    pub(super) fn do_chores(&mut self) -> bool {
        let count = |chores: &Chores| chores.to_ask.len() + chores.to_answer.len();
        let before = count(&self.chores);
        while let Some(&(peer, pull)) = self.chores.to_ask.front()
            && self.ask(peer, pull)
        {
            self.chores.to_ask.pop_front();
        }
        while let Some(&(peer, pull)) = self.chores.to_answer.front()
            && self.load.answers < MOST_ANSWERS
            && self.answer(peer, pull)
        {
            self.chores.to_answer.pop_front();
        }
        count(&self.chores) < before
    }

    fn ask(&mut self, peer: PeerId, pull: Pull) -> bool {
        let mut bytes = encode(&pull);
        // SAFETY: the bytes outlive the region.
        let buffer = Memory(unsafe { Region::bytes(bytes.as_mut_ptr(), bytes.len()) });
        self.send_packet(peer, &[], Some(&Payload { buffer: &buffer, offset: 0, len: bytes.len() }), false)
    }

    fn answer(&mut self, peer: PeerId, pull: Pull) -> bool {
        let exposed = self.exposed.get(pull.exposed).filter(|exposed| exposed.peer == peer);
        let fits = |len: usize| pull.offset.checked_add(pull.len).is_some_and(|end| end <= len);
        let Some(exposed) = exposed.filter(|exposed| fits(exposed.range.len())) else {
            self.fail(peer, &io::Error::other("it asked for memory that was not offered to it"));
            return true;
        };
        let (start, registration) = (exposed.range.start + pull.offset, exposed.registration.clone());
        let verb = Verb::SendTagged { to: self.peer(peer).entry, tag: pull.tag };
        // SAFETY: the engine leaves the buffer alone until the peer says that it has all of it.
        unsafe { self.start(peer, verb, start..start + pull.len, Job::Answer, registration) }
    }
}
