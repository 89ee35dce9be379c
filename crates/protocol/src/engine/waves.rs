//! Proves that no rank can ever go on, and ends the deadlocks that buffering can.
//!
//! Rank 0 sends a question down a tree, and the answers come back up: a *wave*. A rank takes its turn only while
//! it is blocked, so a wave rests, at no cost, at any rank that is busy. Suppose that no rank has changed between
//! its answers to two waves, and that as many packets have been received as sent. Then at the moment between the
//! waves every rank was blocked with nothing in flight, and each has since looked again and found nothing to do.
//! That is a deadlock, and a last wave collects each rank's account of it.

use std::collections::BTreeSet;
use std::ops::Range;

use super::arrive::{Checked, check};
use super::message::Rest;
use super::notes::Note;
use super::{Engine, Presence, State};
use crate::{Buffer, Link, MESSAGE_OVERHEAD, PeerId};

const CHILDREN: u32 = 4;

/// What a wave asks of each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Answer with [`Engine::count`].
    Count,
    /// The job is deadlocked. Answer with [`Engine::give_account`].
    Account,
}

/// A send that its receiver has heard of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    pub sender: PeerId,
    pub receiver: PeerId,
    pub send: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tally {
    pub sent: u64,
    pub received: u64,
    /// No rank has changed since its last answer.
    pub all_still: bool,
    /// Ranks that only wait for each other to finish are waiting for the launcher.
    pub all_leaving: bool,
}

#[derive(Default)]
pub(super) struct Waves {
    /// This rank, and the job's size.
    place: Option<(PeerId, u32)>,
    wave: Option<Wave>,
    /// The packets and the activity at this rank's last answer.
    last: Option<(u64, u64)>,
    notes_heard: u64,
    /// Standard sends of any size are fetched as soon as there is room.
    pub rescuing: bool,
}

struct Wave {
    question: Question,
    /// The children that have yet to answer, once they have been asked.
    awaited: Option<BTreeSet<PeerId>>,
    tally: Tally,
    accounts: Vec<u8>,
}

/// A rank is *blocked* if only a packet, or what another rank does, can end its wait.
impl<L: Link> Engine<L> {
    /// Call it before anything arrives.
    pub fn join_waves(&mut self, rank: PeerId, ranks: u32) {
        self.state.waves.place = Some((rank, ranks));
    }

    /// How many packets have left or arrived. Notes do not count.
    pub fn packets(&self) -> u64 {
        self.state.packets_sent + self.state.packets_received
    }

    pub fn notes_heard(&self) -> u64 {
        self.state.waves.notes_heard
    }

    /// Whether nothing more will happen here until a packet arrives.
    pub fn is_at_rest(&self) -> bool {
        !self.state.unsettled && self.state.transfers.is_empty() && !self.has_news()
    }

    /// For rank 0. It does nothing while a wave is under way.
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
        if wave.awaited.get_or_insert_with(|| children.clone().collect()).is_empty() {
            return Some(question);
        }
        if is_new {
            children.for_each(|child| self.state.send_note(child, &Note::Ask(question)));
            self.settle();
        }
        None
    }

    /// `activity` must change with anything that the rank does besides moving packets, such as ending a wait.
    pub fn count(&mut self, activity: u64, leaving: bool) {
        let mark = Some((self.packets(), activity));
        let Some(Wave { mut tally, .. }) = self.state.waves.wave.take() else { return };
        tally.add(Tally {
            sent: self.state.packets_sent,
            received: self.state.packets_received,
            all_still: std::mem::replace(&mut self.state.waves.last, mark) == mark,
            all_leaving: leaving,
        });
        if let Some(parent) = self.state.waves.parent() {
            self.state.send_note(parent, &Note::Tally(tally));
            self.settle();
        } else if tally.all_still && tally.sent == tally.received && !tally.all_leaving {
            self.state.waves.wave = Some(Wave::new(Question::Account));
        }
    }

    /// On rank 0, gives every rank's account, joined in no particular order.
    pub fn give_account(&mut self, account: &[u8]) -> Option<Vec<u8>> {
        let mut accounts = self.state.waves.wave.take()?.accounts;
        accounts.extend_from_slice(account);
        let Some(parent) = self.state.waves.parent() else { return Some(accounts) };
        self.state.send_note(parent, &Note::Accounts(accounts));
        self.settle();
        None
    }

    /// For rank 0. From now on every rank buffers any standard send that fits its budget, starting with these.
    pub fn rescue(&mut self, first: Vec<Offer>) {
        self.state.rescue(first);
        self.settle();
    }
}

