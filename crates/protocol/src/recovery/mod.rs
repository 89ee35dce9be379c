//! Revocation and agreement among processes that may die at any instant.
//!
//! It assumes a perfect failure detector: every death is [told](Recovery::bury) to every survivor in the end, and no
//! live process is ever said to be dead. Messages between live processes arrive, in order. It does nothing itself, and
//! asks its owner for [`Action`]s.

mod agreement;
mod members;
mod message;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use agreement::{Agreement, Key};
pub use agreement::{AgreementId, Vote};
use members::Seat;
pub use members::{Members, Name};
use message::Message;

/// One process's part in all revocations and agreements.
pub struct Recovery {
    /// Whether the job outlives a death. If not, nothing need be remembered for a later one.
    outlives_deaths: bool,
    me: Name,
    dead: BTreeSet<Name>,
    /// Each revoked context's members, and those that are known to have been told.
    revoked: BTreeMap<u64, (Seat, BTreeSet<Name>)>,
    agreements: BTreeMap<Key, Agreement>,
    actions: VecDeque<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Give the bytes to that process's [`Recovery::hear`].
    Send(Name, Vec<u8>),
    Revoke(u64),
    Decide(AgreementId, Vote),
}

impl Recovery {
    pub fn new(me: Name, outlives_deaths: bool) -> Self {
        let (dead, revoked, agreements, actions) = Default::default();
        Self { outlives_deaths, me, dead, revoked, agreements, actions }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Revokes a context on all its members. If any survivor has begun that, all survivors finish it.
    pub fn revoke(&mut self, context: u64, members: Members) {
        self.revoke_after(context, members, self.me);
    }

    /// Takes a message. `None` if it makes no sense.
    pub fn hear(&mut self, from: Name, bytes: &[u8]) -> Option<()> {
        match Message::decode(bytes)? {
            // Its last words could contradict what the survivors have done since.
            _ if self.dead.contains(&from) => {}
            Message::Revoke(context, members) => self.revoke_after(context, members, from),
            Message::Vote(key, vote) => self.hear_vote(key, from, vote),
            Message::Ask(id) => self.hear_question(id, from),
            Message::Decision(key, vote) => self.decide(key, from, vote),
        }
        Some(())
    }

    /// Takes the news of a death, and tells whether it was news.
    pub fn bury(&mut self, name: Name) -> bool {
        let is_news = self.dead.insert(name);
        if is_news {
            Vec::from_iter(self.revoked.keys().copied()).into_iter().for_each(|context| self.spread(context));
            Vec::from_iter(self.agreements.keys().copied()).into_iter().for_each(|key| self.advance(key));
            self.ask_orphans();
        }
        is_news
    }

    /// How many agreements it keeps any record of.
    pub fn agreements_kept(&self) -> usize {
        self.agreements.len()
    }

    /// The message names the members, so a process that has freed the communicator passes it on too.
    fn revoke_after(&mut self, context: u64, members: Members, from: Name) {
        if !self.revoked.contains_key(&context)
            && let Some(seat) = Seat::new(members, self.me)
        {
            self.revoked.insert(context, (seat, BTreeSet::from([self.me, from])));
            self.actions.push_back(Action::Revoke(context));
            self.spread(context);
        }
    }

    /// Tells the next survivor round the ring, which alone reaches everyone, and those 2, 4, 8... places on, for speed.
    fn spread(&mut self, context: u64) {
        let Some((seat, told)) = self.revoked.get_mut(&context) else { return };
        let new = seat.successors(&self.dead).filter(|name| told.insert(*name));
        let message = || Message::Revoke(context, seat.members.clone()).encode();
        self.actions.extend(new.map(|name| Action::Send(name, message())));
    }

    fn send(&mut self, to: Name, message: &Message) {
        if !self.dead.contains(&to) {
            self.actions.push_back(Action::Send(to, message.encode()));
        }
    }
}
