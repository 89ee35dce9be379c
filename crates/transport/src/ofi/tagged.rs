//! Leaves a large payload's protocol to the provider: the reader posts a tagged receive, and asks for the send.
//!
//! So the message is never unexpected, and the provider need not buffer it. The provider owns the sender's
//! buffer until it reports the send, which can be after the reader has it all. So the reader sends a receipt, and
//! the sender takes none of that reader's later packets, "done" among them, before the report.

use std::collections::VecDeque;
use std::io;

use ferry_datatype::Region;
use ferry_protocol::{Payload, PeerId};
use serde::{Deserialize, Serialize};

use super::Ofi;
use super::endpoint::Verb;
use super::operations::{Job, MOST_ANSWERS};
use super::peer::Peer;
use crate::Memory;
use crate::network::{decode, encode};

/// One of the link's own packets.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Notice {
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
pub struct Chores {
    to_tell: VecDeque<(PeerId, Notice)>,
    to_answer: VecDeque<(PeerId, Pull)>,
}

impl Chores {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.to_tell.is_empty() && self.to_answer.is_empty()
    }

    /// An empty packet only had its arrival confirmed.
    pub fn hear(&mut self, id: PeerId, peer: &mut Peer, notice: &[u8]) {
        match decode(notice) {
            Ok(Notice::Pull(pull)) => self.to_answer.push_back((id, pull)),
            Ok(Notice::Receipt { tag }) => peer.await_answer(tag),
            Err(_) => {}
        }
    }
}

impl Ofi {
    /// No packet of the engine's overtakes it.
    pub(super) fn tell(&mut self, peer: PeerId, notice: Notice) {
        self.peer(peer).barriers += 1;
        self.chores.to_tell.push_back((peer, notice));
        self.do_chores();
    }

    /// Tells whether it did any.
    pub(super) fn do_chores(&mut self) -> bool {
        let count = |chores: &Chores| chores.to_tell.len() + chores.to_answer.len();
        let before = count(&self.chores);
        while let Some(&(peer, notice)) = self.chores.to_tell.front()
            && self.send_notice(peer, notice)
        {
            self.peer(peer).barriers -= 1;
            self.chores.to_tell.pop_front();
        }
        while let Some(&(peer, pull)) = self.chores.to_answer.front()
            && self.load.answers < MOST_ANSWERS
            && self.answer(peer, pull)
        {
            self.chores.to_answer.pop_front();
        }
        count(&self.chores) < before
    }

    fn send_notice(&mut self, peer: PeerId, notice: Notice) -> bool {
        let mut bytes = encode(&notice);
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
        let job = Job::Answer { tag: pull.tag };
        // SAFETY: the engine leaves the buffer alone until it hears "done", which waits for the job's end.
        let started = unsafe { self.start(peer, verb, start..start + pull.len, job, registration) };
        if started {
            self.peer(peer).begin_answer(pull.tag);
        }
        started
    }
}
