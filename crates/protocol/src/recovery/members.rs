//! The members of a communicator, and the tree and the ring that their survivors form.

use std::collections::BTreeSet;
use std::sync::Arc;

/// A process's number, which is the same in every job.
pub type Name = u64;

const CHILDREN: usize = 4;

/// Names in an order on which all of them agree. Evenly spaced ones take constant room.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members(pub(super) Arc<[Run]>);

/// Evenly spaced names. The step wraps, so it may count down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub first: Name,
    pub step: u64,
    /// The place after its last.
    pub end: usize,
}

/// One member's place among the others.
pub(super) struct Seat {
    pub members: Members,
    place: usize,
}

impl FromIterator<Name> for Members {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let (mut runs, mut last) = (Vec::<Run>::new(), 0);
        for (place, name) in names.into_iter().enumerate() {
            let step = name.wrapping_sub(std::mem::replace(&mut last, name));
            match runs.last_mut() {
                Some(run) if run.step == step || run.step == 0 => (run.step, run.end) = (step, place + 1),
                _ => runs.push(Run { first: name, step: 0, end: place + 1 }),
            }
        }
        Self(runs.into())
    }
}

impl Members {
    pub fn contains(&self, name: Name) -> bool {
        self.place_of(name).is_some()
    }

    fn count(&self) -> usize {
        self.0.last().map_or(0, |run| run.end)
    }

    fn name(&self, place: usize) -> Name {
        let at = self.0.partition_point(|run| run.end <= place);
        self.0[at].first.wrapping_add(self.0[at].step.wrapping_mul((place - self.start(at)) as u64))
    }

    fn place_of(&self, name: Name) -> Option<usize> {
        self.0.iter().enumerate().find_map(|(at, run)| {
            let steps = (name.wrapping_sub(run.first) as i64).checked_div(run.step as i64).unwrap_or(0);
            // Names of different jobs may be too far apart for a signed step.
            let steps = if name.wrapping_sub(run.first) == run.step {
                usize::from(run.step != 0)
            } else {
                steps as usize
            };
            self.start(at).checked_add(steps).filter(|place| *place < run.end && self.name(*place) == name)
        })
    }

    fn start(&self, run: usize) -> usize {
        run.checked_sub(1).map_or(0, |before| self.0[before].end)
    }
}

/// In the tree, a member's parent is its nearest live ancestor. With none, it is the first survivor, which is the root.
impl Seat {
    pub fn new(members: Members, me: Name) -> Option<Self> {
        members.place_of(me).map(|place| Self { members, place })
    }

    pub fn parent(&self, dead: &BTreeSet<Name>) -> Option<Name> {
        let up = |place: &usize| Some(place.checked_sub(1)? / CHILDREN);
        let ancestors = std::iter::successors(up(&self.place), up);
        self.first_alive(ancestors.chain(0..self.place), dead)
    }

    pub fn children(&self, dead: &BTreeSet<Name>) -> Vec<Name> {
        let (mut children, mut to_visit) =
            (Vec::new(), vec![if self.parent(dead).is_some() { self.place } else { 0 }]);
        while let Some(place) = to_visit.pop() {
            match self.members.name(place) {
                name if place != self.place && !dead.contains(&name) => children.push(name),
                _ => to_visit
                    .extend(place * CHILDREN + 1..self.members.count().min((place + 1) * CHILDREN + 1)),
            }
        }
        children
    }

    /// The first survivor from each power of two places on, round the ring.
    pub fn successors(&self, dead: &BTreeSet<Name>) -> impl Iterator<Item = Name> {
        let count = self.members.count();
        let distances =
            (0..usize::BITS).map(|power| 1 << power).take_while(move |distance| *distance < count);
        distances
            .filter_map(move |from| self.first_alive((from..count).map(|on| (self.place + on) % count), dead))
    }

    fn first_alive(&self, places: impl Iterator<Item = usize>, dead: &BTreeSet<Name>) -> Option<Name> {
        places.map(|place| self.members.name(place)).find(|name| !dead.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_places_are_inverse_and_regular_ones_take_one_run() {
        let far = 1 << 63;
        for (names, runs) in [(vec![7], 1), (vec![9, 6, 3, 0], 1), (vec![5, far + 5, 2, 3, 4, u64::MAX], 3)] {
            let members = Members::from_iter(names.iter().copied());
            assert_eq!((members.0.len(), members.count()), (runs, names.len()));
            for (place, name) in names.iter().enumerate() {
                assert_eq!((members.name(place), members.place_of(*name)), (*name, Some(place)));
            }
            assert!(!members.contains(1) && !members.contains(8) && !members.contains(12));
        }
    }
}
