//! Senders that are stalled on this rank's budget, and the budget's growth.
//!
//! The engine has no clock. The runtime samples [`Stall`], and decides when one has lasted long enough.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::note::Note;
use super::state::{Engine, State};
use crate::{Buffer, Link, PeerId};

/// A sample of the sends that wait for room in the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    served: u64,
    messages: usize,
}

impl Stall {
    /// Whether the first stalled sender has gone on since the earlier sample, or fewer messages wait now.
    /// Other messages that come and go meanwhile do not count.
    pub fn has_eased_since(&self, earlier: &Stall) -> bool {
        self.served != earlier.served || self.messages < earlier.messages
    }
}

impl<L: Link> Engine<L> {
    /// A flag that is up while [`stall`](Self::stall) or [`take_warning`](Self::take_warning) may give something.
    /// Another thread can watch it without taking the engine's lock.
    pub fn stall_flag(&self) -> Arc<AtomicBool> {
        self.state.stall_flag.clone()
    }

    /// Samples the stall, if there is one, and otherwise lowers the flag.
    pub fn stall(&self) -> Option<Stall> {
        let State { messages, stall_flag, waves, .. } = &self.state;
        let stall = messages.served().map(|served| Stall { served, messages: messages.count() });
        stall_flag.store(stall.is_some() || waves.warning.is_some(), Relaxed);
        stall
    }

    pub fn stalled_senders(&self) -> BTreeSet<PeerId> {
        self.state.messages.stalled_senders().collect()
    }

    /// The budget's present size.
    pub fn budget(&self) -> usize {
        self.state.budget.total()
    }

    /// The room that the budget would have at its ceiling, if all credit were recalled.
    pub fn spare_budget(&self) -> usize {
        self.state.budget.spare()
    }

    /// Sets how far the budget may grow. Until this is called, it may not.
    pub fn set_budget_ceiling(&mut self, ceiling: usize) {
        self.state.budget.set_ceiling(ceiling);
        self.state.messages.requeue(|cost| self.state.budget.could_ever_hold(cost));
        self.run_deferred();
    }

    /// Raises the budget for the stalled senders, by at least what the first one needs. `false` if that cannot help.
    pub fn grow_budget(&mut self) -> bool {
        let first = self.state.messages.first_awaiting_room().filter(|_| self.state.budget.can_grow());
        let Some((_, cost)) = first else { return false };
        self.state.budget.grow(cost);
        self.run_deferred();
        true
    }

    /// Sends a warning up the tree to rank 0. Each rank passes on only its first, so a job prints one.
    pub fn warn_once(&mut self, text: &str) {
        self.state.pass_warning_up(text.into());
        self.run_deferred();
    }

    /// On rank 0, gives the job's one warning when it has come.
    pub fn take_warning(&mut self) -> Option<String> {
        self.state.waves.warning.take().map(|text| String::from_utf8_lossy(&text).into())
    }
}

impl<B: Buffer> State<B> {
    pub(super) fn raise_stall_flag(&self) {
        self.stall_flag.store(true, Relaxed);
    }

    pub(super) fn pass_warning_up(&mut self, text: Vec<u8>) {
        if std::mem::replace(&mut self.waves.has_warned, true) {
            return;
        }
        match self.waves.parent() {
            Some(parent) => self.send_note(parent, &Note::Warning(text)),
            None => {
                self.waves.warning = Some(text);
                self.raise_stall_flag();
            }
        }
    }
}
