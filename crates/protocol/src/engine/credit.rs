//! Moves credit between a rank's budget and its peers.

use super::State;
use super::arrive::{Checked, check};
use crate::wire::Head;
use crate::{Buffer, MESSAGE_OVERHEAD, PeerId};

impl<B: Buffer> State<B> {
    /// Takes the price of a message from its sender, and tops the sender up if that leaves it low.
    #[inline(always)]
    pub(super) fn pay(&mut self, peer: PeerId, len: usize) -> Checked {
        let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
        check(self.budget.spend(account, len + MESSAGE_OVERHEAD))?;
        if account.is_low() || !self.awaiting_room.is_empty() {
            self.offer_credit(peer, 0);
        }
        Some(())
    }

    /// Like [`pay`](Self::pay), for a caller that has yet to hold what was paid for.
    pub(super) fn take_payment(&mut self, peer: PeerId, len: usize) -> Checked {
        let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
        check(self.budget.spend(account, len + MESSAGE_OVERHEAD))
    }

    /// Tops up a peer that is low, or that has shown a need for `wanted`.
    #[inline(never)]
    pub(super) fn offer_credit(&mut self, peer: PeerId, wanted: usize) {
        if !self.awaiting_room.is_empty() {
            // Senders that already wait have first call on any room.
            self.unsettled = true;
            return;
        }
        let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
        if wanted == 0 && !account.is_low() {
            return;
        }
        match self.budget.top_up(account, wanted) {
            Some(amount) => self.tell(peer, Head::Credit { amount }),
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
                self.tell(peer, Head::Recall);
            }
        }
    }

    pub(super) fn give_back_credit(&mut self, peer: PeerId) {
        let amount = std::mem::take(&mut self.peer(peer).credit);
        self.tell(peer, Head::Refund { amount });
    }

    pub(super) fn take_refund(&mut self, peer: PeerId, amount: usize) -> Checked {
        self.unsettled = true;
        let account = &mut self.peers.get_or_meet(peer, &mut self.budget).account;
        check(self.budget.refund(account, amount))
    }
}
