//! Windows over verbs. A queue pair executes its requests in order, which is all that they are promised.

use std::ops::Range;

use ferry_protocol::{PeerId, Started};

use super::connection::{Direct, Held};
use super::sys::*;
use super::{LARGEST_TRANSFER, Ordering, Verbs, local_key};
use crate::rdma::{OneSided, PendingRma, Reach, RemoteKeys, Rma, RmaKind};

impl OneSided for Verbs {
    fn publish(&mut self, range: Range<usize>) -> Option<RemoteKeys> {
        // On an older kernel, a child of this process would lose the window's pages.
        if !self.fork_is_safe {
            return None;
        }
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        let register = |rail: &super::Rail| {
            let atomic = if rail.port.address.has_atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
            rail.port.device.register(range.clone(), access | atomic)
        };
        let registration: super::Registration = self
            .cache
            .with_room(|| self.rails.iter().map(register).collect())
            .inspect_err(|error| self.pinning_warning.note(error))
            .ok()?;
        let keys = registration.iter().map(|keys| keys.remote.into()).collect();
        Some(RemoteKeys {
            id: self.exposed.insert(registration.into()),
            address: range.start as u64,
            len: range.len(),
            keys,
        })
    }

    fn withdraw(&mut self, id: u32) {
        self.exposed.remove(id);
    }

    fn reach(&mut self, peer: PeerId, rail: usize) -> Option<Reach> {
        let route = self.peer(peer).routes.iter().find(|route| route.theirs == rail)?;
        let (ours, theirs) = (&self.rails[route.ours], &route.address);
        let largest =
            LARGEST_TRANSFER.min(ours.port.address.largest_message.min(theirs.largest_message) as usize);
        let has_atomics = ours.port.address.has_atomics && theirs.has_atomics;
        Some(Reach { largest, largest_certain: largest.min(ours.sends.slot_size()), has_atomics })
    }

    unsafe fn rma(&mut self, peer: PeerId, rail: usize, rma: &Rma<'_>) -> Started {
        let Some(route) = self.peer(peer).routes.iter().position(|route| route.theirs == rail) else {
            return Started::Unable;
        };
        let Some(id) = self.open_connection(peer, route) else { return Started::Busy };
        let (ours, (remote_addr, key)) = (self.connections[id].rail, rma.target(rail));
        if !self.connections[id].takes_more(&self.rails[ours]) {
            return Started::Busy;
        }
        let (rdma, rkey) = (Rdma { remote_addr, rkey: key as u32 }, key as u32);
        let atomic =
            |compare_add, swap| Destination { atomic: Atomic { remote_addr, compare_add, swap, rkey } };
        let (opcode, remote) = match rma.kind {
            RmaKind::Write => (IBV_WR_RDMA_WRITE, Destination { rdma }),
            RmaKind::Read => (IBV_WR_RDMA_READ, Destination { rdma }),
            RmaKind::FetchAdd(amount) => (IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(amount, 0)),
            RmaKind::CompareSwap { expected, new } => (IBV_WR_ATOMIC_CMP_AND_SWP, atomic(expected, new)),
        };
        let (pending, range, lkey, _registration) = if rma.len <= self.rails[ours].sends.slot_size() {
            let rail = &mut self.rails[ours];
            if !self.connections[id].may_take_slot(rail) {
                return Started::Busy;
            }
            // SAFETY: the caller's promise.
            let Some((pending, range)) = (unsafe { PendingRma::bounced(rma, &mut rail.sends) }) else {
                return Started::Busy;
            };
            (pending, range, rail.send_keys.local, None)
        } else {
            let Some(registration) = self.register(&rma.extent(), rma.purpose(), Ordering::Strict, ours)
            else {
                return Started::Unable;
            };
            (PendingRma::in_place(rma), rma.range(), local_key(&registration, ours), Some(registration))
        };
        let local = ibv_sge { addr: range.start as u64, length: rma.len as u32, lkey };
        let (direct, held) = (Direct { opcode, local, remote }, Held::PendingRma { pending, _registration });
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.connections[id].start(&mut self.rails[ours], direct, held) } {
            self.fail(peer, ours, &error);
        }
        Started::Pending
    }
}