impl<B: Buffer> State<B> {
    pub(super) fn hear(&mut self, peer: PeerId, note: Note) -> Checked {
        self.waves.notes_heard += 1;
        let from_parent = self.waves.parent() == Some(peer);
        match note {
            Note::Ask(question) => {
                check(from_parent && self.waves.wave.replace(Wave::new(question)).is_none())?
            }
            Note::Tally(tally) => self.waves.answered(peer, Question::Count)?.tally.add(tally),
            Note::Accounts(bytes) => self.waves.answered(peer, Question::Account)?.accounts.extend(bytes),
            // It is obeyed at once: another rank's rescue may already have ended this one's wait.
            Note::Rescue(first) => check(from_parent).map(|()| self.rescue(first))?,
            Note::Leaving(true) => self.peer(peer).presence = Presence::Leaving,
            Note::Leaving(false) => self.peer(peer).presence = Presence::Here,
        }
        Some(())
    }

    fn rescue(&mut self, first: Vec<Offer>) {
        let me = self.waves.place.map(|(rank, _)| rank);
        let urgent: BTreeSet<_> =
            first.iter().filter(|offer| Some(offer.receiver) == me).map(|it| (it.sender, it.send)).collect();
        let note = Note::Rescue(first);
        self.waves.children().for_each(|child| self.send_note(child, &note));
        (self.waves.rescuing, self.unsettled) = (true, true);

        let earlier: Vec<_> = self.awaiting_room.iter().collect();
        earlier.iter().for_each(|id| self.awaiting_room.remove(*id));
        let is_new = |id: &u32| {
            let message = &self.messages[*id];
            matches!(message.rest, Rest::WithSender { standard: true, awaiting_room: false, .. })
                && self.budget.could_ever_hold(message.len + MESSAGE_OVERHEAD)
        };
        let new = self.messages.iter().map(|(id, _)| id).filter(is_new);
        let mut queue = Vec::new();
        for id in earlier.into_iter().chain(new).collect::<Vec<_>>() {
            let message = &mut self.messages[id];
            if let Rest::WithSender { send, awaiting_room, .. } = &mut message.rest {
                *awaiting_room = true;
                queue.push((!urgent.contains(&(message.peer, *send)), id));
            }
        }
        queue.sort_by_key(|(can_wait, _)| *can_wait);
        queue.into_iter().for_each(|(_, id)| self.awaiting_room.push(id));
    }
}

impl Waves {
    fn parent(&self) -> Option<PeerId> {
        Some(self.place?.0.checked_sub(1)? / CHILDREN)
    }

    fn children(&self) -> Range<PeerId> {
        let (rank, ranks) = self.place.unwrap_or_default();
        let first = rank.saturating_mul(CHILDREN).saturating_add(1);
        first..first.saturating_add(CHILDREN).min(ranks)
    }

    /// The wave, if it was waiting for this child's answer to this question.
    fn answered(&mut self, child: PeerId, question: Question) -> Option<&mut Wave> {
        let wave = self.wave.as_mut().filter(|wave| wave.question == question)?;
        wave.awaited.as_mut()?.remove(&child).then_some(wave)
    }
}

impl Wave {
    fn new(question: Question) -> Self {
        let tally = Tally { sent: 0, received: 0, all_still: true, all_leaving: true };
        Self { question, awaited: None, tally, accounts: Vec::new() }
    }
}

impl Tally {
    fn add(&mut self, other: Tally) {
        self.sent = self.sent.wrapping_add(other.sent);
        self.received = self.received.wrapping_add(other.received);
        self.all_still &= other.all_still;
        self.all_leaving &= other.all_leaving;
    }
}
