//! A rank's place in the tree of ranks, and the wave that is passing through it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::census::Census;
use super::note::{Question, Tally};
use crate::PeerId;

const CHILDREN: u32 = 4;

#[derive(Default)]
pub(super) struct Waves {
    /// This rank, and the job's size.
    pub place: Option<(PeerId, u32)>,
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

pub(super) struct Wave {
    pub question: Question,
    /// The children that have yet to answer, once they have been asked.
    pub awaited: Option<BTreeSet<PeerId>>,
    pub tally: Tally,
    pub dumps: Vec<u8>,
}

impl Waves {
    pub fn parent(&self) -> Option<PeerId> {
        Some(self.place?.0.checked_sub(1)? / CHILDREN)
    }

    pub fn children(&self) -> Range<PeerId> {
        let (rank, ranks) = self.place.unwrap_or_default();
        let first = rank.saturating_mul(CHILDREN).saturating_add(1);
        first..first.saturating_add(CHILDREN).min(ranks)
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
