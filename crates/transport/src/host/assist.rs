//! Target-assisted copy: a rank that is waiting anyway copies a little to or from its own memory, or accumulates
//! into it, in place of another rank's CMA calls.
//!
//! Handing cache lines there and back takes a fraction of that call's time. The asker waits only about as long as
//! the call would take, then takes its request back and makes the call, so nothing depends on the other rank.
//!
//! Each rank has one [`AssistSlot`], whose stage says who may touch the rest of it: the asker while `HELD`, the owner while
//! `TAKEN`, and the asker again after a read is `ANSWERED`. The turn in the upper bits tells one request from the next.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use ferry_datatype::{Basic, Kernel, Operation};

use super::mapping::Shareable;

const FREE: u32 = 0;
const HELD: u32 = 1;
const ASKED: u32 = 2;
const TAKEN: u32 = 3;
const ANSWERED: u32 = 4;
const STAGES: u32 = 8;

/// The most bytes of one request.
pub const MOST_ASSISTED: usize = 30 << 10;
/// About what a CMA call costs, and what it adds for each KiB.
const PATIENCE: Duration = Duration::from_micros(2);
const PATIENCE_A_KIB: Duration = Duration::from_nanos(200);
const LOOKS_A_READING: u32 = 32;
/// Each miss in a row doubles the accesses that go unasked, up to this.
pub(super) const MOST_SKIPPED: u32 = 256;

/// What the target is to do with its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assist {
    Read,
    Write,
    /// The asker keeps other updates out meanwhile. The operation suits the element.
    Accumulate(Operation, Basic),
}

/// Where other ranks leave a request for one target.
#[repr(C, align(128))]
pub(super) struct AssistSlot {
    state: AtomicU32,
    request: UnsafeCell<Request>,
}

// SAFETY: the stages give the request to one thread at a time.
unsafe impl Sync for AssistSlot {}
// SAFETY: all zeroes is a free slot, and its request is in a cell.
unsafe impl Shareable for AssistSlot {}

#[repr(C)]
struct Request {
    address: u64,
    len: u32,
    assist: [u8; 4],
    bytes: [u8; MOST_ASSISTED],
}

/// How requests to one target have gone. An update that threads lose does no harm.
#[derive(Default)]
pub(super) struct AssistRecord {
    skips_left: AtomicU32,
    skips_a_miss: AtomicU32,
}

impl AssistSlot {
    /// Makes the copy that is asked for, if any, and tells whether there was one. Only the owner calls it.
    #[inline(always)]
    pub fn poll(&self) -> bool {
        let state = self.state.load(Relaxed);
        state % STAGES == ASKED && self.serve(state)
    }

    /// Has the owner make a copy, and tells whether it did. It calls `meanwhile` as it waits, for up to `patience`.
    /// After that it asks `is_gone` whether the owner has died in mid-copy.
    ///
    /// # Safety
    /// Both ranges are valid for the access, and `len` is at most [`MOST_ASSISTED`].
    pub unsafe fn ask(
        &self,
        assist: Assist,
        ours: *mut u8,
        theirs: u64,
        len: usize,
        patience: Duration,
        (meanwhile, is_gone): (impl Fn(), impl Fn() -> bool),
    ) -> bool {
        let turn = self.state.load(Relaxed) / STAGES * STAGES;
        if self.state.compare_exchange(turn + FREE, turn + HELD, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: this thread holds the slot, and the caller vouches for `ours`.
        unsafe {
            let request = &mut *self.request.get();
            (request.address, request.len, request.assist) = (theirs, len as u32, assist.encode());
            if assist != Assist::Read {
                ours.copy_to_nonoverlapping(request.bytes.as_mut_ptr(), len);
            }
        }
        self.state.store(turn + ASKED, Release);
        if !self.await_answer(turn, patience, meanwhile, is_gone) {
            return false;
        }
        if assist == Assist::Read {
            // SAFETY: as above.
            unsafe { ours.copy_from_nonoverlapping((*self.request.get()).bytes.as_ptr(), len) };
            self.state.store(turn.wrapping_add(STAGES), Release);
        }
        true
    }

    /// Tells whether the owner answered. If it takes too long to begin, the request is taken back.
    #[inline]
    fn await_answer(
        &self,
        turn: u32,
        patience: Duration,
        meanwhile: impl Fn(),
        is_gone: impl Fn() -> bool,
    ) -> bool {
        let since = Instant::now();
        loop {
            for _ in 0..LOOKS_A_READING {
                let state = self.state.load(Acquire);
                if state != turn + ASKED && state != turn + TAKEN {
                    return true;
                }
                meanwhile();
                std::hint::spin_loop();
            }
            if since.elapsed() > patience {
                if self
                    .state
                    .compare_exchange(turn + ASKED, turn.wrapping_add(STAGES), Release, Relaxed)
                    .is_ok()
                    || is_gone()
                {
                    return false;
                }
                // The owner may have lost its processor in mid-copy.
                std::thread::yield_now();
            }
        }
    }

    #[inline(never)]
    fn serve(&self, asked: u32) -> bool {
        let turn = asked - ASKED;
        if self.state.compare_exchange(asked, turn + TAKEN, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: this thread has taken the request, and its asker vouched for the address.
        let next = unsafe {
            let Request { address, len, assist, bytes } = &mut *self.request.get();
            let (memory, bytes, assist) =
                (*address as *mut u8, &mut bytes[..*len as usize], Assist::decode(*assist));
            match assist {
                Assist::Read => memory.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()),
                Assist::Write => memory.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                Assist::Accumulate(operation, element) => Kernel::find(operation, element.datatype())
                    .expect("the asker has found this kernel")
                    .apply(bytes.as_ptr(), memory, bytes.len()),
            }
            if assist == Assist::Read { turn + ANSWERED } else { turn.wrapping_add(STAGES) }
        };
        self.state.store(next, Release);
        true
    }
}

impl Assist {
    /// About how long CMA would take for so many bytes. An accumulate needs a read and a write.
    pub(super) fn patience(self, len: usize) -> Duration {
        let calls = if matches!(self, Self::Accumulate(..)) { 2 } else { 1 };
        (PATIENCE + PATIENCE_A_KIB * (len >> 10).min(64) as u32) * calls
    }

