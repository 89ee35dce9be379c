//! A queue of packets in shared memory: a ring of cache-line slots, and a ring of bytes beside it.
//!
//! A slot holds a packet's head, and its payload too if that fits, with the stamp that publishes them in
//! the same line. Payload bytes never pass through a slot's stamp, so stale data cannot look like a packet.
//! Longer payloads usually travel in their sender's pool, and the ring's own bytes serve when that is full.
//!
//! Who may touch what: a writer owns a slot and its bytes from reserving them until it stores the stamp.
//! The reader owns them from seeing the stamp until it moves `consumed` past them. A writer reserves only
//! what it has seen `consumed` pass. All zeroes is an empty ring.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::cell::{AtomicU32, AtomicU64, Bytes};

/// `SLOTS` and `BYTES` are powers of two.
#[repr(C)]
pub struct Ring<const SLOTS: usize, const BYTES: usize> {
    data: Bytes<BYTES>,
    slots: [Slot; SLOTS],
    consumed: Consumed,
    /// Used only where writers take turns.
    reserved: Apart,
}

// SAFETY: the module's rule gives every byte one owner at a time.
unsafe impl<const SLOTS: usize, const BYTES: usize> Sync for Ring<SLOTS, BYTES> {}

/// Processors fetch lines in pairs, so a busy word needs two to itself.
#[repr(C, align(128))]
struct Apart(AtomicU64);

/// What the reader tells the writers.
#[repr(C, align(128))]
#[derive(Default)]
struct Consumed {
    position: AtomicU64,
    /// How many packets of one writer may be unread, or zero for as many as fit.
    window: AtomicU32,
}

#[repr(C, align(64))]
struct Slot {
    /// One more than the number of packets before this one.
    stamp: AtomicU32,
    body: Bytes<BODY>,
}

/// A body is: the sender (2 bytes), the head's length with [`POOLED`], the payload's length or [`IN_DATA`], the head, and then
/// either the payload or, at [`EXTENT`], its position and length in the byte ring.
const BODY: usize = 60;
const HEAD: usize = 4;
const EXTENT: usize = BODY - 8;
const IN_DATA: u8 = u8::MAX;
const POOLED: u8 = 0x80;
const LINE: u32 = 64;

/// Payloads keep to this many of the ring's first bytes, or to twice their own length. The rest is never touched.
const WINDOW: u32 = 64 << 10;

/// The room in a slot for a head and a payload together.
pub const INLINE_BYTES: usize = BODY - HEAD;
pub const LONGEST_HEAD: usize = EXTENT - HEAD;
// A ticket of shared memory is one address.
const _: () = assert!(LONGEST_HEAD >= ferry_protocol::PLAIN_HEAD + size_of::<u64>());

/// How many slots and bytes have gone by, modulo 2^32.
#[derive(Clone, Copy, Default)]
struct Position {
    slot: u32,
    byte: u32,
}

/// One writer's private view of a ring.
#[derive(Default)]
pub struct Writer {
    /// Meaningful only for a sole writer.
    next: Position,
    /// What it last saw consumed. Looking again costs a cache miss, so it waits until the ring seems full.
    consumed: Position,
    /// The slots that it may fill, as of that look.
    window: u32,
}

/// The reader's private view of a ring.
#[derive(Default)]
pub struct Reader {
    next: Position,
}

/// Who sent a packet, and whether its payload only says where the real one is in that sender's pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub sender: u16,
    pub is_pooled: bool,
}

/// Names a packet that was pushed, by how many the ring has carried with it.
#[derive(Clone, Copy)]
pub struct Receipt(u32);

pub struct Packet<'a> {
    pub origin: Origin,
    pub head: &'a [u8],
    pub payload: &'a [u8],
}

impl<const SLOTS: usize, const BYTES: usize> Ring<SLOTS, BYTES> {
    /// An empty ring takes this much wherever it stands.
    pub const LONGEST_PAYLOAD: usize = BYTES / 2;

