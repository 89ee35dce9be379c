//! Writing to another rank: through its inbox at first, and through a lane once there is traffic.
//!
//! Its packets stay in order because it announces a lane in the inbox, and leaves a lane only once that is empty.

use std::mem::MaybeUninit;

use ferry_datatype::Handover;
use ferry_protocol::Payload;

use super::claim::Claim;
use super::distance::Distance;
use super::mailbox::ChannelRef;
use super::ring::{Writer, is_inline};
use super::{Notice, Shm};
use crate::{Local, Memory};

/// A writer looks for a free lane each time it has offered an inbox this many packets.
const PACKETS_FOR_A_LANE: u32 = 32;

#[derive(Default)]
pub struct Outgoing {
    pub(super) lane: Option<Lane>,
    inbox_packets: u32,
}

pub(super) struct Lane {
    pub channel: ChannelRef,
    pub writer: Writer,
    pub distance: Distance,
    /// Used only for a distant reader.
    handover: Handover,
    pub claim: Claim,
    number: u8,
}

#[cfg(all(test, not(loom)))]
impl Outgoing {
    pub fn has_lane(&self) -> bool {
        self.lane.is_some()
    }
}

impl Shm {
    #[inline(always)]
    pub fn send(&mut self, to: Local, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let Some(Lane { channel, writer, distance, handover, claim, .. }) =
            &mut self.outgoing[usize::from(to)].lane
        else {
            return self.send_by_inbox(to, head, payload);
        };
        let (len, fill) = (len(&payload), pack(payload, distance.is_far().then_some(handover)));
        // SAFETY: this rank took the lane, and `writer` from it, and has not closed it.
        let sent = unsafe { channel.queue.push_alone(writer, self.host.me(), head, len, fill) };
        self.host.wake(to);
        if !is_inline(head, len) && sent {
            distance.note_write(len, || channel.queue.look_again(writer));
            if claim.note_write(len) {
                self.unclaimed.push(to);
            }
        }
        sent
    }

    /// Notices only move writers between rings, so one that finds no room is simply not sent.
    pub(super) fn notify(&mut self, to: Local, notice: Notice) -> bool {
        self.push_to_inbox(to, &[], 2, |bytes| bytes.copy_from_slice(&notice.encode()))
    }

    pub(super) fn leave_lane(&mut self, reader: Local, number: u8) {
        let is_idle = |lane: &mut Lane| lane.number == number && lane.channel.queue.is_drained(&lane.writer);
        let Some(mut lane) = self.outgoing[usize::from(reader)].lane.take_if(is_idle) else { return };
        let fill = |bytes: &mut [u8]| bytes.copy_from_slice(&Notice::Close.encode());
        // SAFETY: this rank is the lane's writer until this notice, for which an empty ring has room.
        unsafe { lane.channel.queue.push_alone(&mut lane.writer, self.host.me(), &[], 2, fill) };
    }

    #[inline(never)]
    fn send_by_inbox(&mut self, to: Local, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let count = &mut self.outgoing[usize::from(to)].inbox_packets;
        // It looks before it sends, so that the last room in a busy inbox goes to the notice that relieves it.
        if *count >= PACKETS_FOR_A_LANE {
            *count = 0;
            self.outgoing[usize::from(to)].lane = self.take_lane(to);
            return self.send(to, head, payload);
        }
        *count += 1;
        self.push_to_inbox(to, head, len(&payload), pack(payload, None))
    }

    fn take_lane(&mut self, reader: Local) -> Option<Lane> {
        let number =
            (0..self.mailboxes.lanes()).find(|number| self.mailboxes.lane(reader, *number).take())?;
        let channel = self.mailboxes.lane(reader, number);
        if !self.notify(reader, Notice::Open(number)) {
            channel.release();
            return None;
        }
        let (distance, handover, claim) = Default::default();
        Some(Lane { channel, writer: channel.queue.take_over(), distance, handover, claim, number })
    }

    fn push_to_inbox(&self, to: Local, head: &[u8], len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        // SAFETY: no one is ever the sole writer of an inbox.
        let sent = unsafe { self.mailboxes.inbox(to).queue.push_shared(self.host.me(), head, len, fill) };
        self.host.wake(to);
        sent
    }
}

#[inline(always)]
fn len(payload: &Option<Payload<'_, Memory>>) -> usize {
    payload.as_ref().map_or(0, |payload| payload.len)
}

#[inline(always)]
fn pack(payload: Option<Payload<'_, Memory>>, handover: Option<&Handover>) -> impl FnOnce(&mut [u8]) {
    #[inline(always)]
    move |bytes| {
        let Some(Payload { buffer, offset, .. }) = payload else { return };
        let Some(handover) = handover else { return buffer.load(offset, bytes) };
        // SAFETY: packing writes every byte, so they stay initialised.
        let out = unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) };
        handover.pack(&buffer.0, offset, out);
    }
}
