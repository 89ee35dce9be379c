//! The active messages that a target has received and not yet carried out, and the bound on their memory.
//!
//! Past its limit the target receives no more. Further messages then wait in the engine, where they count against
//! the budget for unexpected messages and so hold their senders back. That cannot deadlock: all that a message in
//! the backlog waits for is its own continuations and replies. Only a lock waits for other messages, and it is free.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};

use super::wire::{Action, Header};

/// An active message that has arrived.
pub(super) struct Received {
    pub origin: u32,
    pub header: Header,
    /// What followed the header.
    pub rest: Vec<u8>,
}

pub(super) struct Backlog {
    /// The origins that have a message under way.
    origins: BTreeMap<u32, Waiting>,
    bytes: usize,
    limit: usize,
    paused: Option<Waker>,
}

/// One origin's messages, behind the one that is under way.
#[derive(Default)]
struct Waiting {
    messages: VecDeque<Received>,
    /// The bytes of the one under way.
    current: usize,
    /// The most that any of them needs for its turn.
    staging: usize,
}

impl Backlog {
    /// It may pass `limit` bytes by one message's needs.
    pub fn new(limit: usize) -> Self {
        Self { origins: BTreeMap::new(), bytes: 0, limit, paused: None }
    }

    pub fn is_empty(&self) -> bool {
        self.origins.is_empty()
    }

    /// Ready once another message may be received.
    pub fn poll_room(&mut self, context: &Context<'_>) -> Poll<()> {
        if self.bytes <= self.limit {
            return Poll::Ready(());
        }
        self.paused = Some(context.waker().clone());
        Poll::Pending
    }

    /// Adds a message, and gives it back to be carried out if its origin has none under way.
    pub fn push(&mut self, message: Received) -> Option<Received> {
        let is_first = !self.origins.contains_key(&message.origin);
        let waiting = self.origins.entry(message.origin).or_default();
        let more_staging = message.header.staging().saturating_sub(waiting.staging);
        waiting.staging += more_staging;
        self.bytes += message.size() + more_staging;
        if is_first {
            waiting.current = message.size();
            return Some(message);
        }
        waiting.messages.push_back(message);
        None
    }

    /// Ends the origin's message that was under way, and gives its next.
    pub fn next(&mut self, origin: u32) -> Option<Received> {
        let waiting = self.origins.get_mut(&origin)?;
        let next = waiting.messages.pop_front();
        self.bytes -= std::mem::replace(&mut waiting.current, next.as_ref().map_or(0, Received::size));
        if next.is_none() {
            self.bytes -= waiting.staging;
            self.origins.remove(&origin);
        }
        if self.bytes <= self.limit {
            self.paused.take().into_iter().for_each(Waker::wake);
        }
        next
    }
}

impl Received {
    fn size(&self) -> usize {
        if matches!(self.header.action, Action::Lock(_)) { 0 } else { size_of::<Self>() + self.rest.len() }
    }
}
