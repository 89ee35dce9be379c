//! A request's name: what kind of thing it is, its slot, and the slot's generation.
//!
//! A name must fit a Fortran integer, so slot and generation share its bits. Small slots, which are reused soonest,
//! get the most generations:
//!
//! | slot below | bits, above the two of the kind |
//! |---|---|
//! | 2¹² | `00`, 13 of generation, 12 of slot |
//! | 2²⁰ | `01`, 5 of generation, 20 of slot |
//! | 2²⁶ | `1`, 26 of slot |
//!
//! An operation that was over before its call returned has no slot. Its bits say roughly when that was.

use ferry_protocol::Op;

/// Checked on every use, so any bits are harmless, and a copy of a request that has been collected is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Request(u32);

/// What a request names.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Sent,
    NoPeer,
    Op(Op),
    Entry(u32),
    Invalid,
}

/// The present name of each slot: of sends, of receives and of entries.
#[derive(Default)]
pub(crate) struct Generations([Vec<Request>; 3]);

const KIND_BITS: u32 = 2;
const OVER: u32 = 0;
const SEND: u32 = 1;
const RECEIVE: u32 = 2;
const ENTRY: u32 = 3;

/// The bits above the kind.
const BODY_BITS: u32 = 27;
const FIRST_TIER_SLOTS: u32 = 1 << 12;
const MIDDLE_TIER: u32 = 1 << (BODY_BITS - 2);
const LAST_TIER: u32 = 1 << (BODY_BITS - 1);

/// In a request that is over, the date lies above the bit that tells [`Request::NO_PEER`].
const DATE_SHIFT: u32 = KIND_BITS + 1;

impl Request {
    /// A send that was over before its call returned, or an access that needs no request. All share it, until they are
    /// [dated](crate::Progress::dated).
    pub const SENT: Self = Self(OVER);
    /// A send or receive whose peer is `MPI_PROC_NULL`.
    pub const NO_PEER: Self = Self(1 << KIND_BITS | OVER);

    /// Every request's bits are below this, which leaves an ABI room to tag them.
    pub const LIMIT: u32 = 1 << (BODY_BITS + KIND_BITS);

    /// Dates are the engine's turns, modulo this.
    pub(super) const DATES: u32 = Self::LIMIT >> DATE_SHIFT;

    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// Whether it names one operation, unlike a request that was over before its call returned.
    pub fn has_slot(self) -> bool {
        self.0 & ENTRY != OVER
    }

    /// Whether it is [`SENT`](Self::SENT), dated or not.
    #[inline(always)]
    pub(super) fn is_sent(self) -> bool {
        self.0.trailing_zeros() >= DATE_SHIFT
    }

    #[inline(always)]
    pub(super) fn with_date(self, turn: u32) -> Self {
        if self.0 <= Self::NO_PEER.0 && self.0 & ENTRY == OVER {
            Self(self.0 | (turn % Self::DATES) << DATE_SHIFT)
        } else {
            self
        }
    }

    pub(super) fn date(self) -> u32 {
        self.0 >> DATE_SHIFT
    }

    /// What it names, if it is of its slot's present generation.
    #[inline(always)]
    pub(super) fn kind(self) -> Kind {
        match self.0 & ENTRY {
            SEND => Kind::Op(Op::Send(self.slot())),
            RECEIVE => Kind::Op(Op::Receive(self.slot())),
            ENTRY => Kind::Entry(self.slot()),
            _ if self.is_sent() => Kind::Sent,
            _ => Kind::NoPeer,
        }
    }

    fn first(kind: u32, slot: u32) -> Self {
        assert!(slot < LAST_TIER, "more than 2^26 requests of one kind are outstanding");
        let mut tiers =
            [0, MIDDLE_TIER, LAST_TIER].into_iter().map(|tier| Self((tier | slot) << KIND_BITS | kind));
        tiers.find(|request| slot < request.slots()).expect("the last tier has room")
    }

