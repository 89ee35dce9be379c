//! Keeps the sockets within their budget.
//!
//! A dial holds a socket until its peer has room to answer, so dials get only a share of the budget. The rest is
//! rails, which can be closed, and answers, which need no further socket at either end. So no ranks can wait for each
//! other in a circle.

use std::io;
use std::time::Duration;

use ferry_protocol::PeerId;

use super::handshake::Pending;
use super::peer::Phase;
use super::{ConnectionManager, Event};

/// How long an unanswered dial may keep others waiting. Its peer may be stopped.
const LONGEST_TURN: Duration = Duration::from_secs(10);

impl ConnectionManager {
    /// Whether the budget is nearly spent.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    /// How many more rails should be closed, beside those that are `closing`.
    pub fn excess(&self, closing: usize) -> usize {
        let (kept, share) = (self.held().saturating_sub(closing), self.budget.share());
        // Several at once, since choosing them takes a look at all.
        if kept > self.budget.sockets() - share { kept + share * 3 / 2 - self.budget.sockets() } else { 0 }
    }

    /// The peer's rails have begun to close. It gets no other until they have [`closed`](Self::closed).
    pub fn closing(&mut self, id: PeerId) {
        self.set_phase(id, Phase::Closing);
    }

    pub fn closed(&mut self, id: PeerId) {
        self.set_phase(id, Phase::Unconnected);
    }

    /// A stream may outlast its peer's being forgotten.
    fn set_phase(&mut self, id: PeerId, phase: Phase) {
        self.peers.met.entry(id).and_modify(|peer| peer.phase = phase);
    }

    /// A socket that was handed over as a rail has been dropped.
    pub fn release_socket(&mut self) {
        self.rails -= 1;
        self.admit();
    }

    /// Makes the dials that have waited for room, and takes callers only while there is some.
    pub(super) fn admit(&mut self) {
        if std::mem::take(&mut self.has_waiting_dials) {
            let mut at = 0;
            while let Some(&peer) = self.searching.get(at).filter(|_| self.has_room_to_dial(true)) {
                self.search(peer);
                at += 1;
            }
            self.has_waiting_dials |= at < self.searching.len();
        }
        let answers = self.acceptor.named() + self.pending.len() - self.dials;
        self.acceptor.set_paused(self.held() >= self.budget.sockets() || answers >= self.budget.share());
        self.is_short = self.excess(0) > 0;
    }

    /// A peer's later addresses get a second share, since the first may lead nowhere.
    pub(super) fn has_room_to_dial(&self, is_first: bool) -> bool {
        self.held() < self.budget.sockets() && self.dials < self.budget.share() * if is_first { 1 } else { 2 }
    }

    pub(super) fn update_budget(&mut self) {
        self.budget.update(self.rails + self.pending.len() + self.acceptor.len(), self.clock);
    }

    /// Withdraws the dials that have had their turn, while others wait for one.
    pub(super) fn rotate_dials(&mut self) {
        let is_late = |it: &Pending| {
            !it.is_proved() && it.dialled.is_some_and(|(_, at)| self.clock - at > LONGEST_TURN)
        };
        for id in Vec::from_iter(self.pending.iter().filter(|(_, it)| is_late(it)).map(|(id, _)| id)) {
            let Pending { peer, dialled, .. } = self.remove(id);
            if let Some((search, (to, _))) = self.peers.get(peer).search.as_mut().zip(dialled) {
                search.queue.put_back(to);
                self.searching.retain(|other| *other != peer);
                self.searching.push(peer);
            }
        }
    }

    /// Lowers the budget to what the process turned out to have, or gives up if that is too little.
    pub(super) fn note_exhaustion(&mut self, held: usize, error: &io::Error) {
        if !self.budget.shrink_to(held, self.clock) {
            let cause =
                format!("no file descriptor is left for another TCP connection: {error}; raise `ulimit -n`");
            self.events.push(Event::Fatal(cause));
        }
    }

    /// Callers that have named no peer are left out, or strangers could have rails closed.
    pub(super) fn held(&self) -> usize {
        self.rails + self.pending.len() + self.acceptor.named()
    }
}
