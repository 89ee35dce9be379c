//! What becomes of an unexpected message: it is fetched, cancelled, dropped, or handed to its receive.

use super::message::{Bytes, Contents, Partial, Rest};
use super::operation::ReceiveStage;
use super::state::{Checked, State, check};
use super::transfer::MatchedRts;
use crate::wire::{Head, Target};
use crate::{Buffer, PeerId};

impl<B: Buffer> State<B> {
    /// Hands an unlisted message to its receive.
    pub(super) fn deliver_unexpected(&mut self, id: u32, receive: u32) {
        let peer = self.messages.get(id).peer;
        self.receives[receive].peer = Some(peer);
        if let Some(Partial { rest: Rest::Fetching { receive: waiting, .. }, .. }) =
            self.messages.partial_mut(id)
        {
            *waiting = Some(receive);
            self.receives[receive].stage = ReceiveStage::Matched;
            return;
        }
        let (arrival, Contents { bytes, rest, .. }) = (self.messages.arrival(id), self.take_contents(id));
        self.messages.remove(id);
        self.receives[receive].begin(arrival, bytes.as_slice());
        match rest {
            Some(Rest::WithSender { send, ticket, .. }) => {
                self.accept(MatchedRts { peer, receive, send, from: bytes.as_slice().len(), ticket })
            }
            Some(Rest::Segments) => self.redirect_segments(peer, Some(Target::Receive(receive))),
            _ => self.complete_receive(receive),
        }
    }

    /// Asks for the sends that need no match, oldest first, while the budget has room.
    pub(super) fn fetch_what_fits(&mut self) {
        while let Some((id, cost)) = self.messages.first_awaiting_room() {
            if cost > self.budget.room() {
                return self.recall_credit();
            }
            self.fetch(id, cost);
        }
    }

    /// Stores a piece of a fetch.
    pub(super) fn fetched(&mut self, peer: PeerId, id: u32, (offset, bytes): (usize, &[u8])) -> Checked {
        check(self.messages.partial(id).is_some() && self.messages.get(id).peer == peer)?;
        let partial = self.messages.partial_mut(id)?;
        let Rest::Fetching { missing, receive } = &mut partial.rest else { return None };
        check(bytes.len() <= *missing && offset + bytes.len() <= partial.len)?;
        partial.bytes.store(offset, bytes);
        *missing -= bytes.len();
        if *missing > 0 {
            return Some(());
        }
        let receive = *receive;
        self.messages.complete(id);
        self.peer(peer).unanswered -= 1;
        match receive {
            Some(receive) => self.deliver_unexpected(id, receive),
            None if self.failures.has_context(self.messages.label(id).envelope.context) => {
                self.drop_message(id)
            }
            None => {}
        }
        Some(())
    }

    /// Drops an RTS that nothing has matched or fetched. Any other send goes on, and its sender hears of it that way.
    pub(super) fn cancel_rts(&mut self, peer: PeerId, send: u32) {
        if let Some(id) = self.messages.find_rts(peer, send).filter(|id| !self.messages.is_probed(*id)) {
            self.messages.unlist(id);
            self.drop_message(id);
        }
    }

    /// Drops an unlisted message, and tells a sender that waits. A matched probe's handle stays valid.
    pub(super) fn drop_message(&mut self, id: u32) {
        let peer = self.messages.get(id).peer;
        match self.take_contents(id).rest {
            Some(Rest::WithSender { send, .. }) => self.queue_control(peer, Head::Cancelled { send }),
            Some(Rest::Segments) => self.redirect_segments(peer, None),
            _ => {}
        }
        if !self.messages.is_probed(id) {
            self.messages.remove(id);
        }
    }

    fn redirect_segments(&mut self, peer: PeerId, target: Option<Target>) {
        if let Some(assembly) = &mut self.peer(peer).assembling {
            assembly.target = target;
        }
    }

    fn fetch(&mut self, id: u32, cost: usize) {
        self.budget.hold(cost);
        self.messages.close_rts(id);
        let peer = self.messages.get(id).peer;
        let Some(partial @ &mut Partial { rest: Rest::WithSender { send, .. }, .. }) =
            self.messages.partial_mut(id)
        else {
            unreachable!("only an RTS is fetched")
        };
        let (from, to) = (partial.bytes.as_slice().len(), partial.len);
        partial.charged += cost;
        if from == to {
            self.messages.complete(id);
            return self.queue_control(peer, Head::Fin { send });
        }
        partial.bytes = Bytes::new(partial.bytes.as_slice(), to);
        partial.rest = Rest::Fetching { missing: to - from, receive: None };
        self.peer(peer).unanswered += 1;
        self.queue_control(peer, Head::Cts { send, target: Target::Unexpected(id), from, to, ticket: None });
    }

    /// Takes a message's bytes out of the tables and off the budget.
    fn take_contents(&mut self, id: u32) -> Contents {
        let contents = self.messages.take_contents(id);
        self.budget.release(contents.charged);
        self.has_deferred |= self.messages.is_any_awaiting_room();
        contents
    }
}
