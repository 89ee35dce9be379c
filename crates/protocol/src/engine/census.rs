//! Collects every rank's state dump while the job runs, for the hangs that no wave can prove.
//!
//! A rank that has long been idle sends a suspicion up the tree, and rank 0 may then start a *census*. Each rank answers
//! whatever it is doing. A note only raises a flag here: the caller takes the turn, and so decides when it is safe to send.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::note::Note;
use super::state::Engine;
use crate::{Link, PeerId};

#[derive(Default)]
pub(super) struct Census {
    flag: Arc<AtomicBool>,
    /// Since the last census passed: whether this subtree suspects a hang, and whether the parent has been told.
    suspects: bool,
    has_told: bool,
    is_asked: bool,
    /// The children that have yet to answer, once they have been asked.
    awaited: Option<BTreeSet<PeerId>>,
    dumps: Vec<u8>,
}

impl<L: Link> Engine<L> {
    /// A flag that is up while [`take_census_turn`](Self::take_census_turn) may have something to do. Another thread
    /// can watch it without taking the engine's lock.
    pub fn census_flag(&self) -> Arc<AtomicBool> {
        self.state.waves.census.flag.clone()
    }

    /// Asks for a census.
    pub fn suspect_hang(&mut self) {
        self.state.waves.census.hear_suspicion();
    }

    /// Passes on what has come. Rank 0 starts a census if one is wanted. Tells whether this rank must now
    /// [answer](Self::answer_census).
    pub fn take_census_turn(&mut self) -> bool {
        let (parent, children) = (self.state.waves.parent(), self.state.waves.children());
        let (census, mut notes) = (&mut self.state.waves.census, Vec::new());
        census.is_asked |= parent.is_none() && census.suspects;
        if census.is_asked && census.awaited.is_none() {
            (census.suspects, census.has_told) = (false, false);
            let awaited = census.awaited.insert(children.into_iter().collect());
            notes.extend(awaited.iter().map(|child| (*child, Note::Census)));
        }
        if let Some(parent) = parent.filter(|_| census.suspects && !census.has_told) {
            census.has_told = true;
            notes.push((parent, Note::Suspicion));
        }
        census.flag.store(false, Relaxed);
        let must_answer = census.awaited.as_ref().is_some_and(BTreeSet::is_empty);
        notes.iter().for_each(|(peer, note)| self.state.send_note(*peer, note));
        self.run_deferred();
        must_answer
    }

    /// On rank 0, gives every rank's dump, joined in no particular order.
    pub fn answer_census(&mut self, dump: &[u8]) -> Option<Vec<u8>> {
        let census = &mut self.state.waves.census;
        let dumps = [&std::mem::take(&mut census.dumps), dump].concat();
        (census.is_asked, census.awaited) = (false, None);
        census.flag.store(census.suspects, Relaxed);
        let Some(parent) = self.state.waves.parent() else { return Some(dumps) };
        self.state.send_note(parent, &Note::Counted(dumps));
        self.run_deferred();
        None
    }
}

impl Census {
    /// Drops one that a death has cut short. A suspicion stands.
    pub fn start_again(&mut self) {
        *self = Self { flag: self.flag.clone(), suspects: self.suspects, ..Self::default() };
        self.flag.store(self.suspects, Relaxed);
    }

    pub fn hear_suspicion(&mut self) {
        self.suspects = true;
        self.flag.store(true, Relaxed);
    }

    pub fn hear_question(&mut self) {
        self.is_asked = true;
        self.flag.store(true, Relaxed);
    }

    pub fn hear_answer(&mut self, child: PeerId, dumps: Vec<u8>) {
        if self.awaited.as_mut().is_some_and(|awaited| awaited.remove(&child)) {
            self.dumps.extend(dumps);
            self.flag.store(true, Relaxed);
        }
    }
}
