//! Windows over libfabric. There are no atomics: asking for them costs some providers their order.

use std::ops::Range;

use ferry_protocol::{PeerId, Started};

use super::Ofi;
use super::endpoint::Verb;
use super::sys::*;
use super::work::Work;
use crate::rdma::{OneSided, PendingRma, Reach, RemoteKeys, Rma, RmaKind};

impl OneSided for Ofi {
    fn publish(&mut self, range: Range<usize>) -> Option<RemoteKeys> {
        // Without order no origin would use it, so it would be pinned for nothing.
        if !(self.fork_is_safe && self.may_register && self.endpoint.provider.largest_ordered > 0) {
            return None;
        }
        let register = || self.endpoint.register(range.clone(), FI_REMOTE_READ | FI_REMOTE_WRITE);
        let registration =
            self.cache.with_room(register).inspect_err(|error| self.pinning_warning.note(error)).ok()?;
        let (address, key) = registration.remote(range.start)?;
        Some(RemoteKeys {
            id: self.published.insert(registration),
            address,
            len: range.len(),
            keys: vec![key],
        })
    }

    fn withdraw(&mut self, id: u32) {
        self.published.remove(id);
    }

    fn reach(&mut self, _: PeerId, rail: usize) -> Option<Reach> {
        let largest = self.largest_transfer().min(self.endpoint.provider.largest_ordered);
        let largest_certain = largest.min(self.sends.slot_size());
        (rail == 0 && largest > 0).then_some(Reach { largest, largest_certain, has_atomics: false })
    }

    unsafe fn rma(&mut self, peer: PeerId, _: usize, rma: &Rma<'_>) -> Started {
        let (to, (address, key)) = (self.peer(peer).entry, rma.target(0));
        let verb = match rma.kind {
            RmaKind::Write => Verb::Write { to, address, key },
            RmaKind::Read => Verb::Read { from: to, address, key },
            RmaKind::FetchAdd(_) | RmaKind::CompareSwap { .. } => return Started::Unable,
        };
        if !self.takes_transfer(peer) {
            return Started::Busy;
        }
        let (pending, range, registration) = if rma.len <= self.sends.slot_size() {
            if !self.may_take_slot(peer) {
                return Started::Busy;
            }
            // SAFETY: the caller's promise.
            let Some((pending, range)) = (unsafe { PendingRma::bounced(rma, &mut self.sends) }) else {
                return Started::Busy;
            };
            (pending, range, None)
        } else {
            let Some(registration) = self.register_if_needed(&rma.extent(), rma.purpose()) else {
                return Started::Unable;
            };
            (PendingRma::in_place(rma), rma.range(), registration)
        };
        // SAFETY: the caller's promise.
        let started = unsafe { self.start(peer, verb, range, Work::PendingRma(pending), registration) };
        if started { Started::Pending } else { Started::Busy }
    }
}
