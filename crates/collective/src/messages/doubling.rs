//! Recursive doubling: the whole vector travels in each of about log₂ p rounds.

use crate::memory::{Scratch, Span};
use crate::order::Order;
use crate::team::Team;
use crate::{Network, NoMemory, Reducer};

pub async fn allreduce<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
) -> Result<(), NoMemory> {
    let Some(mut partial) = pair_up(team, reducer, input, output).await? else { return Ok(()) };
    let order = Order::new(team.size);
    let scratch = Scratch::new(input.len())?;
    for width in order.widths() {
        let peer = order.rank(order.leaf(team.rank) ^ width);
        team.exchange(peer, partial, peer, scratch.span()).await;
        reducer.merge((team.rank, partial), (peer, scratch.span()), output);
        partial = output;
    }
    tell_partner(team, output).await;
    Ok(())
}

/// Leaves a power of two of ranks at work, and gives each its leaf's operand. The others wait here for
/// the result, and get `None`.
pub async fn pair_up<'a, N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'a>,
    output: Span<'a>,
) -> Result<Option<Span<'a>>, NoMemory> {
    let Some(partner) = Order::new(team.size).partner(team.rank) else { return Ok(Some(input)) };
    if partner < team.rank {
        team.send(partner, input).await;
        team.receive(partner, output).await;
        return Ok(None);
    }
    let scratch = Scratch::new(if input.is(output) { input.len() } else { 0 })?;
    let incoming = if input.is(output) { scratch.span() } else { output };
    team.receive(partner, incoming).await;
    reducer.combine(input, incoming, output);
    Ok(Some(output))
}

/// Ends the wait in [`pair_up`].
pub async fn tell_partner<N: Network>(team: &Team<'_, N>, result: Span<'_>) {
    if let Some(partner) = Order::new(team.size).partner(team.rank) {
        team.send(partner, result).await;
    }
}

/// After round k a rank's partial result covers the 2^k ranks up to itself. An exclusive scan leaves rank
/// 0's output alone.
pub async fn scan<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    inclusive: bool,
) -> Result<(), NoMemory> {
    let (arriving, kept) =
        (Scratch::new(input.len())?, Scratch::new(if inclusive { 0 } else { input.len() })?);
    let (incoming, partial) = (arriving.span(), if inclusive { output } else { kept.span() });
    partial.copy_from(input);
    let mut distance = 1;
    while distance < team.size {
        let arrival = (team.rank >= distance).then(|| team.receive(team.rank - distance, incoming));
        if team.rank + distance < team.size {
            team.send(team.rank + distance, partial).await;
        }
        if let Some(arrival) = arrival {
            arrival.await;
            reducer.combine(incoming, partial, partial);
            match (inclusive, distance) {
                (true, _) => {}
                (false, 1) => output.copy_from(incoming),
                (false, _) => reducer.combine(incoming, output, output),
            }
        }
        distance *= 2;
    }
    Ok(())
}