    fn encode(self) -> [u8; 4] {
        match self {
            Self::Read => [0; 4],
            Self::Write => [1, 0, 0, 0],
            Self::Accumulate(operation, element) => [2, operation as u8, element as u8, 0],
        }
    }

    fn decode([kind, operation, element, _]: [u8; 4]) -> Self {
        match kind {
            0 => Self::Read,
            1 => Self::Write,
            _ => Self::Accumulate(Operation::ALL[usize::from(operation)], Basic::ALL[usize::from(element)]),
        }
    }
}

impl AssistRecord {
    /// Whether to make this access by CMA without asking.
    #[inline]
    pub fn skips(&self) -> bool {
        let left = self.skips_left.load(Relaxed).checked_sub(1);
        left.inspect(|left| self.skips_left.store(*left, Relaxed)).is_some()
    }

    /// Records how a request went, and gives how many accesses will now go unasked.
    #[inline]
    pub fn note(&self, is_done: bool) -> u32 {
        let skips = if is_done { 0 } else { (2 * self.skips_a_miss.load(Relaxed)).clamp(1, MOST_SKIPPED) };
        self.skips_a_miss.store(skips, Relaxed);
        self.skips_left.store(skips, Relaxed);
        skips
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    fn slot() -> AssistSlot {
        let request = Request { address: 0, len: 0, assist: [0; 4], bytes: [0; MOST_ASSISTED] };
        AssistSlot { state: 0u32.wrapping_sub(STAGES).into(), request: request.into() }
    }

    /// Gives the local word, if the copy was made.
    fn ask(
        slot: &AssistSlot,
        assist: Assist,
        mut ours: u64,
        theirs: &AtomicU64,
        meanwhile: impl Fn(),
    ) -> Option<u64> {
        // SAFETY: both words outlive the call.
        let is_done = unsafe {
            slot.ask(
                assist,
                (&raw mut ours).cast(),
                theirs.as_ptr() as u64,
                8,
                PATIENCE,
                (meanwhile, || false),
            )
        };
        is_done.then_some(ours)
    }

    #[test]
    fn a_copy_is_made_whole_or_taken_back() {
        let (slot, word) = (slot(), AtomicU64::new(1));
        let serve = || {
            assert_eq!(ask(&slot, Assist::Write, 9, &word, || ()), None, "the slot is in use");
            assert!(slot.serve(slot.state.load(Relaxed)));
        };
        assert_eq!(ask(&slot, Assist::Write, 2, &word, serve), Some(2));
        assert_eq!(ask(&slot, Assist::Read, 0, &word, serve), Some(2));

        let seen = AtomicU32::new(0);
        assert_eq!(
            ask(&slot, Assist::Write, 3, &word, || seen.store(slot.state.load(Relaxed), Relaxed)),
            None
        );
        assert!(!slot.serve(seen.into_inner()), "an owner that comes late does nothing");
        assert_eq!(ask(&slot, Assist::Read, 0, &word, serve), Some(2));
        ask(&slot, Assist::Accumulate(Operation::Sum, Basic::Long), 40, &word, serve).unwrap();
        assert_eq!(word.load(Relaxed), 42);
    }

    #[test]
    fn every_accumulate_keeps_its_operation_and_element() {
        for assist in
            Operation::ALL.into_iter().flat_map(|it| Basic::ALL.map(|basic| Assist::Accumulate(it, basic)))
        {
            assert_eq!(Assist::decode(assist.encode()), assist);
        }
    }
}
