//! A scan in one step: each rank combines the operands of those below it, and waits for no other.

use super::steps::{Peers, Steps};
use crate::memory::{Scratch, Span};
use crate::team::Team;
use crate::{Network, NoMemory, Reducer};

/// For at most a slot. It combines in the order of recursive doubling, so both give the same bits.
pub async fn scan<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    input: Span<'_>,
    output: Span<'_>,
    inclusive: bool,
) -> Result<(), NoMemory> {
    let (steps, rank, len) = (Steps::begin(team), team.rank, input.len());
    let spare = Scratch::new(if rank < 3 { 0 } else { len * (rank.ilog2() as usize + 1) })?;
    let operand = |rank| steps.data(rank, 0, len).slice(0..len);
    steps.wait_for_slot(0).await;
    steps.write(&input.into(), 0, operand(rank));
    steps.publish(0, len, Peers::All);
    steps.published(0, Peers::Below(rank)).await;
    let prefix = Prefix { reducer, operand: &operand, len };
    match (0..rank).find(|lower| steps.length(*lower, 0) != len) {
        Some(lower) => {
            team.mismatch(lower, steps.length(lower, 0), len);
            output.copy_from(operand(rank));
        }
        None if inclusive => {
            output.copy_from(prefix.of(rank, (rank + 1).next_power_of_two(), output, spare.span()))
        }
        None if rank > 0 => {
            output.copy_from(operand(rank - 1));
            for width in (1..=rank.ilog2()).map(|level| 1 << level) {
                let (first, rest) = prefix.split(spare.span());
                reducer.combine(prefix.of(rank - width, width, first, rest), output, output);
            }
        }
        None => {}
    }
    steps.finish(0);
    Ok(())
}

struct Prefix<'a, 'b> {
    reducer: &'a Reducer,
    operand: &'a dyn Fn(usize) -> Span<'b>,
    len: usize,
}

impl<'b> Prefix<'_, 'b> {
    /// The result of the `width` ranks up to `last`, or of all if there are fewer: an operand, or else `out`.
    fn of<'c>(&self, last: usize, width: usize, out: Span<'c>, spare: Span<'c>) -> Span<'c>
    where
        'b: 'c,
    {
        let half = width / 2;
        if half == 0 {
            return (self.operand)(last);
        }
        let upper = self.of(last, half, out, spare);
        let Some(below) = last.checked_sub(half) else { return upper };
        let (first, rest) = self.split(spare);
        self.reducer.combine(self.of(below, half, first, rest), upper, out);
        out
    }

    /// Room for one partial result, and the rest. It is empty where the lower half is a lone operand.
    fn split<'c>(&self, spare: Span<'c>) -> (Span<'c>, Span<'c>) {
        (spare.piece(0, self.len), spare.slice(self.len.min(spare.len())..spare.len()))
    }
}
