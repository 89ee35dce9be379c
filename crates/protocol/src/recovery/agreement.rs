//! Agreement: votes go up a tree of the survivors, and the root's decision comes down.
//!
//! A process votes once all its children have, and again whenever a death gives it another parent. One that has decided
//! sends the decision in place of a vote, and answers any vote with it. A decision reaches a process only through all
//! its live ancestors, and nothing is taken from a process that is known to be dead. So a new root that has heard from
//! all its children either has the old decision, or knows that no survivor has it or ever will.
//!
//! A decision must be kept while anyone may ask for it. A second agreement, on nothing, finds when all have it.
//! A process that has ended both forgets them, and so does not vote again: a new parent asks it instead.

use std::collections::BTreeSet;

use super::members::{Members, Name, Seat};
use super::message::Message;
use super::{Action, Recovery};

/// A context, and how many agreements came before in it.
pub type AgreementId = (u64, u64);

/// An id, and whether this is its second agreement.
pub(super) type Key = (AgreementId, bool);

/// What one process brings to an agreement, or what several do together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    /// The bits that all have set.
    pub bits: u64,
    /// The members that any knows to be dead. In a decision, it has at least those that did not vote.
    pub dead: BTreeSet<Name>,
    /// The deaths that all have acknowledged.
    pub acknowledged: BTreeSet<Name>,
}

#[derive(Default)]
pub(super) struct Agreement {
    /// `None` while only others have come to it.
    seat: Option<Seat>,
    /// The votes so far, or else the decision.
    vote: Option<Vote>,
    is_decided: bool,
    voters: BTreeSet<Name>,
    askers: BTreeSet<Name>,
    /// The parent that last had this process's vote or decision.
    told: Option<Name>,
}

impl Recovery {
    /// Joins an agreement, which ends in [`Action::Decide`] once every other member has joined or died.
    pub fn agree(&mut self, id: AgreementId, members: Members, vote: Vote) {
        self.join((id, false), Seat::new(members, self.me), vote);
    }

    /// Whether a survivor may still need a decision that this process has.
    pub fn owes_decision(&self) -> bool {
        self.agreements.iter().any(|((_, is_second), agreement)| *is_second && agreement.seat.is_some())
    }

    pub(super) fn ask_orphans(&mut self) {
        let mut questions = Vec::new();
        for ((id, _), agreement) in self.agreements.iter().filter(|((_, is_second), _)| *is_second) {
            let children = agreement.seat.as_ref().map(|seat| seat.children(&self.dead).to_vec());
            let silent = children.into_iter().flatten().filter(|child| !agreement.voters.contains(child));
            questions.extend(silent.map(|child| (child, Message::Ask(*id))));
        }
        questions.into_iter().for_each(|(child, question)| self.send(child, &question));
    }

    pub(super) fn hear_question(&mut self, id: AgreementId, from: Name) {
        if self.has_ended(id) {
            return self.send(from, &Message::Decision((id, true), Vote::default()));
        }
        self.agreements.entry((id, true)).or_default().askers.insert(from);
    }

    /// Whether both agreements are over here. Another process must have the first decision, so this one has joined.
    fn has_ended(&self, id: AgreementId) -> bool {
        self.agreements.get(&(id, false)).is_none_or(|first| first.seat.is_none())
    }

    pub(super) fn hear_vote(&mut self, key @ (id, is_second): Key, from: Name, vote: Vote) {
        if is_second && self.has_ended(id) {
            return self.send(from, &Message::Decision(key, Vote::default()));
        }
        let agreement = self.agreements.entry(key).or_default();
        if let Some(decision) = agreement.vote.clone().filter(|_| agreement.is_decided) {
            return self.send(from, &Message::Decision(key, decision));
        }
        agreement.voters.insert(from);
        agreement.add(vote);
        self.advance(key);
    }

    pub(super) fn advance(&mut self, key: Key) {
        let Some(Agreement { seat: Some(seat), vote: Some(vote), is_decided, voters, told, .. }) =
            self.agreements.get_mut(&key)
        else {
            return;
        };
        let parent = seat.parent(&self.dead);
        if !*is_decided {
            if !seat.children(&self.dead).iter().all(|child| voters.contains(child)) {
                return;
            }
            vote.dead.extend(self.dead.iter().filter(|name| seat.members.contains(**name)));
        }
        let (message, vote) = (if *is_decided { Message::Decision } else { Message::Vote }, vote.clone());
        match parent {
            None => self.decide(key, self.me, vote),
            Some(parent) if told.replace(parent) != Some(parent) => self.send(parent, &message(key, vote)),
            Some(_) => {}
        }
    }

    pub(super) fn decide(&mut self, key @ (id, is_second): Key, from: Name, decision: Vote) {
        let Some(agreement) = self.agreements.get_mut(&key).filter(|it| !it.is_decided) else { return };
        let Some(members) = agreement.seat.as_ref().map(|seat| seat.members.clone()) else { return };
        (agreement.vote, agreement.is_decided, agreement.told) = (Some(decision.clone()), true, Some(from));
        agreement.voters.append(&mut agreement.askers);
        for voter in std::mem::take(&mut agreement.voters) {
            self.send(voter, &Message::Decision(key, decision.clone()));
        }
        self.advance(key);
        if !is_second {
            self.actions.push_back(Action::Decide(id, decision));
        }
        if is_second || !self.outlives_deaths {
            self.agreements.remove(&(id, false));
            self.agreements.remove(&(id, true));
        } else {
            self.join((id, true), Seat::new(members, self.me), Vote::default());
        }
    }

    fn join(&mut self, key: Key, seat: Option<Seat>, vote: Vote) {
        let agreement = self.agreements.entry(key).or_default();
        agreement.seat = seat;
        agreement.add(vote);
        self.advance(key);
    }
}

impl Agreement {
    fn add(&mut self, other: Vote) {
        let Some(vote) = &mut self.vote else { return self.vote = Some(other) };
        vote.bits &= other.bits;
        vote.dead.extend(other.dead);
        vote.acknowledged.retain(|name| other.acknowledged.contains(name));
    }
}
