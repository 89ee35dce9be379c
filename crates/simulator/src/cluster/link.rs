//! The link of a simulated rank. Within a host it has short queues and rings doorbells, as shared memory does.
//! Between hosts it delays packets, and wakes whoever watches the network.

use std::sync::Arc;

use ferry_progress::WaitableLink;
use ferry_protocol::{Access, Direct, Limits, Link, Payload, PeerId, Piece, Sink, Started, Ticket};
use ferry_transport::{Memory, Sleeper};

use super::machine::Machine;

/// The packets that one rank may have waiting for another on its host.
const QUEUE: usize = 8;

pub struct ClusterLink {
    pub(super) rank: PeerId,
    pub(super) machine: Arc<Machine>,
}

impl Link for ClusterLink {
    type Buffer = Memory;

    fn limits(&mut self, _: PeerId) -> Limits {
        self.machine.cluster.limits
    }

    fn send(&mut self, peer: PeerId, _: usize, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let (state, is_local) = (&mut *self.machine.lock(), self.machine.shares_host(self.rank, peer));
        let mut due = state.scheduler.now;
        if !is_local {
            due += state.scheduler.up_to(self.machine.cluster.latency);
        }
        let receiver = &mut state.ranks[peer as usize];
        let queue = receiver.inbox.entry(self.rank).or_default();
        if is_local && queue.len() == QUEUE {
            return false;
        }
        let mut bytes = vec![0; payload.as_ref().map_or(0, |payload| payload.len)];
        payload.inspect(|payload| payload.buffer.0.pack(payload.offset, &mut bytes));
        due = queue.back().map_or(due, |(before, ..)| due.max(*before));
        queue.push_back((due, head.into(), bytes));
        if !is_local {
            let watchers =
                receiver.bells.iter().filter_map(|bell| bell.watcher).filter(|(_, watches)| *watches);
            watchers.for_each(|(thread, _)| state.scheduler.wake_at(thread, due));
        } else if peer != self.rank {
            state.wake(peer);
        }
        true
    }

    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut state = self.machine.lock();
        let (now, mut packets) = (state.scheduler.now, Vec::new());
        state.ranks[self.rank as usize].inbox.retain(|&peer, queue| {
            let is_local = self.machine.shares_host(self.rank, peer);
            packets
                .extend(queue.pop_front_if(|(due, ..)| is_local || *due <= now).map(|packet| (peer, packet)));
            !queue.is_empty()
        });
        for &(peer, _) in &packets {
            if state.ranks[peer as usize].wants_room && self.machine.shares_host(self.rank, peer) {
                state.wake(peer);
            }
        }
        drop(state);
        for (peer, (_, head, payload)) in &packets {
            sink.packet(*peer, head, payload);
        }
        !packets.is_empty()
    }

    fn rails(&mut self, _: PeerId) -> usize {
        1
    }

    fn direct(&mut self, _: PeerId) -> Direct {
        Direct::default()
    }

    fn expose(&mut self, _: PeerId, _: &Memory, _: usize, _: Access) -> Option<Ticket> {
        None
    }

    fn revoke(&mut self, _: PeerId, _: &Ticket) {}

    fn transfer(&mut self, _: Piece<'_, Memory>) -> Started {
        Started::Unable
    }
}

impl WaitableLink for ClusterLink {
    fn arm(&mut self) -> bool {
        true
    }

    fn nudge(&mut self, peer: PeerId) {
        let mut state = self.machine.lock();
        let target = &mut state.ranks[peer as usize];
        let is_needed = self.machine.shares_host(self.rank, peer) && target.waiters == 0;
        if is_needed && !std::mem::replace(&mut target.is_nudged, true) {
            state.ring(peer, Sleeper::Helper);
        }
    }

    fn unconfirmed(&mut self) -> Vec<PeerId> {
        let state = self.machine.lock();
        let is_in_flight = |peer: &PeerId| {
            let last = state.ranks[*peer as usize].inbox.get(&self.rank).and_then(|queue| queue.back());
            last.is_some_and(|(due, ..)| *due > state.scheduler.now)
        };
        (0..self.machine.cluster.ranks).filter(is_in_flight).collect()
    }
}
