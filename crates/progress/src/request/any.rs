//! Choosing among several requests, for `MPI_Waitany` and its relatives in every language.
//!
//! The rule is that the request that ended first is given first. So none is starved, however quickly the others are
//! replaced, and a program that keeps a few receives posted sees a sender's last message last.

use std::sync::atomic::Ordering::Relaxed;

use super::{Kind, Request};
use crate::{Platform, Progress, State};

/// A caller that always has a finished request never waits. So that its others end too, it makes progress once in
/// so many choices.
const CHOICES_A_TURN: u32 = 8;

/// How a list of requests stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnyOf {
    /// The place of the one that ended first.
    Ended(usize),
    Pending,
    /// None is active.
    Inactive,
    /// The place of one that does not exist.
    Invalid(usize),
}

impl<P: Platform> Progress<P> {
    /// Marks a request that is already over with the time, which [`first_ended`](Self::first_ended) goes by. Call it
    /// for each request that a program is given.
    #[inline(always)]
    pub fn dated(&self, request: Request) -> Request {
        request.with_date(self.shared.last_choice.load(Relaxed))
    }

    /// `None` stands for a null request. Use it within [`test`](Self::test) or [`wait_until`](Self::wait_until).
    #[inline]
    pub fn first_ended(&self, requests: impl Iterator<Item = Option<Request>>) -> AnyOf {
        let (mut state, mut first, mut any_pending) = (self.lock(), None, false);
        for (place, request) in requests.enumerate() {
            let Some(request) = request else { continue };
            // Polling loops mostly see these.
            if state.is_posted(request) {
                any_pending = true;
                continue;
            }
            match state.active(request).map(|active| active.map(|active| state.end_date(active))) {
                Ok(Some(Some(date))) if first.is_none_or(|(_, least)| is_before(date, least)) => {
                    first = Some((place, date));
                }
                Ok(Some(None)) => any_pending = true,
                Ok(_) => {}
                Err(_) => return AnyOf::Invalid(place),
            }
        }
        let Some((place, _)) = first else {
            return if any_pending { AnyOf::Pending } else { AnyOf::Inactive };
        };
        self.shared.last_choice.store(state.engine.next_turn() as u32, Relaxed);
        state.partial_choices = state.partial_choices.wrapping_add(u32::from(any_pending));
        if any_pending && state.partial_choices.is_multiple_of(CHOICES_A_TURN) {
            drop(state);
            self.progress();
        }
        AnyOf::Ended(place)
    }
}

impl<P: Platform> State<P> {
    /// When an active request ended, if it has.
    #[inline(always)]
    fn end_date(&self, active: Request) -> Option<u32> {
        match active.kind() {
            Kind::Op(op) => self.engine.outcome(op).map(|_| self.engine.turn(op) as u32),
            Kind::Entry(slot) => self.task(slot).end_turn().map(|turn| turn as u32),
            _ => Some(active.date()),
        }
    }
}

/// Dates wrap round, so the earlier is the one from which the way to the other is short.
fn is_before(one: u32, other: u32) -> bool {
    (1..Request::DATES / 2).contains(&(other.wrapping_sub(one) % Request::DATES))
}
