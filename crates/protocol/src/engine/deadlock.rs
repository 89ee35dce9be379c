//! Proves that no rank can ever go on, and ends the deadlocks that buffering can.
//!
//! The root, which is rank 0 while that lives, sends a question down a tree, and the answers come back up: a *wave*. A rank takes its turn only while
//! it is blocked, so a wave rests, at no cost, at any rank that is busy. Suppose that no rank has changed between
//! its answers to two waves, and that as many packets have been received as sent. Then at the moment between the
//! waves every rank was blocked with nothing in flight, and each has since looked again and found nothing to do.
//! That is a deadlock, and a last wave collects each rank's state dump.

use std::collections::BTreeSet;

use super::note::{Note, Question, SendId, Tally};
use super::peer::Presence;
use super::state::{Checked, Engine, State, check};
use super::wave::{TreeId, Wave};
use crate::wire::{Head, NOTE_PIECE};
use crate::{Buffer, Link, PeerId};

/// A rank is *blocked* if only a packet, or what another rank does, can end its wait.
impl<L: Link> Engine<L> {
    /// Sets this rank's place in the tree. Call it before anything arrives.
    pub fn join_waves(&mut self, rank: PeerId, ranks: u32) {
        self.state.waves.place = Some((rank, ranks));
    }

    /// How many packets have left or arrived. Notes do not count.
    pub fn packets(&self) -> u64 {
        self.state.peers.iter().map(|(_, peer)| peer.packets_sent + peer.packets_received).sum()
    }

    /// Whether this rank starts the waves.
    pub fn is_root(&self) -> bool {
        self.state.waves.parent().is_none()
    }

    pub fn notes_heard(&self) -> u64 {
        self.state.waves.notes_heard
    }

    /// Whether nothing more will happen here until a packet arrives. A budget that is about to grow is not at rest.
    pub fn is_at_rest(&self) -> bool {
        let will_grow = self.state.messages.first_awaiting_room().is_some() && self.state.budget.can_grow();
        !self.state.has_deferred && !will_grow && self.state.transfers.is_empty() && !self.has_news()
    }

    /// Starts a wave on the root, unless one is under way.
    pub fn start_wave(&mut self) {
        self.state.waves.wave.get_or_insert_with(|| Wave::new(Question::Count));
    }

    /// Whether a wave waits for this rank.
    pub fn has_turn(&self) -> bool {
        self.state
            .waves
            .wave
            .as_ref()
            .is_some_and(|wave| wave.awaited.as_ref().is_none_or(BTreeSet::is_empty))
    }

    /// Passes the wave on, or gives the question that is now this rank's to answer. The rank must be blocked and
    /// at rest, and must have found that out after the last note came.
    pub fn take_turn(&mut self) -> Option<Question> {
        let children = self.state.waves.children();
        let wave = self.state.waves.wave.as_mut()?;
        let (question, is_new) = (wave.question, wave.awaited.is_none());
        if wave.awaited.get_or_insert_with(|| children.iter().copied().collect()).is_empty() {
            return Some(question);
        }
        if is_new {
            children.into_iter().for_each(|child| self.state.send_note(child, &Note::Ask(question)));
            self.run_deferred();
        }
        None
    }

    /// Answers [`Question::Count`]. `activity` must change with anything that the rank does besides moving
    /// packets, such as ending a wait.
    pub fn count(&mut self, activity: u64, leaving: bool) {
        let mark = Some((self.packets(), activity));
        let Some(Wave { mut tally, .. }) = self.state.waves.wave.take() else { return };
        // The packets of the dead, and of other jobs, would never balance.
        let counted =
            self.state.peers.iter().filter(|(id, _)| self.state.peers.is_rank(*id) && !self.has_failed(*id));
        let (sent, received) = counted.fold((0, 0), |(sent, received), (_, it)| {
            (sent + it.packets_sent, received + it.packets_received)
        });
        tally.add(Tally {
            sent,
            received,
            all_still: std::mem::replace(&mut self.state.waves.last, mark) == mark,
            all_leaving: leaving,
        });
        if let Some(parent) = self.state.waves.parent() {
            self.state.send_note(parent, &Note::Tally(tally));
            self.run_deferred();
        } else if tally.all_still && tally.sent == tally.received && !tally.all_leaving {
            self.state.waves.wave = Some(Wave::new(Question::Dump));
        }
    }

