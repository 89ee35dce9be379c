//! Leaves a large payload's protocol to the provider: the reader posts a tagged receive, and asks for the send.
//!
//! So the message is never unexpected, and the provider need not buffer it. The provider owns the sender's
//! buffer until it reports the send, which can be after the reader has it all. So the reader sends a receipt, and
//! the sender takes none of that reader's later packets, "done" among them, before the report.

use std::collections::{BTreeSet, VecDeque};
use std::io;

use ferry_datatype::Region;
use ferry_protocol::{Payload, PeerId};
use serde::{Deserialize, Serialize};

use super::Ofi;
use super::endpoint::Verb;
use super::operations::Job;
use super::peer::Peer;
use crate::Memory;
use crate::codec::{decode, encode};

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

    /// Sends the notices and answers that there is room for. A peer with none holds up only its own. Tells whether
    /// any left.
    pub(super) fn do_chores(&mut self) -> bool {
        let count = |chores: &Chores| chores.to_tell.len() + chores.to_answer.len();
        let before = count(&self.chores);
        let mut to_tell = std::mem::take(&mut self.chores.to_tell);
        offer_in_order(&mut to_tell, |peer, notice| {
            let is_sent = self.send_notice(peer, notice);
            self.peer(peer).barriers -= usize::from(is_sent);
            is_sent
        });
        let mut to_answer = std::mem::take(&mut self.chores.to_answer);
        offer_in_order(&mut to_answer, |peer, pull| {
            let total = self.load;
            self.peer(peer).load.may_start_answer(&total) && self.answer(peer, pull)
        });
        self.chores = Chores { to_tell, to_answer };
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

/// Removes the items that `take` accepts. Once it refuses one of a peer's, that peer's later ones stay too.
fn offer_in_order<T: Copy>(queue: &mut VecDeque<(PeerId, T)>, mut take: impl FnMut(PeerId, T) -> bool) {
    let mut refused = BTreeSet::new();
    queue.retain(|&(peer, item)| refused.contains(&peer) || (!take(peer, item) && refused.insert(peer)));
}
