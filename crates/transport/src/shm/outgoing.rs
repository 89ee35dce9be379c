//! Writing to another rank: through its inbox at first, and through a fast box once there is traffic.
//!
//! Its packets stay in order because it announces a fast box in the inbox, and leaves a fast box only once that is empty.

use std::mem::MaybeUninit;

use ferry_protocol::Payload;

use super::ring::is_inline;
use super::state::{FastBox, Notice, Shm};
use crate::{Local, Memory, StoreChoice};

/// A writer looks for a free fast box each time it has offered an inbox this many packets.
const PACKETS_FOR_A_FAST_BOX: u32 = 32;

impl Shm {
    #[inline(always)]
    pub fn send(&mut self, to: Local, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let Some(FastBox { channel, writer, distance, stores, prefetch, .. }) =
            &mut self.outgoing[usize::from(to)].fast_box
        else {
            return self.send_by_inbox(to, head, payload);
        };
        let (len, fill) = (len(&payload), pack(payload, distance.is_far().then_some(stores)));
        // SAFETY: this rank took the fast box, and `writer` from it, and has not closed it.
        let sent = unsafe { channel.queue.push_alone(writer, self.host.me(), head, len, fill) };
        self.host.wake(to);
        if !sent {
            self.note_refusal(to);
        } else if !is_inline(head, len) {
            distance.note_write(len, || channel.queue.look_again(writer));
            if prefetch.note_write(len) {
                self.to_prefetch.push(to);
            }
        }
        sent
    }

    /// Asks the readers of the rings that were full to wake this rank. Try them again before sleeping.
    pub fn arm(&mut self) {
        for reader in self.refused.drain(..) {
            let outgoing = &mut self.outgoing[usize::from(reader)];
            outgoing.is_refused = false;
            let channel =
                outgoing.fast_box.as_ref().map_or(self.mailboxes.inbox(reader), |fast_box| fast_box.channel);
            channel.blocked.add(self.host.me().into(), &self.host.barrier);
        }
    }

    /// Prefetches a little of one fast box. Lines that a distant reader holds come too slowly to be worth it.
    #[inline(never)]
    pub(super) fn prefetch_some(&mut self) {
        let Some(&reader) = self.to_prefetch.last() else { return };
        if let Some(FastBox { channel, writer, distance, prefetch, .. }) =
            &mut self.outgoing[usize::from(reader)].fast_box
        {
            let range = prefetch.step().filter(|_| !distance.is_far());
            if range.is_some_and(|range| channel.queue.prefetch(writer, range)) {
                return;
            }
            prefetch.give_up();
        }
        self.to_prefetch.pop();
    }

    /// Sends a notice if there is room. Notices only move writers between rings, so none needs to be tried again.
    pub(super) fn notify(&mut self, to: Local, notice: Notice) -> bool {
        self.push_to_inbox(to, &[], 2, |bytes| bytes.copy_from_slice(&notice.encode()))
    }

    /// Gives up a fast box, if it is this one and is empty.
    pub(super) fn leave_fast_box(&mut self, reader: Local, number: u8) {
        let is_idle = |fast_box: &mut FastBox| {
            fast_box.number == number && fast_box.channel.queue.is_drained(&fast_box.writer)
        };
        let Some(mut fast_box) = self.outgoing[usize::from(reader)].fast_box.take_if(is_idle) else { return };
        let fill = |bytes: &mut [u8]| bytes.copy_from_slice(&Notice::Close.encode());
        // SAFETY: this rank is the fast box's writer until this notice, for which an empty ring has room.
        unsafe { fast_box.channel.queue.push_alone(&mut fast_box.writer, self.host.me(), &[], 2, fill) };
    }

    #[inline(never)]
    fn send_by_inbox(&mut self, to: Local, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let count = &mut self.outgoing[usize::from(to)].inbox_packets;
        // It looks before it sends, so that the last room in a busy inbox goes to the notice that relieves it.
        if *count >= PACKETS_FOR_A_FAST_BOX {
            *count = 0;
            self.outgoing[usize::from(to)].fast_box = self.take_fast_box(to);
            return self.send(to, head, payload);
        }
        *count += 1;
        let sent = self.push_to_inbox(to, head, len(&payload), pack(payload, None));
        if !sent {
            self.note_refusal(to);
        }
        sent
    }

    #[cold]
    fn note_refusal(&mut self, reader: Local) {
        if !std::mem::replace(&mut self.outgoing[usize::from(reader)].is_refused, true) {
            self.refused.push(reader);
        }
    }

    fn take_fast_box(&mut self, reader: Local) -> Option<FastBox> {
        let number = (0..self.mailboxes.fast_boxes())
            .find(|number| self.mailboxes.fast_box(reader, *number).take())?;
        let channel = self.mailboxes.fast_box(reader, number);
        if !self.notify(reader, Notice::Open(number)) {
            channel.release();
            return None;
        }
        let (distance, stores, prefetch) = Default::default();
        Some(FastBox { channel, writer: channel.queue.take_over(), distance, stores, prefetch, number })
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
fn pack(payload: Option<Payload<'_, Memory>>, stores: Option<&StoreChoice>) -> impl FnOnce(&mut [u8]) {
    #[inline(always)]
    move |bytes| {
        let Some(Payload { buffer, offset, .. }) = payload else { return };
        let Some(stores) = stores else { return buffer.load(offset, bytes) };
        // SAFETY: packing writes every byte, so they stay initialised.
        let out = unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) };
        stores.pack(&buffer.0, offset, out);
    }
}
