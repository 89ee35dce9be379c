//! Opens a window to RDMA adapters, and settles who makes its updates atomic.
//!
//! An adapter's atomics are atomic against neither the processor nor another adapter. So the target's processor does
//! them all, unless the program promises to need only 64-bit words. Then the adapter that the address picks does
//! them all, for the target and its host-mates too.

use std::sync::{Arc, Mutex};

use ferry_datatype::{Basic, Kernel, Operation, Region};
use ferry_transport::{Published, RmaKind};

use super::lanes::Lanes;
use super::update::is_integer;
use super::{Place, Target, Update, Window, guard};
use crate::{Comm, Error, ErrorClass, Result};

/// What each rank has published.
#[derive(Default)]
pub(super) struct Adapters {
    own: Mutex<Option<Published>>,
    /// A card for each rank, or none if no rank has published.
    cards: Vec<u8>,
    pub do_atomics: bool,
}

/// A card is the part's address, the length of the rest, and the rest: what its rank published, if anything.
const CARD: usize = 128;
const CARD_HEAD: usize = 9;
const WORD: usize = 8;

impl Adapters {
    /// Every rank calls it. One that cannot register its part is reached by messages.
    pub fn open(comm: &Comm, targets: &[Target], wants_atomics: bool) -> Result<Self> {
        let Target { base, size, .. } = targets[comm.rank() as usize];
        let own =
            (size > 0).then(|| comm.runtime().lock().engine.link().publish(base as *mut u8, size)).flatten();
        if comm.allreduce_words([own.is_some().into()], Operation::Max)? == [0] {
            return Ok(Self::default());
        }
        let rest = own.as_ref().map(Published::to_bytes).unwrap_or_default();
        let mut card = [&base.to_le_bytes()[..], &[rest.len() as u8], &rest].concat();
        assert!(card.len() <= CARD);
        card.resize(CARD, 0);
        let mut adapters = Self { own: own.into(), cards: comm.allgather_bytes(&card)?, do_atomics: false };
        if wants_atomics {
            let is_able = |rank| adapters.lanes(comm, rank).is_some_and(|lanes| lanes.has_atomics());
            let all_are = (0..comm.size()).filter(|rank| targets[*rank as usize].size > 0).all(is_able);
            adapters.do_atomics = comm.allreduce_words([all_are.into()], Operation::Min)? == [1];
        }
        Ok(adapters)
    }

    /// It is slow, so keep the answer.
    pub fn lanes(&self, comm: &Comm, rank: u32) -> Option<Arc<Lanes>> {
        let card = self.cards.as_chunks::<CARD>().0.get(rank as usize)?;
        let memory = Published::from_bytes(card[CARD_HEAD..].get(..card[CARD_HEAD - 1].into())?)?;
        Lanes::open(comm.runtime(), comm.group().peer(rank), memory, u64::from_le_bytes(*card.first_chunk()?))
    }

    pub fn close(&self, comm: &Comm) {
        guard(&self.own).take().into_iter().for_each(|own| comm.runtime().lock().engine.link().withdraw(own));
    }
}

impl Window {
    /// Whether the window took up [`Offer::updates_only_words`](super::Offer::updates_only_words).
    pub fn uses_adapter_atomics(&self) -> bool {
        self.adapters.do_atomics
    }

    /// Updates the first `len` packed bytes of `theirs` a word at a time, each over before the next begins.
    pub(super) fn update_by_adapter(
        &self,
        (place, theirs, len): (Place<'_>, &Region, usize),
        update: Update<'_>,
        kernel: Kernel,
    ) -> Result<()> {
        let lanes = self.lanes(place.rank).expect("every rank reaches every part");
        let (base, mut runs) = (self.target(place.rank).base, Vec::new());
        theirs.for_each_run(0, len, |start, len| runs.push((start as usize - base, len)));
        let is_words =
            |&(offset, len): &(usize, usize)| (lanes.address(offset) as usize | len).is_multiple_of(WORD);
        let element =
            place.datatype.element().filter(|basic| basic.size() == WORD && runs.iter().all(is_words));
        let element = element.ok_or_else(broken_promise)?;
        let offsets = runs.into_iter().flat_map(|(offset, len)| (offset..offset + len).step_by(WORD));
        for (offset, at) in offsets.zip((0..).step_by(WORD)) {
            let before = update_word(|kind| lanes.atomic(offset, kind), update, at, element, kernel);
            update.result.into_iter().for_each(|result| result.unpack(at, &before.to_ne_bytes()));
        }
        Ok(())
    }
}

/// Applies the word at `at` of the update, and gives what the target held.
fn update_word(
    atomic: impl Fn(RmaKind) -> u64,
    update: Update<'_>,
    at: usize,
    element: Basic,
    kernel: Kernel,
) -> u64 {
    let read = |region: &Region| {
        let mut bytes = [0; WORD];
        region.pack(at, &mut bytes);
        u64::from_ne_bytes(bytes)
    };
    if at >= update.operand.len() {
        return atomic(RmaKind::FetchAdd(0));
    }
    let operand = read(update.operand);
    if let Some(expected) = update.expected {
        return atomic(RmaKind::CompareSwap { expected: read(expected), new: operand });
    }
    if update.operation == Operation::Sum && is_integer(element, WORD) {
        return atomic(RmaKind::FetchAdd(operand));
    }
    // A wrong guess costs no more than a read.
    let mut expected = 0u64;
    loop {
        let mut new = expected.to_ne_bytes();
        kernel.reduce(&operand.to_ne_bytes(), &mut new);
        match atomic(RmaKind::CompareSwap { expected, new: u64::from_ne_bytes(new) }) {
            found if found == expected => return found,
            found => expected = found,
        }
    }
}

#[cold]
fn broken_promise() -> Error {
    let message = "the target's elements are not aligned 64-bit words, as ferry_adapter_atomics promised; \
                   make the window without that hint";
    Error::new(ErrorClass::Type, message)
}
