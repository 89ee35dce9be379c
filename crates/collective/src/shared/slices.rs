//! Reduces long vectors so that every rank does a share of the work, and little data leaves a cache or a NUMA node.
//!
//! Each piece goes through *stages*. In the first, every rank publishes its operand. Then comes one for each of the
//! [rounds](super::rounds), in which a worker combines its own slice of what it has left, into the place in its data
//! that no other rank reads. The rounds then run backwards, to collect the slices. Several pieces are under way at once.

use std::ops::Range;

use super::SLOT_BYTES;
use super::members::Peers;
use super::rounds::{Round, Rounds};
use super::steps::{Draft, Steps, UNDER_WAY};
use super::wait::Sign;
use crate::cuts::{Cuts, count_pieces, whole_elements};
use crate::memory::{self, Span};
use crate::team::Team;
use crate::{Network, Reducer};

/// A host's ranks make at most 15 rounds.
const MOST_STAGES: usize = 31;

/// Leaves the result's `wanted` bytes in `output`, which is that part of `input` or apart from it.
pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    (output, wanted): (Span<'_>, Range<usize>),
) {
    let (steps, piece) = (Steps::begin(team), whole_elements(SLOT_BYTES, reducer.element()));
    let (rounds, verdict) = (&steps.members.rounds, Verdict::Open);
    let mut call = Slices { rank: team.rank, steps, rounds, reducer, input, output, wanted, piece, verdict };
    let (count, last) = (count_pieces(input.len(), piece), 2 * rounds.count);
    // How many pieces have been through each stage.
    let mut done = [0; MOST_STAGES];
    while done[last] < count {
        let is_due = |stage: &usize| done[*stage] < done[stage - 1];
        let is_ready = |&stage: &usize| {
            (done[stage] == 0 || call.verdict == Verdict::Agreed)
                && call.awaited(stage, done[stage]).is_none()
        };
        if let Some(stage) = (1..=last).rev().filter(is_due).find(is_ready) {
            if !call.run(stage, done[stage]) {
                return call.steps.abandon();
            }
            done[stage] += 1;
            continue;
        }
        let (step, oldest) = (done[0], done[last]);
        let bytes = input.piece(step, piece).len();
        let has_more = step < count.min(oldest + UNDER_WAY);
        match has_more.then(|| call.steps.try_reserve(step, bytes, Peers::Partners)) {
            Some(Ok(draft)) => {
                call.contribute(step, draft);
                done[0] += 1;
            }
            Some(Err(laggard)) if step == oldest => call.steps.caught_up(step, laggard).await,
            _ => {
                let stage = (1..=last).find(|stage| done[*stage] == oldest).expect("the last stage is one");
                if let Some((ranks, sign)) = call.awaited(stage, oldest) {
                    call.steps.until(oldest, ranks, sign).await;
                }
            }
        }
    }
}

/// Whether all ranks gave the same length. A worker knows after its last round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Open,
    Disputed,
    Agreed,
}

struct Slices<'a, N> {
    rank: usize,
    steps: Steps<'a, N>,
    rounds: &'a Rounds,
    reducer: &'a Reducer,
    input: Span<'a>,
    output: Span<'a>,
    wanted: Range<usize>,
    piece: usize,
    verdict: Verdict,
}

impl<'a, N: Network> Slices<'a, N> {
    /// The round of a stage, and its level, unless this rank has no part in it.
    fn round(&self, stage: usize) -> Option<(usize, &'a Round)> {
        let last = 2 * self.rounds.count;
        let level = (stage - 1).min(last - stage);
        (self.is_worker() || stage == last).then(|| (level, &self.rounds.own[level]))
    }

    fn is_worker(&self) -> bool {
        self.rounds.own[0].place.is_some()
    }

    /// What a stage of a piece still has to wait for.
    fn awaited(&self, stage: usize, step: usize) -> Option<(Range<usize>, Sign)> {
        let (_, round) = self.round(stage)?;
        if stage == 2 * self.rounds.count
            && self.verdict == Verdict::Agreed
            && self.wanted_of(step).is_empty()
        {
            return None;
        }
        let (ranks, sign) = if stage == 1 {
            (&round.ranks, Sign::Stamp)
        } else {
            (&round.workers, Sign::Stage(stage as u64 - 1))
        };
        let first = *ranks.iter().find(|rank| !self.steps.shows(step, **rank, sign))?;
        // One wait covers consecutive ranks, and costs one wake-up.
        let end = ranks[ranks.len() - 1] + 1;
        Some((first..if end - ranks[0] == ranks.len() { end } else { first + 1 }, sign))
    }

    fn contribute(&self, step: usize, draft: Draft<'a>) {
        let own = self.input.piece(step, self.piece);
        let kept = self.rounds.own[0].place.map_or(0..0, |place| self.slices(0, step)(place));
        for part in [0..kept.start, kept.end..own.len()] {
            self.steps.write(&own.into(), part.start, draft.data.slice(part));
        }
        self.steps.publish(draft, self.input.len());
    }

