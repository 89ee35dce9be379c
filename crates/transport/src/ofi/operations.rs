//! Posts operations, and hands on their completions.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ferry_protocol::{Payload, PeerId, Sink};
use ferry_settings::Transport;

use super::Ofi;
use super::control::{Control, ControlQueue};
use super::endpoint::{Failure, Local, Registration, Verb};
use super::peer::{Frame, Peer};
use super::sys::fi_cq_msg_entry;
use super::work::{Operation, Work};
use crate::Memory;
use crate::rdma::Pool;

const MOST_INJECTED: usize = 256;
const BATCH: usize = 16;

impl Ofi {
    #[inline]
    pub(super) fn may_take_slot(&mut self, peer: PeerId) -> bool {
        let free = self.sends.free_slots();
        self.peer(peer).load.may_take_slot(free)
    }

    pub(super) fn takes_transfer(&mut self, peer: PeerId) -> bool {
        let total = self.load;
        self.peer(peer).load.may_start_transfer(&total)
    }

    /// Injects or posts one packet. `false` means "try again".
    #[inline]
    pub(super) fn send_packet(
        &mut self,
        id: PeerId,
        head: &[u8],
        payload: Option<&Payload<'_, Memory>>,
        confirm: bool,
    ) -> bool {
        let (from, peer) = (self.me, self.peer(id));
        let frame = Frame { token: peer.token, from, serial: peer.next_to_send, head_len: head.len() as u8 };
        let (to, len) = (peer.entry, Frame::LEN + head.len() + payload.map_or(0, |payload| payload.len));
        let fill = |out: &mut [u8]| {
            out[..Frame::LEN].copy_from_slice(&frame.encode());
            Pool::fill(&mut out[Frame::LEN..], head, payload);
        };
        let sent = if !confirm && len <= MOST_INJECTED.min(self.endpoint.provider.inject_size) {
            let mut bytes = [0; MOST_INJECTED];
            fill(&mut bytes);
            self.last_injected = self.last_injected.and(Some(id));
            let result = self.endpoint.inject(&bytes[..len], to);
            self.note(id, result)
        } else {
            let Some(slot) = self.may_take_slot(id).then(|| self.sends.take()).flatten() else {
                return false;
            };
            fill(self.sends.bytes(slot));
            let (start, verb) = (
                self.sends.address(slot),
                if confirm { Verb::SendAndConfirm { to } } else { Verb::Send { to } },
            );
            // SAFETY: the slot has left the pool.
            unsafe { self.start(id, verb, start..start + len, Work::Packet { slot }, None) }
        };
        if sent {
            let peer = self.peer(id);
            peer.next_to_send = peer.next_to_send.wrapping_add(1);
            peer.liveness.is_unconfirmed = !confirm;
        }
        sent
    }

    /// Posts an operation. With no registration, the range is in the send pool or needs none.
    /// `false` means "try again".
    ///
    /// # Safety
    /// The range is left to the provider until the operation ends.
    pub(super) unsafe fn start(
        &mut self,
        peer: PeerId,
        verb: Verb,
        range: Range<usize>,
        work: Work,
        registration: Option<Arc<Registration>>,
    ) -> bool {
        let state = self.peers[peer as usize].as_deref_mut().expect("a peer that was met");
        work.count(state, &mut self.load, 1);
        let id =
            self.operations.insert(Operation::WithPeer { peer, work, registration: registration.clone() });
        let local =
            Local { range, registration: registration.as_deref().or(self.send_registration.as_ref()) };
        // SAFETY: the caller's promise. The operation keeps the registration.
        let result = unsafe { self.endpoint.post(id, verb, local) };
        let started = self.note(peer, result);
        if !started {
            match self.retire(id) {
                Some(Work::Packet { slot }) => self.sends.give_back(slot),
                Some(Work::PendingRma(pending)) => pending.abandon(&mut self.sends),
                _ => {}
            }
        }
        started
    }

    /// Posts as many of the free receive buffers as the provider takes.
    #[inline]
    pub(super) fn post_receives(&mut self) -> io::Result<()> {
        while let Some(slot) = self.receives.take() {
            let (id, start) =
                (self.operations.insert(Operation::Receive { slot }), self.receives.address(slot));
            let range = start..start + self.receives.slot_size();
            let local = Local { range, registration: self.receive_registration.as_ref() };
            // SAFETY: the slot has left the pool.
            if !unsafe { self.endpoint.post(id, Verb::Receive, local) }? {
                self.operations.remove(id);
                self.receives.give_back(slot);
                break;
            }
        }
        Ok(())
    }

    /// Handles one batch. Tells whether there was anything.
    #[inline]
    pub(super) fn take_completions(&mut self, sink: &mut impl Sink) -> bool {
        let mut entries = [fi_cq_msg_entry::default(); BATCH];
        let count = match self.endpoint.poll(&mut entries) {
            Ok(count) => count,
            Err(failure) => {
                self.handle_failure(&failure);
                return true;
            }
        };
        for entry in &entries[..count] {
            let Some(id) = self.endpoint.operation(entry.op_context) else { continue };
            match self.operations[id] {
                Operation::Receive { slot } => {
                    self.operations.remove(id);
                    self.receive(slot, entry.len, sink);
                    self.receives.give_back(slot);
                }
                Operation::WithPeer { peer, .. } => {
                    self.peer(peer).liveness.has_moved = true;
                    self.end(id, peer, sink);
                }
            }
        }
        count > 0
    }

