//! Writing to another rank: through its inbox at first, and through a fast box once there is traffic.
//!
//! Its packets stay in order because it announces a fast box in the inbox, and leaves a fast box only once that is empty.

use std::mem::MaybeUninit;

use ferry_protocol::Payload;

use super::extent::{Extent, PoolBytes};
use super::mailbox::{ChannelRef, FAST_BOXES_WITH_BYTES};
use super::pool::Pool;
use super::repair::show_claim;
use super::ring::{Origin, Receipt, Writer, is_inline};
use super::state::{FastBox, Notice, Shm};
use crate::{Local, Memory, StoreChoice};

/// A writer looks for a free fast box each time it has offered an inbox this many packets.
const PACKETS_FOR_A_FAST_BOX: u32 = 32;

impl Shm {
    #[inline(always)]
    pub fn send(&mut self, to: Local, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let Some(FastBox { channel, writer, .. }) = &mut self.outgoing[usize::from(to)].fast_box else {
            return self.send_by_inbox(to, head, payload);
        };
        let len = len(&payload);
        if !is_inline(head, len) {
            return self.send_long(to, head, payload);
        }
        let origin = Origin::plain(self.host.me());
        // SAFETY: this rank took the fast box, and `writer` from it, and has not closed it.
        let sent = unsafe { channel.queue.push_alone(writer, origin, head, len, pack(payload, None)) };
        self.after_push(to, sent.is_some())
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

    /// Prefetches a little of the pool.
    #[inline(never)]
    pub(super) fn prefetch_some(&mut self) {
        let bytes = self.mailboxes.pool(self.host.me());
        if !self.prefetch.step().is_some_and(|range| self.pool.prefetch(bytes, range)) {
            self.prefetch.give_up();
        }
    }

    /// Sends a notice if there is room. Notices only move writers between rings, so none needs to be tried again.
    pub(super) fn notify(&mut self, to: Local, notice: Notice) -> bool {
        let sent = self.push_to_inbox(to, &[], 2, |bytes| bytes.copy_from_slice(&notice.encode()));
        self.host.wake(to);
        sent.is_some()
    }

    /// Gives up a fast box, if it is this one and is empty.
    pub(super) fn leave_fast_box(&mut self, reader: Local, number: u8) {
        let is_idle = |fast_box: &mut FastBox| {
            fast_box.number == number && fast_box.channel.queue.is_drained(&fast_box.writer)
        };
        let Some(mut fast_box) = self.outgoing[usize::from(reader)].fast_box.take_if(is_idle) else { return };
        let fill = |bytes: &mut [u8]| bytes.copy_from_slice(&Notice::Close.encode());
        let origin = Origin::plain(self.host.me());
        // SAFETY: this rank is the fast box's writer until this notice, for which an empty ring has room.
        unsafe { fast_box.channel.queue.push_alone(&mut fast_box.writer, origin, &[], 2, fill) };
    }

    /// Sends a payload that does not fit a slot, by the fast box that this rank holds.
    #[inline(never)]
    fn send_long(&mut self, to: Local, head: &[u8], payload: Option<Payload<'_, Memory>>) -> bool {
        let FastBox { channel, writer, distance, stores, number } =
            self.outgoing[usize::from(to)].fast_box.as_mut().expect("a fast box");
        let (me, len, number) = (self.host.me(), len(&payload), *number);
        let extent = if number < FAST_BOXES_WITH_BYTES {
            choose_extent(&mut self.pool, (*channel, Some(writer)), head, len)
        } else {
            let Some(extent) = self.pool.find(len) else {
                self.leave_fast_box(to, number);
                let has_left = self.outgoing[usize::from(to)].fast_box.is_none();
                return if has_left {
                    self.send_by_inbox(to, head, payload)
                } else {
                    self.after_push(to, false)
                };
            };
            Some(extent)
        };
        let (fill, sender) = (
            pack(payload, distance.is_far().then_some(stores)),
            (me, &mut self.pool, self.mailboxes.pool(me)),
        );
        // SAFETY: this rank took the fast box, and `writer` from it, and has not closed it. The pool is its own.
        let sent =
            unsafe { push((*channel, Some(writer), |_| ()), sender, head, (extent, len), fill) }.is_some();
        if sent {
            distance.note_write(len, || channel.queue.look_again(writer));
            // Lines that a distant reader holds come too slowly to be worth it.
            if !distance.is_far() && !self.pool.is_overflow && ferry_datatype::copy_fetches_target(len) {
                self.prefetch.note_write(len);
            }
        }
        self.after_push(to, sent)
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
        let (inbox, unread) = (self.mailboxes.inbox(to), self.outgoing[usize::from(to)].unread);
        let unread = unread.filter(|(last, _)| !inbox.queue.is_taken(*last)).map_or(0, |(_, count)| count);
        let is_within_window = inbox.queue.window().is_none_or(|window| unread < window);
        let receipt = is_within_window
            .then(|| self.push_to_inbox(to, head, len(&payload), pack(payload, None)))
            .flatten();
        match receipt {
            Some(receipt) => {
                self.outgoing[usize::from(to)].unread = Some((receipt, unread.saturating_add(1)))
            }
            None => inbox.refused.add(self.host.me().into()),
        }
        self.after_push(to, receipt.is_some())
    }

    #[inline(always)]
    fn after_push(&mut self, to: Local, sent: bool) -> bool {
        self.host.wake(to);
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
        let (distance, stores) = Default::default();
        Some(FastBox { channel, writer: channel.queue.take_over(), distance, stores, number })
    }

    fn push_to_inbox(
        &mut self,
        to: Local,
        head: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Receipt> {
        let (me, inbox) = (self.host.me(), self.mailboxes.inbox(to));
        let extent = choose_extent(&mut self.pool, (inbox, None), head, len);
        let claim = |slot| show_claim(&self.host, Some((to, slot)));
        // SAFETY: no one is ever the sole writer of an inbox. The pool is this rank's own.
        let receipt = unsafe {
            push(
                (inbox, None, claim),
                (me, &mut self.pool, self.mailboxes.pool(me)),
                head,
                (extent, len),
                fill,
            )
        };
        show_claim(&self.host, None);
        receipt
    }
}

/// Finds room in the pool for a payload, unless it is to travel in its ring.
#[inline(always)]
fn choose_extent(
    pool: &mut Pool,
    (channel, writer): (ChannelRef, Option<&mut Writer>),
    head: &[u8],
    len: usize,
) -> Option<Extent> {
    let stays_in_ring =
        is_inline(head, len) || pool.is_overflow && channel.queue.would_take(writer, head, len);
    if stays_in_ring { None } else { pool.find(len) }
}

/// Adds a packet to a ring, with its payload in `extent` if there is one.
///
/// # Safety
/// `writer` is the ring's sole writer, or the ring has none. `pool` is the record of `bytes`, both are the sender's, and
/// it has just found the extent.
#[inline(always)]
unsafe fn push(
    (channel, writer, claim): (ChannelRef, Option<&mut Writer>, impl Fn(u32)),
    (sender, pool, bytes): (Local, &mut Pool, &PoolBytes),
    head: &[u8],
    (extent, len): (Option<Extent>, usize),
    fill: impl FnOnce(&mut [u8]),
) -> Option<Receipt> {
    let (origin, len) =
        (Origin { sender, is_pooled: extent.is_some() }, extent.map_or(len, |_| Extent::ENCODED));
    let fill = |in_ring: &mut [u8]| {
        let Some(extent) = extent else { return fill(in_ring) };
        // SAFETY: the extent was just found.
        unsafe { bytes.write(extent, fill) };
        in_ring.copy_from_slice(&extent.encode());
    };
    // SAFETY: the caller's promise.
    let receipt = unsafe {
        match writer {
            Some(writer) => channel.queue.push_alone(writer, origin, head, len, fill),
            None => channel.queue.push_shared(claim, origin, head, len, fill),
        }
    };
    extent.zip(receipt).into_iter().for_each(|(extent, receipt)| pool.lend(extent, channel, receipt));
    receipt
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
