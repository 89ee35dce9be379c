//! Peers that come and go: those of other jobs, and ranks that use only sessions.
//!
//! No fence covers such a peer's end, so it says when it may go. Its loss is a fault only if it has not.

use super::note::Note;
use super::peer::Presence;
use super::state::{Engine, State};
use crate::{Buffer, Link, PeerCounters, PeerId};

impl<L: Link> Engine<L> {
    /// The peers that this rank has talked to, and has not lost.
    pub fn acquaintances(&self) -> Vec<PeerId> {
        self.state.peers.iter().filter(|(_, peer)| peer.presence != Presence::Gone).map(|it| it.0).collect()
    }

    /// Whether a peer may exit, or has. `None` if this rank has never talked to it.
    pub fn presence(&mut self, peer: PeerId) -> Option<Presence> {
        self.state.peers.get(peer).map(|peer| peer.presence)
    }

    /// Tells a peer whether this rank may exit at any moment.
    pub fn announce(&mut self, peer: PeerId, is_leaving: bool) {
        self.state.send_note(peer, &Note::Leaving(is_leaving));
        self.run_deferred();
    }

    /// The peers with which some message is under way.
    pub fn engaged_with(&self) -> impl Iterator<Item = PeerId> {
        self.state.peers.iter().filter(|(_, peer)| peer.is_engaged()).map(|(id, _)| id)
    }

    /// The peers that something waits to be sent to, if only credit or a note.
    pub fn output_for(&self) -> impl Iterator<Item = PeerId> {
        self.state.busy.iter().copied()
    }

    /// Drops what was queued for a lost peer that is not engaged, and takes its credit back.
    pub fn write_off(&mut self, peer: PeerId) {
        self.state.write_off(peer);
        self.run_deferred();
    }

    /// Drops all that is kept for a process of another job that has ended, and is not engaged.
    pub fn forget(&mut self, peer: PeerId) {
        self.state.write_off(peer);
        self.state.busy.retain(|other| *other != peer);
        self.state.partial_notes.remove(&peer);
        self.state.peers.forget(peer);
    }

    /// What was sent to the peers that have been forgotten.
    pub fn forgotten_counters(&self) -> &PeerCounters {
        &self.state.peers.forgotten
    }
}

impl<B: Buffer> State<B> {
    pub(super) fn write_off(&mut self, peer: PeerId) {
        let state = self.peers.get_or_meet(peer, &mut self.budget);
        let was_counted = std::mem::replace(&mut state.presence, Presence::Gone) != Presence::Gone;
        state.replies.clear();
        state.credit = 0;
        self.budget.close_account(&mut state.account, was_counted);
    }
}