    /// Answers [`Question::Dump`]. On the root, gives every rank's state dump, joined in no particular order.
    pub fn give_dump(&mut self, dump: &[u8]) -> Option<Vec<u8>> {
        let mut dumps = self.state.waves.wave.take()?.dumps;
        dumps.extend_from_slice(dump);
        let Some(parent) = self.state.waves.parent() else { return Some(dumps) };
        self.state.send_note(parent, &Note::Dumps(dumps));
        self.run_deferred();
        None
    }

    /// Starts a rescue on the root. From now on every rank buffers any standard send that fits its budget, starting with these.
    pub fn rescue(&mut self, first: Vec<SendId>) {
        self.state.rescue(first);
        self.run_deferred();
    }
}

impl<B: Buffer> State<B> {
    pub(super) fn send_note(&mut self, peer: PeerId, note: &Note) {
        let tree = Some(self.waves.tree()).filter(|tree| tree.deaths > 0 && note.follows_tree());
        let bytes =
            tree.map_or_else(|| note.encode(), |tree| Note::InTree(tree, note.clone().into()).encode());
        let mut pieces = bytes.chunks(NOTE_PIECE).peekable();
        while let Some(piece) = pieces.next() {
            self.queue_control(peer, Head::Note { last: pieces.peek().is_none(), piece: piece.into() });
        }
    }

    #[cold]
    pub(super) fn note_piece(&mut self, peer: PeerId, last: bool, piece: &[u8]) -> Checked {
        self.peer(peer).packets_received -= 1;
        self.partial_notes.entry(peer).or_default().extend_from_slice(piece);
        if !last {
            return Some(());
        }
        let bytes = self.partial_notes.remove(&peer)?;
        self.hear(peer, Note::decode(&bytes)?)
    }

    pub(super) fn hear(&mut self, peer: PeerId, note: Note) -> Checked {
        self.waves.notes_heard += 1;
        match note {
            Note::InTree(tree, note) if tree == self.waves.tree() => return self.obey(peer, *note),
            Note::InTree(tree, _) if tree.deaths >= self.waves.tree().deaths => {
                self.waves.early.push((peer, note))
            }
            _ if note.follows_tree() && self.waves.tree() != TreeId::default() => {}
            _ => return self.obey(peer, note),
        }
        Some(())
    }

    fn obey(&mut self, peer: PeerId, note: Note) -> Checked {
        let from_parent = self.waves.parent() == Some(peer);
        match note {
            Note::Ask(question) => {
                check(from_parent && self.waves.wave.replace(Wave::new(question)).is_none())?
            }
            Note::Tally(tally) => self.waves.answered(peer, Question::Count)?.tally.add(tally),
            Note::Dumps(bytes) => self.waves.answered(peer, Question::Dump)?.dumps.extend(bytes),
            // It is obeyed at once: another rank's rescue may already have ended this one's wait.
            Note::Rescue(first) => check(from_parent).map(|()| self.rescue(first))?,
            Note::Warning(text) => self.pass_warning_up(text),
            Note::Recovery(bytes) => self.hear_recovery(peer, bytes),
            Note::Suspicion => self.waves.census.hear_suspicion(),
            Note::Census => self.waves.census.hear_question(),
            Note::Counted(dumps) => self.waves.census.hear_answer(peer, dumps),
            Note::InTree(..) => {}
            Note::Declaration(bytes) => self.declarations.push((peer, bytes)),
            Note::Leaving(true) => self.peer(peer).presence = Presence::Leaving,
            Note::Leaving(false) => self.peer(peer).presence = Presence::Here,
        }
        Some(())
    }

    fn rescue(&mut self, first: Vec<SendId>) {
        let me = self.waves.place.map(|(rank, _)| rank);
        let urgent: BTreeSet<_> =
            first.iter().filter(|it| Some(it.receiver) == me).map(|it| (it.sender, it.send)).collect();
        let note = Note::Rescue(first);
        self.waves.children().into_iter().for_each(|child| self.send_note(child, &note));
        (self.waves.rescuing, self.has_deferred) = (true, true);
        let is_urgent = |peer, send| urgent.contains(&(peer, send));
        self.messages.queue_standard_sends(is_urgent, |cost| self.budget.could_ever_hold(cost));
        self.raise_stall_flag();
    }
}
