//! Moves credit between a rank's budget and its peers.

use super::peer::Peer;
use super::state::{Checked, State, check};
use crate::wire::Head;
use crate::{Buffer, MESSAGE_OVERHEAD, PeerId};

impl<B: Buffer> State<B> {
    /// Takes the price of a message from its sender's credit. Tells whether to call
    /// [`grant_credit`](Self::grant_credit) once the message is stored.
    #[inline(always)]
    pub(super) fn take_payment(&mut self, peer: PeerId, len: usize) -> Option<bool> {
        self.count_and_take_payment(peer, 0, len)
    }

    /// Like [`take_payment`](Self::take_payment), and counts packets while the peer is at hand.
    #[inline(always)]
    pub(super) fn count_and_take_payment(&mut self, peer: PeerId, packets: u64, len: usize) -> Option<bool> {
        let Peer { account, packets_received, .. } = self.peers.get_or_meet(peer, &mut self.budget);
        *packets_received += packets;
        check(self.budget.spend(account, len + MESSAGE_OVERHEAD))?;
        Some(account.is_low() || self.messages.is_any_awaiting_room())
    }

    /// Tops up a peer that is low, or that has shown a need for `wanted`.
    #[inline(never)]
    pub(super) fn grant_credit(&mut self, peer: PeerId, wanted: usize) {
        if self.messages.is_any_awaiting_room() {
            // Senders that already wait get any room first.
            self.has_deferred = true;
            return;
        }
        let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
        if wanted == 0 && !account.is_low() {
            return;
        }
        match self.budget.top_up(account, wanted) {
            Some(amount) => self.queue_control(peer, Head::Credit { amount }),
            None if self.budget.is_hoarded() => self.recall_credit(),
            None => {}
        }
    }

    pub(super) fn recall_credit(&mut self) {
        if self.budget.recallable() == 0 {
            return;
        }
        for peer in self.peers.met().to_vec() {
            let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
            if self.budget.recall(account) {
                self.queue_control(peer, Head::Recall);
            }
        }
    }

    pub(super) fn give_back_credit(&mut self, peer: PeerId) {
        let amount = std::mem::take(&mut self.peer(peer).credit);
        self.queue_control(peer, Head::Refund { amount });
    }

    pub(super) fn take_refund(&mut self, peer: PeerId, amount: usize) -> Checked {
        self.has_deferred = true;
        let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
        check(self.budget.refund(account, amount))
    }
}
