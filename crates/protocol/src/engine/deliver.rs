//! What becomes of an unexpected message: it is fetched, withdrawn, or handed to its receive.

use super::State;
use super::arrive::{Checked, check};
use super::message::{Bytes, Message, Rest};
use super::operation::ReceiveStage;
use super::rendezvous::Accepted;
use crate::matching::{Queue, Unexpected};
use crate::wire::{Head, Target};
use crate::{Buffer, Envelope, MESSAGE_OVERHEAD, PeerId, Slab};

/// Tables that a flood has stretched past this many entries are given back once it is over.
const KEPT_ENTRIES: usize = 16 << 10;

impl<B: Buffer> State<B> {
    pub(super) fn deliver_unexpected(&mut self, id: u32, receive: u32) {
        if let Rest::Fetching { receive: waiting, .. } = &mut self.messages[id].rest {
            *waiting = Some(receive);
            self.receives[receive].stage = ReceiveStage::Matched;
            return;
        }
        let message = self.forget(id);
        let (peer, from) = (message.peer, message.bytes.as_slice().len());
        self.receives[receive].begin(message.arrival(), message.bytes.as_slice());
        match message.rest {
            Rest::WithSender { send, ticket, .. } => {
                self.accept(Accepted { peer, receive, send, from, ticket })
            }
            Rest::Segments => {
                self.peer(peer).assembling.as_mut().expect("its segments are arriving").target =
                    Target::Receive(receive)
            }
            _ => self.finish_receive(receive, ReceiveStage::Received),
        }
    }

    /// Asks for offers that need no match, oldest first, while the budget has room.
    pub(super) fn fetch_what_fits(&mut self) {
        while let Some(id) = self.awaiting_room.first() {
            let message = &self.messages[id];
            let cost = message.len + MESSAGE_OVERHEAD - message.charged;
            if cost > self.budget.room() {
                return self.recall_credit();
            }
            self.awaiting_room.remove(id);
            self.fetch(id, cost);
        }
    }

    pub(super) fn fetched(&mut self, peer: PeerId, id: u32, (offset, bytes): (usize, &[u8])) -> Checked {
        let message = self.messages.get_mut(id)?;
        let Rest::Fetching { missing, receive } = &mut message.rest else { return None };
        check(message.peer == peer && bytes.len() <= *missing && offset + bytes.len() <= message.len)?;
        message.bytes.store(offset, bytes);
        *missing -= bytes.len();
        if *missing > 0 {
            return Some(());
        }
        let receive = *receive;
        message.rest = Rest::Nothing;
        self.peer(peer).unanswered -= 1;
        if let Some(receive) = receive {
            self.deliver_unexpected(id, receive);
        }
        Some(())
    }

    /// Drops an offer that nothing has taken up. Any other goes on, and its sender hears of it that way.
    pub(super) fn withdraw(&mut self, peer: PeerId, envelope: &Envelope, send: u32) {
        let is_the_offer = |id: &u32| {
            let message = &self.messages[*id];
            message.peer == peer
                && matches!(message.rest, Rest::WithSender { send: offered, .. } if offered == send)
        };
        let Some(id) = self.unexpected.with_envelope(envelope).find(is_the_offer) else { return };
        self.unexpected.remove(id);
        self.forget(id);
        self.tell(peer, Head::Cancelled { send });
    }

    fn fetch(&mut self, id: u32, cost: usize) {
        self.budget.hold(cost);
        let message = &mut self.messages[id];
        let Rest::WithSender { send, .. } = message.rest else { unreachable!("only offers are fetched") };
        let (peer, from, to) = (message.peer, message.bytes.as_slice().len(), message.len);
        message.charged += cost;
        if from == to {
            message.rest = Rest::Nothing;
            return self.tell(peer, Head::Done { send });
        }
        message.bytes = Bytes::new(message.bytes.as_slice(), to);
        message.rest = Rest::Fetching { missing: to - from, receive: None };
        self.peer(peer).unanswered += 1;
        self.tell(peer, Head::Clear { send, target: Target::Unexpected(id), from, to, ticket: None });
    }

    /// Takes an unlisted message out of the table and off the budget.
    fn forget(&mut self, id: u32) -> Message {
        let message = self.messages.remove(id).expect("a live message");
        if let Rest::WithSender { awaiting_room: true, .. } = message.rest {
            self.awaiting_room.remove(id);
        }
        self.budget.release(message.charged);
        self.unsettled |= !self.awaiting_room.is_empty();
        if self.messages.is_empty() && self.messages.high_water() > KEPT_ENTRIES {
            (self.messages, self.unexpected, self.awaiting_room) =
                (Slab::default(), Unexpected::default(), Queue::default());
        }
        message
    }
}
