//! Reductions that read the other ranks' operands where they were published.

use super::SLOT_BYTES;
use super::steps::{LEAD, Peers, Steps};
use crate::cuts::{Cuts, count_pieces, whole_elements};
use crate::memory::Span;
use crate::team::Team;
use crate::{Network, Reducer};

/// Every rank reduces everything: one step for each piece.
#[inline]
pub async fn allreduce<N: Network>(team: &Team<'_, N>, reducer: &Reducer, input: Span<'_>, output: Span<'_>) {
    let reduction = Reduction::new(team, reducer, input, output);
    let fill = |step: usize, _: Span<'_>| reduction.contribute(step);
    reduction.steps.exchange(reduction.count, |_| input.len(), fill, |step| reduction.reduce(step)).await;
}

/// The root reduces everything, and the others go on as soon as they have published.
pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: usize,
) {
    let reduction = Reduction::new(team, reducer, input, output);
    let mut agreed = true;
    for step in 0..reduction.count {
        if team.rank != root {
            reduction.steps.wait_for_slot(step).await;
            reduction.contribute(step);
            reduction.steps.publish(step, input.len(), Peers::Only(root));
        } else if agreed {
            reduction.steps.published(step, Peers::All).await;
            agreed = step > 0 || reduction.steps.agree(|_| input.len());
            if agreed {
                reduction.reduce(step);
            }
        }
        reduction.steps.finish(step);
    }
}

/// Each rank reduces its own slice of every piece, into the place in its slot that it had no need to fill.
/// Then `root`, or every rank if there is none, collects the slices. The three stages run as a pipeline.
pub async fn reduce_slices<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: Option<usize>,
) {
    let reduction = Reduction::new(team, reducer, input, output);
    let (steps, due) = (&reduction.steps, |step: &usize| *step < reduction.count);
    let collects = root.is_none_or(|root| root == team.rank);
    for turn in 0..reduction.count + 2 * LEAD {
        if let Some(step) = Some(turn).filter(due) {
            steps.wait_for_slot(step).await;
            reduction.contribute_other_slices(step);
            steps.publish(step, input.len(), Peers::All);
        }
        if let Some(step) = turn.checked_sub(LEAD).filter(due) {
            steps.published(step, Peers::All).await;
            if step == 0 && !steps.agree(|_| input.len()) {
                return steps.abandon();
            }
            reduction.reduce_own_slice(step, collects);
            steps.publish_result(step, root.map_or(Peers::All, Peers::Only));
        }
        if let Some(step) = turn.checked_sub(2 * LEAD).filter(due) {
            if collects {
                steps.result_published(step).await;
                reduction.collect_other_slices(step);
            }
            steps.finish(step);
        }
    }
}

/// Each step's slot holds a piece of every other rank's share. `output` is apart from `input`.
pub async fn reduce_scatter<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    cuts: &Cuts,
    output: Span<'_>,
) {
    let (steps, longest) = (Steps::begin(team), cuts.longest());
    let stride = whole_elements(room_for_each(team.size), reducer.element()).min(longest);
    // Ranks that agree on this cut their shares alike.
    let length = longest * team.size;
    let place = |from: usize, to: usize| to - usize::from(to > from);
    let part = |rank: usize, step: usize| input.slice(cuts.share(rank)).piece(step, stride);
    let fill = |step: usize, slot: Span<'_>| {
        for peer in team.others() {
            steps.write(&part(peer, step).into(), 0, slot.piece(place(team.rank, peer), stride));
        }
    };
    let drain = |step: usize| {
        let result = output.piece(step, stride);
        let theirs = |rank| steps.data(rank, step, length).piece(place(rank, team.rank), stride);
        let operand =
            |rank| if rank == team.rank { part(rank, step) } else { theirs(rank).slice(0..result.len()) };
        reducer.combine_all(team.size, operand, result);
    };
    steps.exchange(count_pieces(longest, stride), |_| length, fill, drain).await;
}

/// The whole cache lines that a slot has for each of the other ranks.
pub fn room_for_each(ranks: usize) -> usize {
    (SLOT_BYTES / (ranks - 1).max(1)) & !63
}

/// One rank's part in a reduction, cut into a piece for each step.
struct Reduction<'a, N> {
    team: &'a Team<'a, N>,
    steps: Steps<'a, N>,
    reducer: &'a Reducer,
    input: Span<'a>,
    output: Span<'a>,
    piece: usize,
    count: usize,
}

impl<'a, N: Network> Reduction<'a, N> {
    #[inline]
    fn new(team: &'a Team<'a, N>, reducer: &'a Reducer, input: Span<'a>, output: Span<'a>) -> Self {
        let piece = whole_elements(SLOT_BYTES, reducer.element());
        let count = count_pieces(input.len(), piece);
        Self { team, steps: Steps::begin(team), reducer, input, output, piece, count }
    }

    #[inline]
    fn contribute(&self, step: usize) {
        self.steps.write(&self.input.into(), step * self.piece, self.slot(self.team.rank, step));
    }

    #[inline]
    fn reduce(&self, step: usize) {
        let result = self.output.piece(step, self.piece);
        self.reducer.combine_all(self.team.size, |rank| self.operand(rank, step), result);
    }

    fn contribute_other_slices(&self, step: usize) {
        let (own, slot) = (self.input.piece(step, self.piece), self.slot(self.team.rank, step));
        let kept = self.slices(step).share(self.team.rank);
        for part in [0..kept.start, kept.end..own.len()] {
            self.steps.write(&own.into(), part.start, slot.slice(part));
        }
    }

    /// A rank that `collects` reduces straight into its output, and hands the others a copy.
    fn reduce_own_slice(&self, step: usize, collects: bool) {
        let slice = self.slices(step).share(self.team.rank);
        let operand = |rank| self.operand(rank, step).slice(slice.clone());
        let published = self.slot(self.team.rank, step).slice(slice.clone());
        if !collects {
            return self.reducer.combine_all(self.team.size, operand, published);
        }
        let result = self.output.piece(step, self.piece).slice(slice.clone());
        self.reducer.combine_all(self.team.size, operand, result);
        self.steps.write(&result.into(), 0, published);
    }

    fn collect_other_slices(&self, step: usize) {
        let (result, slices) = (self.output.piece(step, self.piece), self.slices(step));
        for rank in self.team.others() {
            result.slice(slices.share(rank)).copy_from(self.slot(rank, step).slice(slices.share(rank)));
        }
    }

    fn slices(&self, step: usize) -> Cuts {
        Cuts::spread(self.input.piece(step, self.piece).len(), self.reducer.element(), self.team.size)
    }

    #[inline]
    fn operand(&self, rank: usize, step: usize) -> Span<'a> {
        if rank == self.team.rank { self.input.piece(step, self.piece) } else { self.slot(rank, step) }
    }

    #[inline]
    fn slot(&self, rank: usize, step: usize) -> Span<'a> {
        self.steps.data(rank, step, self.input.len()).slice(0..self.input.piece(step, self.piece).len())
    }
}
