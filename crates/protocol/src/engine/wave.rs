//! A rank's place in the tree of live ranks, and the wave that is passing through it.
//!
//! A death changes the tree, and ends whatever was passing through it. Ranks hear of one at different times, so a note
//! says which tree it belongs to.

use std::collections::BTreeSet;

use super::census::Census;
use super::note::{Note, Question, Tally};
use crate::PeerId;

const CHILDREN: u32 = 4;

#[derive(Default)]
pub(super) struct Waves {
    /// This rank, and the job's size.
    pub place: Option<(PeerId, u32)>,
    dead: BTreeSet<PeerId>,
    /// Notes from ranks that know of deaths that this one does not, yet.
    pub early: Vec<(PeerId, Note)>,
    pub wave: Option<Wave>,
    pub census: Census,
    /// The packets and the activity at this rank's last answer.
    pub last: Option<(u64, u64)>,
    pub notes_heard: u64,
    /// Standard sends of any size are fetched as soon as there is room.
    pub rescuing: bool,
    /// Whether a warning has passed through this rank.
    pub has_warned: bool,
    /// On rank 0, the warning that is yet to be printed.
    pub warning: Option<Vec<u8>>,
}

/// Tells apart the trees that different deaths leave.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct TreeId {
    pub deaths: u32,
    pub hash: u32,
}

pub(super) struct Wave {
    pub question: Question,
    /// The children that have yet to answer, once they have been asked.
    pub awaited: Option<BTreeSet<PeerId>>,
    pub tally: Tally,
    pub dumps: Vec<u8>,
}

impl Waves {
    pub fn parent(&self) -> Option<PeerId> {
        Some(self.survivor(self.own_place()?.checked_sub(1)? / CHILDREN))
    }

    pub fn children(&self) -> Vec<PeerId> {
        let survivors = self.place.map_or(0, |(_, ranks)| ranks - self.dead.len() as u32);
        let first = self.own_place().unwrap_or(0).saturating_mul(CHILDREN).saturating_add(1);
        (first..first.saturating_add(CHILDREN).min(survivors)).map(|place| self.survivor(place)).collect()
    }

    pub fn tree(&self) -> TreeId {
        let square = |sum: u32, rank: &PeerId| sum.wrapping_add(rank.wrapping_mul(*rank));
        TreeId { deaths: self.dead.len() as u32, hash: self.dead.iter().fold(0, square) }
    }

    /// Takes a peer out of the tree, and gives the notes that may now be due.
    pub fn leave_out(&mut self, peer: PeerId) -> Vec<(PeerId, Note)> {
        if self.place.is_none_or(|(_, ranks)| peer >= ranks) {
            return Vec::new();
        }
        self.dead.insert(peer);
        (self.wave, self.last) = (None, None);
        self.census.start_again();
        std::mem::take(&mut self.early)
    }

    fn own_place(&self) -> Option<u32> {
        self.place.map(|(rank, _)| rank - self.dead.range(..rank).count() as u32)
    }

    fn survivor(&self, place: u32) -> PeerId {
        self.dead.iter().fold(place, |rank, dead| rank + u32::from(*dead <= rank))
    }

    /// The wave, if it was waiting for this child's answer to this question.
    pub fn answered(&mut self, child: PeerId, question: Question) -> Option<&mut Wave> {
        let wave = self.wave.as_mut().filter(|wave| wave.question == question)?;
        wave.awaited.as_mut()?.remove(&child).then_some(wave)
    }
}

impl Wave {
    pub fn new(question: Question) -> Self {
        let tally = Tally { sent: 0, received: 0, all_still: true, all_leaving: true };
        Self { question, awaited: None, tally, dumps: Vec::new() }
    }
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.sent = self.sent.wrapping_add(other.sent);
        self.received = self.received.wrapping_add(other.received);
        self.all_still &= other.all_still;
        self.all_leaving &= other.all_leaving;
    }
}