    /// The view of a sole writer that takes over an empty ring.
    pub fn take_over(&self) -> Writer {
        let consumed = self.consumed();
        Writer { next: consumed, consumed, window: 0 }
    }

    /// Whether the reader has finished with all that a sole writer has written.
    pub fn is_drained(&self, writer: &Writer) -> bool {
        self.consumed().slot == writer.next.slot
    }

    /// Whether the reader has finished with a packet. Once 2^32 more have gone by, it may wrongly say no.
    #[inline]
    pub fn is_taken(&self, Receipt(count): Receipt) -> bool {
        !(1..=SLOTS as u32).contains(&count.wrapping_sub(self.consumed().slot))
    }

    /// How many packets of one writer may be unread, if the reader has limited that. A sole writer keeps to it in
    /// [`push_alone`](Self::push_alone), and others by themselves.
    #[inline]
    pub fn window(&self) -> Option<u32> {
        Some(self.consumed.window.load(Relaxed)).filter(|window| *window != 0)
    }

    /// For the reader.
    pub fn set_window(&self, window: Option<u32>) {
        self.consumed.window.store(window.map_or(0, |window| window.min(SLOTS as u32)), Relaxed);
    }

    /// The view of a reader that starts where the last one stopped.
    pub fn resume_reading(&self) -> Reader {
        Reader { next: self.consumed() }
    }