    /// Ends the failed operations of abandoned peers as if they had completed. Tells whether there were any.
    #[cold]
    pub(super) fn end_abandoned(&mut self, sink: &mut impl Sink) -> bool {
        let (count, mut failed) = (self.failed.len(), std::mem::take(&mut self.failed));
        failed.retain(|id| match self.operations[*id] {
            Operation::WithPeer { peer, .. } => {
                !self.peer(peer).is_abandoned || {
                    self.end(*id, peer, sink);
                    false
                }
            }
            Operation::Receive { .. } => false,
        });
        self.failed = failed;
        self.failed.len() < count
    }

    #[inline]
    fn end(&mut self, id: u32, peer: PeerId, sink: &mut impl Sink) {
        match self.retire(id) {
            Some(Work::Packet { slot }) => self.sends.give_back(slot),
            Some(Work::Piece { token, tag, .. }) => {
                tag.into_iter().for_each(|tag| self.queue_control(peer, Control::Receipt { tag }));
                sink.transferred(token);
            }
            Some(Work::Answer { tag }) => {
                self.peer(peer).end_answer(tag);
                self.deliver_kept(peer, sink);
            }
            Some(Work::PendingRma(pending)) => pending.finish(&mut self.sends),
            None => {}
        }
    }

    /// Marks a peer as failed, for the next poll to report.
    #[cold]
    pub(super) fn fail(&mut self, peer: PeerId, error: &io::Error) {
        let (provider, host) =
            (&self.endpoint.provider, self.peers.get(peer as usize).and_then(Option::as_ref));
        let host = host.map(|peer| format!(" on host {}", peer.host_name)).unwrap_or_default();
        let cause = format!(
            "libfabric's {} on {} cannot reach it{host}: {error}",
            provider.name, provider.domain.name
        );
        self.fault.get_or_insert((peer, cause));
        self.peers.get_mut(peer as usize).into_iter().flatten().for_each(|peer| peer.has_failed = true);
    }

    /// Delivers a packet in its turn. What does not come from this job is dropped.
    #[inline]
    fn receive(&mut self, slot: u32, len: usize, sink: &mut impl Sink) {
        let Some((frame, ..)) = self.receives.bytes(slot).get(..len).and_then(Frame::split) else { return };
        if self.peers.get(frame.from as usize).is_none_or(Option::is_none) {
            let contact = self.directory.as_ref().and_then(|it| it.contact(frame.from, Transport::Ofi));
            contact.inspect(|contact| _ = self.meet(frame.from, contact));
        }
        let peer = self.peers.get_mut(frame.from as usize).and_then(Option::as_deref_mut);
        let Some(peer) = peer.filter(|peer| peer.token == frame.token && !peer.is_abandoned) else { return };
        let packet = &self.receives.bytes(slot)[..len];
        if peer.admit(frame.serial, packet) {
            deliver(packet, peer, &mut self.control, sink);
            self.deliver_kept(frame.from, sink);
        }
    }

    #[inline]
    fn deliver_kept(&mut self, id: PeerId, sink: &mut impl Sink) {
        let peer = self.peers[id as usize].as_deref_mut().expect("a peer that was met");
        while let Some(packet) = peer.next_kept() {
            deliver(&packet, peer, &mut self.control, sink);
        }
    }

    fn retire(&mut self, id: u32) -> Option<Work> {
        let Operation::WithPeer { peer, work, registration } = self.operations.remove(id)? else {
            return None;
        };
        drop(registration);
        work.count(self.peers[peer as usize].as_deref_mut()?, &mut self.load, -1);
        Some(work)
    }

    #[inline]
    fn note(&mut self, peer: PeerId, result: io::Result<bool>) -> bool {
        let accepted = result.inspect_err(|error| self.fail(peer, error)).unwrap_or(false);
        self.peer(peer).liveness.was_refused |= !accepted;
        accepted
    }

    #[cold]
    fn handle_failure(&mut self, failure: &Failure) {
        match failure.operation.and_then(|id| Some((id, self.operations.get(id)?))) {
            // No rank sends a packet that is too long.
            Some((id, &Operation::Receive { slot })) if failure.is_truncation => {
                self.operations.remove(id);
                self.receives.give_back(slot);
            }
            Some((id, &Operation::WithPeer { peer, .. })) => {
                self.failed.push(id);
                self.fail(peer, &failure.error);
            }
            _ => {
                let error = format!(
                    "{} (the provider names no rank, so this is the last one sent to)",
                    failure.error
                );
                self.last_injected.into_iter().for_each(|peer| self.fail(peer, &io::Error::other(&*error)));
            }
        }
    }
}

#[inline]
fn deliver(packet: &[u8], peer: &mut Peer, control: &mut ControlQueue, sink: &mut impl Sink) {
    match Frame::split(packet) {
        Some((frame, [], message)) => control.receive(frame.from, peer, message),
        Some((frame, head, payload)) => _ = sink.packet(frame.from, head, payload),
        None => {}
    }
}
