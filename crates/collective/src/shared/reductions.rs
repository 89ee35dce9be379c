//! Reductions that read the other ranks' operands where they were published.

use super::SLOT_BYTES;
use super::layout::DISPUTED;
use super::members::Peers;
use super::moves::room_for_each;
use super::steps::Steps;
use super::wait::Sign;
use crate::cuts::{Cuts, count_pieces, whole_elements};
use crate::memory::Span;
use crate::team::Team;
use crate::{Network, Reducer};

/// Every rank reduces everything: one step for each piece.
#[inline]
pub async fn allreduce<N: Network>(team: &Team<'_, N>, reducer: &Reducer, input: Span<'_>, output: Span<'_>) {
    let (steps, piece) = (Steps::begin(team), whole_elements(SLOT_BYTES, reducer.element()));
    let fill = |step: usize, data: Span<'_>| steps.write(&input.into(), step * piece, data);
    let drain = |step: usize| {
        let own = input.piece(step, piece);
        let operand = |rank| if rank == team.rank { own } else { steps.data(rank, step).slice(0..own.len()) };
        reducer.combine_all(team.size, operand, output.piece(step, piece));
    };
    let size = (count_pieces(input.len(), piece), input.len().min(piece));
    steps.exchange(size, |_| input.len(), fill, drain).await;
}

/// Pieces go up the tree, and each leader combines its groups. A rank goes on as soon as it has published.
pub async fn reduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    root: usize,
) {
    let (steps, piece) = (Steps::begin(team), whole_elements(SLOT_BYTES, reducer.element()));
    let (branch, mut agreed) = (steps.members.by_order.branch(team.rank, root), true);
    for step in 0..count_pieces(input.len(), piece) {
        let (mut partial, mut draft) = (input.piece(step, piece), None);
        if let Some(parent) = branch.parent {
            draft = Some(steps.reserve(step, partial.len(), Peers::only(parent)).await);
        }
        let out = draft.as_ref().map_or_else(|| output.piece(step, piece), |draft| draft.data);
        for group in branch.groups {
            if !agreed {
                break;
            }
            steps.children_published(step, branch, group).await;
            agreed = step > 0 || steps.agree(branch.children_in(group), |_| input.len());
            let theirs = |part| steps.data(branch.leader_of(group, part), step).slice(0..out.len());
            if agreed {
                reducer.combine_all(
                    group.parts(),
                    |it| if it == group.own_part { partial } else { theirs(it) },
                    out,
                );
                partial = out;
            }
        }
        if let Some(draft) = draft {
            if branch.groups.is_empty() {
                steps.write(&partial.into(), 0, out);
            }
            steps.publish(draft, if agreed { input.len() } else { DISPUTED });
        }
        steps.finish(
            step,
            if branch.groups.is_empty() { Peers::NONE } else { Peers::Operands { root: root as u16 } },
        );
    }
}

/// Each step holds a piece of every other rank's share. `output` is apart from `input`.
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
    let fill = |step: usize, data: Span<'_>| {
        for peer in team.others() {
            steps.write(&part(peer, step).into(), 0, data.piece(place(team.rank, peer), stride));
        }
    };
    let drain = |step: usize| {
        let result = output.piece(step, stride);
        let theirs = |rank| steps.data(rank, step).piece(place(rank, team.rank), stride);
        let operand =
            |rank| if rank == team.rank { part(rank, step) } else { theirs(rank).slice(0..result.len()) };
        reducer.combine_all(team.size, operand, result);
    };
    steps.exchange((count_pieces(longest, stride), stride * (team.size - 1)), |_| length, fill, drain).await;
}

/// One step, in which each rank combines the operands of all below it. None waits for another's result.
#[inline]
pub async fn scan<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    inclusive: bool,
) {
    let steps = Steps::begin(team);
    if let Some(readers) = scan_readers(team) {
        let draft = steps.reserve(0, input.len(), readers).await;
        steps.write(&input.into(), 0, draft.data);
        steps.publish(draft, input.len());
    }
    steps.until(0, 0..team.rank, Sign::Stamp).await;
    finish_scan(team, reducer, input, output, inclusive);
}

/// The ranks above this one, if there are any.
#[inline(always)]
pub(super) fn scan_readers<N: Network>(team: &Team<'_, N>) -> Option<Peers> {
    (team.rank + 1 < team.size).then(|| Peers::run(team.rank + 1, team.size - 1 - team.rank))
}

/// The ranks below this one must have published.
#[inline(always)]
pub(super) fn finish_scan<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    inclusive: bool,
) {
    let (steps, rank) = (Steps::begin(team), team.rank);
    if steps.agree(0..rank, |_| input.len()) {
        let operand = |peer| if peer == rank { input } else { steps.data(peer, 0).slice(0..input.len()) };
        reducer.combine_prefix(rank, inclusive, operand, output);
    }
    steps.finish(0, Peers::run(0, rank));
}
