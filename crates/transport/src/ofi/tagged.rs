//! Leaves a large payload's protocol to the provider: the reader posts a tagged receive, and asks for the send.
//!
//! So the message is never unexpected, and the provider need not buffer it. The provider owns the sender's
//! buffer until it reports the send, which can be after the reader has it all. So the reader sends a receipt, and
//! the sender takes none of that reader's later packets, "done" among them, before the report.

use std::collections::{BTreeSet, VecDeque};
use std::io;

use ferry_datatype::Region;
use ferry_protocol::{Payload, PeerId};

use super::Ofi;
use super::control::{Control, ControlQueue, Pull};
use super::endpoint::Verb;
use super::work::Work;
use crate::Memory;
use crate::codec::encode;

impl Ofi {
    /// Queues a control packet, which no packet of the engine's overtakes.
    pub(super) fn queue_control(&mut self, peer: PeerId, message: Control) {
        if self.peer(peer).is_abandoned {
            return;
        }
        self.peer(peer).barriers += 1;
        self.control.to_send.push_back((peer, message));
        self.flush_control();
    }

    /// Sends the control packets and answers that there is room for. A peer with none holds up only its own. Tells
    /// whether any left.
    pub(super) fn flush_control(&mut self) -> bool {
        let count = |control: &ControlQueue| control.to_send.len() + control.to_answer.len();
        let before = count(&self.control);
        let mut to_send = std::mem::take(&mut self.control.to_send);
        offer_in_order(&mut to_send, |peer, message| {
            let is_sent = self.send_control(peer, message);
            self.peer(peer).barriers -= usize::from(is_sent);
            is_sent
        });
        let mut to_answer = std::mem::take(&mut self.control.to_answer);
        offer_in_order(&mut to_answer, |peer, pull| {
            let total = self.load;
            self.peer(peer).load.may_start_answer(&total) && self.answer(peer, pull)
        });
        self.control = ControlQueue { to_send, to_answer };
        count(&self.control) < before
    }

    fn send_control(&mut self, peer: PeerId, message: Control) -> bool {
        let mut bytes = encode(&message);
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
        let work = Work::Answer { tag: pull.tag };
        // SAFETY: the engine leaves the buffer alone until it hears "done", which waits for the operation's end.
        let started = unsafe { self.start(peer, verb, start..start + pull.len, work, registration) };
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