    /// Gives `false` once every rank is sure to learn that they disagree.
    fn run(&mut self, stage: usize, step: usize) -> bool {
        let (top, last) = (self.rounds.count, 2 * self.rounds.count);
        let Some((level, round)) = self.round(stage) else { return true };
        if self.verdict != Verdict::Agreed {
            let ranks = if stage == last { &round.workers } else { &round.ranks };
            if self.verdict == Verdict::Open && !self.steps.agree(ranks.iter().copied(), |_| self.input.len())
            {
                self.verdict = Verdict::Disputed;
                self.steps.dispute();
            }
            match self.verdict {
                Verdict::Open if stage >= top => {
                    self.verdict = Verdict::Agreed;
                    self.steps.all_have_begun();
                }
                Verdict::Disputed if stage >= top => {
                    self.steps.publish_stage(0, last - 1, &self.rounds.own[0].ranks);
                    return false;
                }
                _ => {}
            }
        }
        match stage {
            _ if self.verdict == Verdict::Disputed => {}
            _ if stage <= top => self.combine(level, round, step),
            _ if stage < last => self.gather(level, round, step),
            _ => {
                self.collect(round, step);
                self.steps.finish(step, Peers::Partners);
                return true;
            }
        }
        let readers = self.round(stage + 1).map_or(&[][..], |(_, round)| &round.ranks);
        self.steps.publish_stage(step, stage, readers);
        true
    }

    fn combine(&self, level: usize, round: &Round, step: usize) {
        let slice = self.slices(level, step)(round.place.expect("only workers combine"));
        let published = self.steps.data(self.rank, step).slice(slice.clone());
        let own =
            if level == 0 { self.input.piece(step, self.piece).slice(slice.clone()) } else { published };
        let operand = |at: usize| match round.ranks[at] {
            rank if rank == self.rank => own,
            rank => self.steps.data(rank, step).slice(slice.clone()),
        };
        if !self.combines_into_output(step) {
            return self.reducer.combine_all(round.ranks.len(), operand, published);
        }
        let result = self.output_at(step, slice.clone());
        self.reducer.combine_all(round.ranks.len(), operand, result);
        self.steps.write(&result.into(), 0, published);
    }

    /// Copies the other workers' finished slices beside this rank's, for the round below to collect.
    fn gather(&self, level: usize, round: &Round, step: usize) {
        let (own, slice) = (self.steps.data(self.rank, step), self.slices(level, step));
        for (place, worker) in round.workers.iter().enumerate() {
            own.slice(slice(place)).copy_from(self.steps.data(*worker, step).slice(slice(place)));
        }
    }

    fn collect(&self, round: &Round, step: usize) {
        let (wanted, slice) = (self.wanted_of(step), self.slices(0, step));
        for (place, &worker) in round.workers.iter().enumerate() {
            let part = overlap(slice(place), &wanted);
            if !(part.is_empty() || worker == self.rank && self.combines_into_output(step)) {
                self.output_at(step, part.clone()).copy_from(self.steps.data(worker, step).slice(part));
            }
        }
    }

    /// With one round, a rank that wants the whole piece keeps its slice, and hands the others a copy.
    fn combines_into_output(&self, step: usize) -> bool {
        self.rounds.count == 1 && self.wanted_of(step).len() == self.input.piece(step, self.piece).len()
    }

    /// Gives the part of a piece that each worker of a round combines.
    fn slices(&self, level: usize, step: usize) -> impl Fn(usize) -> Range<usize> + use<N> {
        let cut = |whole: Range<usize>, round: &Round| {
            let cuts = Cuts::spread(whole.len(), self.reducer.element(), round.workers.len());
            move |place: usize| whole.start + cuts.start(place)..whole.start + cuts.start(place + 1)
        };
        let piece = 0..self.input.piece(step, self.piece).len();
        let narrow = |whole, round: &Round| cut(whole, round)(round.place.expect("only workers go on"));
        cut(self.rounds.own[..level].iter().fold(piece, narrow), &self.rounds.own[level])
    }

    /// The part of a piece that goes to the output.
    fn wanted_of(&self, step: usize) -> Range<usize> {
        let piece = memory::piece(self.input.len(), step, self.piece);
        let part = overlap(piece.clone(), &self.wanted);
        if part.is_empty() { 0..0 } else { part.start - piece.start..part.end - piece.start }
    }

    /// Where a wanted part of a piece goes.
    fn output_at(&self, step: usize, part: Range<usize>) -> Span<'a> {
        let start = (step * self.piece + part.start).saturating_sub(self.wanted.start);
        self.output.slice(start..start + part.len())
    }
}

fn overlap(one: Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}
