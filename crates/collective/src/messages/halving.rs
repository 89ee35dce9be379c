use std::ops::Range;

use super::doubling::{pair_up, tell_partner};
use crate::memory::{Scratch, Span};
use crate::order::Order;
use crate::team::Team;
use crate::{Network, NoMemory, Reducer};

/// Rabenseifner's allreduce: a reduce-scatter by recursive halving, then an allgather that retraces it.
/// About 2 log₂ p rounds, in which a rank sends twice the vector.
pub async fn allreduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    let Some(mut partial) = pair_up(team, reducer, input, output).await? else { return Ok(()) };
    let order = Order::new(team.size);
    let leaf = order.leaf(team.rank);
    let share = |leaf: usize, width: usize| share(order, leaf, width, input.len(), reducer.element());
    for width in order.widths() {
        let (peer, kept, given) = (order.rank(leaf ^ width), share(leaf, width), share(leaf ^ width, width));
        let result = output.slice(kept.clone());
        let scratch = Scratch::new(if partial.is(output) { kept.len() } else { 0 })?;
        let incoming = if partial.is(output) { scratch.span() } else { result };
        team.exchange(peer, partial.slice(given), peer, incoming).await;
        reducer.merge((team.rank, partial.slice(kept)), (peer, incoming), result);
        partial = output;
    }
    for width in order.widths().rev() {
        let (peer, kept, given) = (order.rank(leaf ^ width), share(leaf, width), share(leaf ^ width, width));
        team.exchange(peer, output.slice(kept), peer, output.slice(given)).await;
    }
    tell_partner(team, output).await;
    Ok(())
}

/// The bytes that `leaf` keeps in its exchange with the leaf `last` away.
fn share(order: Order, leaf: usize, last: usize, bytes: usize, element: usize) -> Range<usize> {
    order.widths().take_while(|&width| width <= last).fold(0..bytes, |range, width| {
        let middle = range.start + range.len() / element / 2 * element;
        if leaf & width == 0 { range.start..middle } else { middle..range.end }
    })
}
