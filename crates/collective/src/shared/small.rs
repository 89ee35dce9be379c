//! The small-collective path: the `shared` barrier and allreduce for calls of one step, with no future.
//!
//! Such a call moves one cache line each way, and polling nested futures would double its time. The steps are
//! the same, so each rank may take either path.

use super::steps::{Peers, Steps};
use super::wait::Sign;
use crate::memory::Span;
use crate::team::Team;
use crate::{Algorithm, Call, Family, Network, Reducer, select};

/// Beyond this the copies take longer than the futures.
const MOST_BYTES: usize = 1024;

/// A call that has published its part.
pub struct SmallCollective<'a, N> {
    team: Team<'a, N>,
    /// Absent in a barrier.
    reducer: Option<&'a Reducer>,
    input: Span<'a>,
    output: Span<'a>,
}

impl<'a, N: Network> SmallCollective<'a, N> {
    /// Publishes this rank's part. Gives `None`, having done nothing, for a call that needs [`Call::run`].
    #[inline(always)]
    pub fn start(call: &'a Call, network: &'a N) -> Option<Self> {
        let (family, reducer, input, output) = match call {
            Call::Barrier => (Family::Barrier, None, Span::EMPTY, Span::EMPTY),
            Call::Allreduce { send, receive, reducer }
                if receive.len() <= MOST_BYTES && !reducer.is_user() =>
            {
                let input = Span::of(send.as_ref().unwrap_or(receive))?;
                (Family::Allreduce, Some(reducer), input, Span::of(receive)?)
            }
            _ => return None,
        };
        let team = Team::whole(network, call.kind());
        if team.area.is_none() || select::choose(&team, family, input.len(), |_| true) != Algorithm::Shared {
            return None;
        }
        let steps = Steps::begin(&team);
        if !steps.has_room(0) {
            return None;
        }
        steps.data(team.rank, 0, input.len()).slice(0..input.len()).copy_from(input);
        steps.publish(0, input.len(), Peers::All);
        Some(Self { team, reducer, input, output })
    }

    /// Says whether the other ranks have published theirs. Once it has said so, [`finish`](Self::finish).
    #[inline(always)]
    pub fn watch(&self) -> impl FnMut() -> bool + Send + Unpin {
        Steps::begin(&self.team).watch(0, Peers::All, Sign::Stamp)
    }

    #[inline(always)]
    pub fn finish(self) {
        let (team, steps, length) = (&self.team, Steps::begin(&self.team), self.input.len());
        if !steps.agree(|_| length) {
            return steps.abandon();
        }
        if let Some(reducer) = self.reducer {
            let published = |rank| steps.data(rank, 0, length).slice(0..length);
            let operand = |rank| if rank == team.rank { self.input } else { published(rank) };
            reducer.combine_all(team.size, operand, self.output);
        }
        steps.finish(0);
    }
}