    /// Adds a packet whose `len` bytes of payload `fill` writes, unless the ring is full.
    ///
    /// # Safety
    /// `writer` came from [`take_over`](Self::take_over) of this ring, and is its only writer.
    #[inline(always)]
    pub unsafe fn push_alone(
        &self,
        writer: &mut Writer,
        origin: Origin,
        head: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Receipt> {
        let at = writer.next;
        let after = Self::after(at, head, len);
        if !self.has_room(writer, after) {
            return None;
        }
        writer.next = after;
        // SAFETY: no other writer exists, and the reader has left this slot and these bytes.
        unsafe { self.publish(at.slot, after.byte, origin, head, len, fill) };
        Some(Receipt(after.slot))
    }

    /// Like [`push_alone`](Self::push_alone), for one of many writers. `claim` is shown each slot before it is tried for.
    ///
    /// # Safety
    /// The ring has no sole writer.
    pub unsafe fn push_shared(
        &self,
        claim: impl Fn(u32),
        origin: Origin,
        head: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Option<Receipt> {
        loop {
            // In this order, `at` is never behind `consumed`. A view kept from an earlier call could be 2^32 behind.
            let consumed = self.consumed();
            let at = Position::from(self.reserved.0.load(Relaxed));
            let after = Self::after(at, head, len);
            if !Self::fits(consumed, after, SLOTS as u32) {
                return None;
            }
            claim(at.slot);
            if self.reserved.0.compare_exchange(at.into(), after.into(), Release, Relaxed).is_ok() {
                // SAFETY: the exchange made this slot and these bytes ours, and the reader has left them.
                unsafe { self.publish(at.slot, after.byte, origin, head, len, fill) };
                return Some(Receipt(after.slot));
            }
        }
    }

    /// Fills, with packets that have no head or payload, the slots that dead writers reserved. `false` if it could not
    /// tell of some slot, or the ring is full.
    ///
    /// # Safety
    /// `reader` is the ring's only reader, and it has no sole writer. `is_claimed` holds of any slot that a live writer
    /// has reserved and not published.
    pub unsafe fn fill_abandoned(&self, reader: &Reader, is_claimed: impl Fn(u32) -> bool) -> bool {
        let end = Position::from(self.reserved.0.load(Acquire));
        let is_empty =
            |slot: u32| self.slots[slot as usize % SLOTS].stamp.load(Acquire) != slot.wrapping_add(1);
        let mut is_settled = true;
        for slot in (0..end.slot.wrapping_sub(reader.next.slot)).map(|on| reader.next.slot.wrapping_add(on)) {
            if is_empty(slot) && is_claimed(slot) {
                is_settled = false;
            } else if is_empty(slot) {
                // SAFETY: it was empty after it was seen to be unclaimed, so its writer is dead.
                unsafe { self.publish(slot, 0, Origin::plain(0), &[], 0, |_| ()) };
            }
        }
        // Nothing says how many bytes they had reserved. One more packet moves the reader past them all.
        let after = Position { slot: end.slot.wrapping_add(1), ..end };
        let is_reserved = is_settled
            && Self::fits(self.consumed(), after, SLOTS as u32)
            && self.reserved.0.compare_exchange(end.into(), after.into(), Release, Relaxed).is_ok();
        if is_reserved {
            let slot = &self.slots[end.slot as usize % SLOTS];
            // SAFETY: the exchange made the slot ours.
            let body = unsafe { slot.body.get_mut(0..BODY) };
            body.fill(0);
            body[3] = IN_DATA;
            body[EXTENT..][..4].copy_from_slice(&end.byte.to_ne_bytes());
            slot.stamp.store(after.slot, Release);
        }
        is_reserved
    }

    /// Whether a push of this packet would succeed now. `writer` is the sole writer, if there is one.
    #[inline]
    pub fn would_take(&self, writer: Option<&mut Writer>, head: &[u8], len: usize) -> bool {
        let Some(writer) = writer else {
            let consumed = self.consumed();
            return Self::fits(
                consumed,
                Self::after(self.reserved.0.load(Relaxed).into(), head, len),
                SLOTS as u32,
            );
        };
        self.has_room(writer, Self::after(writer.next, head, len))
    }

    /// Refreshes a writer's view, and tells whether the reader has moved on.
    #[inline(always)]
    pub fn look_again(&self, writer: &mut Writer) -> bool {
        std::mem::replace(&mut writer.consumed, self.consumed()).slot != writer.consumed.slot
    }

    #[inline(always)]
    pub fn has_packet(&self, reader: &Reader) -> bool {
        self.slots[reader.next.slot as usize % SLOTS].stamp.load(Relaxed) == reader.next.slot.wrapping_add(1)
    }

    /// Shows the next packet to `take`, if there is one, and then frees it.
    ///
    /// # Safety
    /// `reader` came from [`resume_reading`](Self::resume_reading) of this ring, and is its only reader.
    #[inline(always)]
    pub unsafe fn pop<T>(&self, reader: &mut Reader, take: impl FnOnce(Packet<'_>) -> T) -> Option<T> {
        let slot = &self.slots[reader.next.slot as usize % SLOTS];
        let stamp = reader.next.slot.wrapping_add(1);
        if slot.stamp.load(Acquire) != stamp {
            return None;
        }
        // SAFETY: the stamp handed the slot over.
        let body = unsafe { slot.body.get(0..BODY) };
        let (head, rest) = body[HEAD..].split_at((body[2] & !POOLED).into());
        let payload = if body[3] == IN_DATA {
            let word = |at: usize| u32::from_ne_bytes([body[at], body[at + 1], body[at + 2], body[at + 3]]);
            let (end, len) = (word(EXTENT), word(EXTENT + 4));
            reader.next.byte = end;
            // SAFETY: the stamp handed these bytes over too.
            unsafe { self.data.get(Self::range(end, len as usize)) }
        } else {
            &rest[..body[3].into()]
        };
        let origin =
            Origin { sender: u16::from_ne_bytes([body[0], body[1]]), is_pooled: body[2] & POOLED != 0 };
        let taken = take(Packet { origin, head, payload });
        reader.next.slot = stamp;
        self.consumed.position.store(reader.next.into(), Release);
        Some(taken)
    }

    /// Where a packet that starts at `at` ends. A payload is in one piece, so it may skip the ring's last bytes.
    #[inline(always)]
    fn after(at: Position, head: &[u8], len: usize) -> Position {
        assert!(head.len() <= LONGEST_HEAD);
        let slot = at.slot.wrapping_add(1);
        if is_inline(head, len) {
            return Position { slot, byte: at.byte };
        }
        assert!(len <= Self::LONGEST_PAYLOAD);
        let (padded, start) = ((len as u32).next_multiple_of(LINE), at.byte % BYTES as u32);
        let fits = start + padded <= WINDOW.max(2 * padded).min(BYTES as u32);
        Position {
            slot,
            byte: at.byte.wrapping_add(if fits { padded } else { BYTES as u32 - start + padded }),
        }
    }

    #[inline(always)]
    fn range(end: u32, len: usize) -> std::ops::Range<usize> {
        let start = end.wrapping_sub((len as u32).next_multiple_of(LINE)) as usize % BYTES;
        start..start + len
    }

    #[inline(always)]
    fn fits(consumed: Position, after: Position, slots: u32) -> bool {
        after.slot.wrapping_sub(consumed.slot) <= slots
            && after.byte.wrapping_sub(consumed.byte) <= BYTES as u32
    }

    #[inline(always)]
    fn has_room(&self, writer: &mut Writer, after: Position) -> bool {
        Self::fits(writer.consumed, after, writer.window) || {
            (writer.consumed, writer.window) = (self.consumed(), self.window().unwrap_or(SLOTS as u32));
            Self::fits(writer.consumed, after, writer.window)
        }
    }

    #[inline(always)]
    fn consumed(&self) -> Position {
        self.consumed.position.load(Acquire).into()
    }

    /// # Safety
    /// The caller has reserved slot number `slot`, and the payload's bytes that end at `end`.
    #[inline(always)]
    unsafe fn publish(
        &self,
        slot: u32,
        end: u32,
        origin: Origin,
        head: &[u8],
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let stamp = slot.wrapping_add(1);
        let slot = &self.slots[slot as usize % SLOTS];
        // SAFETY: reserved by the caller.
        let body = unsafe { slot.body.get_mut(0..BODY) };
        // The reader spins on the slot, so nothing is stored there until the long copy is over.
        let inline_len = if is_inline(head, len) {
            fill(&mut body[HEAD + head.len()..][..len]);
            len as u8
        } else {
            // SAFETY: reserved by the caller.
            fill(unsafe { self.data.get_mut(Self::range(end, len)) });
            body[EXTENT..][..4].copy_from_slice(&end.to_ne_bytes());
            body[EXTENT + 4..].copy_from_slice(&(len as u32).to_ne_bytes());
            IN_DATA
        };
        let ([low, high], pooled) = (origin.sender.to_ne_bytes(), if origin.is_pooled { POOLED } else { 0 });
        body[..HEAD].copy_from_slice(&[low, high, head.len() as u8 | pooled, inline_len]);
        copy_by_words(head, &mut body[HEAD..][..head.len()]);
        slot.stamp.store(stamp, Release);
    }
}

/// Copies a head that has just been written in words. A wider load would span several of those stores, and so wait for
/// every earlier store, including those to lines that the reader holds.
#[inline(always)]
fn copy_by_words(from: &[u8], to: &mut [u8]) {
    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Word(u64);

    let ((words, rest), (places, rest_place)) = (from.as_chunks::<8>(), to.as_chunks_mut::<8>());
    for (word, place) in words.iter().zip(places) {
        // SAFETY: it has eight bytes, and needs no alignment. Being volatile keeps the loads from being merged.
        *place = unsafe { word.as_ptr().cast::<Word>().read_volatile() }.0.to_ne_bytes();
    }
    rest_place.copy_from_slice(rest);
}

/// Whether a payload travels in its slot.
#[inline(always)]
pub fn is_inline(head: &[u8], len: usize) -> bool {
    len <= INLINE_BYTES - head.len()
}

impl Origin {
    /// A packet that carries its own payload.
    #[inline(always)]
    pub fn plain(sender: u16) -> Self {
        Self { sender, is_pooled: false }
    }
}

impl Reader {
    /// How many packets the ring has carried, modulo 2^32.
    pub fn packets(&self) -> u32 {
        self.next.slot
    }
}

impl From<u64> for Position {
    #[inline(always)]
    fn from(word: u64) -> Self {
        Self { slot: word as u32, byte: (word >> 32) as u32 }
    }
}

impl From<Position> for u64 {
    #[inline(always)]
    fn from(position: Position) -> Self {
        u64::from(position.byte) << 32 | u64::from(position.slot)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_slot_and_bytes_that_a_dead_writer_reserved_are_given_back() {
        // SAFETY: all zeroes is an empty ring.
        let ring: Box<Ring<8, 1024>> = unsafe { Box::new_zeroed().assume_init() };
        let mut reader = ring.resume_reading();
        // SAFETY: this thread is the only reader, there is no sole writer, and slots 0 and 1 have no live one.
        unsafe {
            let push = |len| ring.push_shared(|_| (), Origin::plain(1), &[7], len, |to| to.fill(9)).is_some();
            ring.reserved.0.store(Position { slot: 2, byte: 1024 }.into(), Relaxed);
            assert!(push(1) && !push(512) && !ring.has_packet(&reader));
            assert!(!ring.fill_abandoned(&reader, |slot| slot == 0) && !ring.has_packet(&reader));
            assert!(ring.fill_abandoned(&reader, |_| false));
            let packets = std::iter::from_fn(|| ring.pop(&mut reader, |it| [it.head, it.payload].concat()));
            assert_eq!(Vec::from_iter(packets), [vec![], vec![], vec![7, 9], vec![]]);
            assert!(push(512) && push(512));
        }
    }

    #[test]
    fn packets_of_every_size_survive_the_wrap_of_both_counters() {
        // SAFETY: all zeroes is an empty ring.
        let ring: Box<Ring<8, 1024>> = unsafe { Box::new_zeroed().assume_init() };
        ring.consumed
            .position
            .store(Position { slot: u32::MAX - 1000, byte: 0u32.wrapping_sub(64_000) }.into(), Relaxed);
        let (mut writer, mut reader) = (ring.take_over(), ring.resume_reading());
        let (mut random, mut model) = (fastrand::Rng::with_seed(4), std::collections::VecDeque::new());
        for step in 0..20_000u16 {
            if random.bool() {
                let head = vec![step as u8; random.usize(..=LONGEST_HEAD)];
                let len = if random.bool() { random.usize(..64) } else { random.usize(..=512) };
                let payload: Vec<u8> = (0..len).map(|_| random.u8(..)).collect();
                let origin = Origin { sender: step, is_pooled: random.bool() };
                // SAFETY: the only writer.
                let receipt = unsafe {
                    ring.push_alone(&mut writer, origin, &head, len, |to| to.copy_from_slice(&payload))
                };
                assert!(receipt.is_some() || !model.is_empty(), "an empty ring refused {len} bytes");
                model.extend(receipt.map(|receipt| (receipt, (origin, head, payload))));
            } else {
                assert!(model.iter().all(|(receipt, _)| !ring.is_taken(*receipt)));
                // SAFETY: the only reader.
                let popped =
                    unsafe { ring.pop(&mut reader, |it| (it.origin, it.head.to_vec(), it.payload.to_vec())) };
                let (receipt, wanted) = model.pop_front().unzip();
                assert_eq!(popped, wanted);
                assert!(receipt.is_none_or(|receipt| ring.is_taken(receipt)));
            }
        }
        assert!(reader.packets() < 20_000, "the counter wrapped");
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use loom::sync::Arc;
    use loom::thread;

    use super::*;

    /// So small that three packets reuse both a slot and bytes.
    type Tiny = Ring<2, 128>;

    fn model(test: fn(Arc<Tiny>)) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(move || {
            test(Arc::new(Ring {
                data: Bytes::default(),
                slots: std::array::from_fn(|_| Slot { stamp: AtomicU32::new(0), body: Bytes::default() }),
                consumed: Consumed::default(),
                reserved: Apart(AtomicU64::new(0)),
            }))
        });
    }

    fn pop(ring: &Tiny, reader: &mut Reader) -> Option<(u16, Vec<u8>)> {
        // SAFETY: each test has one reader.
        unsafe { ring.pop(reader, |packet| (packet.origin.sender, packet.payload.to_vec())) }
    }

    #[test]
    fn a_sole_writer_reuses_slots_and_bytes_only_after_the_reader() {
        model(|ring| {
            let (mut writer, mut reader) = (ring.take_over(), ring.resume_reading());
            let shared = ring.clone();
            let writing = thread::spawn(move || {
                for (value, len) in [(1, 64), (2, 64), (3, 8), (4, 64)] {
                    // SAFETY: the only writer.
                    while unsafe {
                        shared.push_alone(&mut writer, Origin::plain(7), &[], len, |to| to.fill(value))
                    }
                    .is_none()
                    {
                        thread::yield_now();
                    }
                }
            });
            let mut got = Vec::new();
            while got.len() < 4 {
                pop(&ring, &mut reader).map_or_else(thread::yield_now, |(_, payload)| got.push(payload));
            }
            assert_eq!(got, [vec![1; 64], vec![2; 64], vec![3; 8], vec![4; 64]]);
            writing.join().unwrap();
        });
    }

    #[test]
    fn bytes_outside_the_ring_may_be_reused_once_their_packet_is_taken() {
        model(|ring| {
            let (mut writer, mut reader) = (ring.take_over(), ring.resume_reading());
            let pooled = Arc::new(loom::cell::UnsafeCell::new(0));
            let (shared, lent) = (ring.clone(), pooled.clone());
            let writing = thread::spawn(move || {
                // SAFETY: the only writer. Loom checks the accesses to the cell.
                unsafe {
                    let fill = |_: &mut [u8]| lent.with_mut(|byte| *byte = 1);
                    let receipt = shared.push_alone(&mut writer, Origin::plain(7), &[], 8, fill).unwrap();
                    if shared.is_taken(receipt) {
                        lent.with_mut(|byte| *byte = 2);
                    }
                }
            });
            // SAFETY: the only reader. Loom checks the access to the cell.
            let read = unsafe { ring.pop(&mut reader, |_| pooled.with(|byte| *byte)) };
            assert!(read.is_none_or(|byte| byte == 1));
            writing.join().unwrap();
        });
    }

    #[test]
    fn shared_writers_keep_their_own_order_and_lose_nothing() {
        model(|ring| {
            let mut reader = ring.resume_reading();
            let writers = [1, 2].map(|sender| {
                let ring = ring.clone();
                thread::spawn(move || {
                    let origin = Origin::plain(sender);
                    // SAFETY: the ring has no sole writer.
                    let push = |value: &u8| unsafe {
                        ring.push_shared(|_| (), origin, &[], 64, |to| to.fill(*value)).is_some()
                    };
                    [10, 20].into_iter().filter(push).map(|value| vec![value; 64]).collect::<Vec<_>>()
                })
            });
            let mut got: Vec<_> = (0..2).filter_map(|_| pop(&ring, &mut reader)).collect();
            let sent = writers.map(|writer| writer.join().unwrap());
            got.extend(std::iter::from_fn(|| pop(&ring, &mut reader)));
            assert!(got.len() >= 2);
            for (sender, sent) in (1..).zip(sent) {
                assert!(got.iter().filter(|(from, _)| *from == sender).map(|(_, payload)| payload).eq(&sent));
            }
        });
    }
}