    /// How many slots its tier can name.
    #[inline(always)]
    fn slots(self) -> u32 {
        match self.0 >> KIND_BITS {
            ..MIDDLE_TIER => FIRST_TIER_SLOTS,
            MIDDLE_TIER..LAST_TIER => 1 << 20,
            _ => LAST_TIER,
        }
    }

    #[inline(always)]
    fn slot(self) -> u32 {
        (self.0 >> KIND_BITS) & (self.slots() - 1)
    }

    /// The same slot's next name. In the last tier the sum falls outside the generation, and changes nothing.
    #[inline(always)]
    fn next(self) -> Self {
        self.next_in_tier(self.slots())
    }

    #[inline(always)]
    fn next_in_tier(self, slots: u32) -> Self {
        const BELOW_TIER: u32 = (MIDDLE_TIER << KIND_BITS) - 1;
        Self(self.0 & !BELOW_TIER | self.0.wrapping_add(slots << KIND_BITS) & BELOW_TIER)
    }
}

impl Generations {
    #[inline(always)]
    pub fn of_op(&mut self, op: Op) -> Request {
        match op {
            Op::Send(slot) => self.name(SEND, slot),
            Op::Receive(slot) => self.name(RECEIVE, slot),
        }
    }

    pub fn of_entry(&mut self, slot: u32) -> Request {
        self.name(ENTRY, slot)
    }

    /// Like [`Request::kind`], but an earlier generation's name is invalid.
    #[inline(always)]
    pub(super) fn resolve(&self, request: Request) -> Kind {
        let names = self.0.get((request.0 & ENTRY).wrapping_sub(1) as usize);
        let is_present = names.is_none_or(|names| names.get(request.slot() as usize) == Some(&request));
        if is_present { request.kind() } else { Kind::Invalid }
    }

    /// The slot of a receive that is of the present generation. It serves only the first tier, and so is quick.
    #[inline(always)]
    pub(super) fn early_receive(&self, request: Request) -> Option<u32> {
        let slot = (request.0 >> KIND_BITS) % FIRST_TIER_SLOTS;
        (self.0[RECEIVE as usize - 1].get(slot as usize) == Some(&request)).then_some(slot)
    }

    /// Like [`retire`](Self::retire), for a request that gave this slot as an [early receive](Self::early_receive).
    #[inline(always)]
    pub(super) fn retire_early_receive(&mut self, request: Request, slot: u32) {
        self.0[RECEIVE as usize - 1][slot as usize] = request.next_in_tier(FIRST_TIER_SLOTS);
    }

    /// Makes every copy of a request invalid. It must have resolved to an operation or an entry.
    #[inline(always)]
    pub(super) fn retire(&mut self, request: Request) {
        self.0[(request.0 & ENTRY) as usize - 1][request.slot() as usize] = request.next();
    }

    #[inline(always)]
    fn name(&mut self, kind: u32, slot: u32) -> Request {
        match self.0[kind as usize - 1].get(slot as usize) {
            Some(request) => *request,
            None => self.grow(kind, slot),
        }
    }

    #[cold]
    fn grow(&mut self, kind: u32, slot: u32) -> Request {
        let names = &mut self.0[kind as usize - 1];
        names.extend((names.len() as u32..=slot).map(|slot| Request::first(kind, slot)));
        names[slot as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_keeps_its_number_through_all_its_generations() {
        let tiers =
            [(0, 8192), (4095, 8192), (4096, 32), ((1 << 20) - 1, 32), (1 << 20, 1), ((1 << 26) - 1, 1)];
        for (slot, generations) in tiers {
            let first = Request::first(RECEIVE, slot);
            let later = |request: &Request| Some(request.next()).filter(|next| *next != first);
            let names: Vec<_> = std::iter::successors(Some(first), later).collect();
            assert_eq!(names.len(), generations);
            for name in names {
                assert!(name.0 < Request::LIMIT);
                assert!(matches!(name.kind(), Kind::Op(Op::Receive(found)) if found == slot));
            }
        }
    }
}
