//! The small-collective path: the `shared` barrier, allreduce and scan for calls of one step, with no future.
//!
//! Such a call moves one cache line each way, and polling nested futures would double its time. The steps are
//! the same, so each rank may take either path.

use super::members::Peers;
use super::reductions::{finish_scan, scan_readers};
use super::steps::Steps;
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
    /// For a scan, whether it is inclusive.
    scan: Option<bool>,
    input: Span<'a>,
    output: Span<'a>,
}

impl<'a, N: Network> SmallCollective<'a, N> {
    /// Publishes this rank's part. Gives `None`, having done nothing, for a call that needs [`Call::run`].
    #[inline(always)]
    pub fn start(call: &'a Call, network: &'a N) -> Option<Self> {
        let (family, scan) = match call {
            Call::Barrier => (Family::Barrier, None),
            Call::Allreduce { .. } => (Family::Allreduce, None),
            Call::Scan { inclusive, .. } => (Family::Scan, Some(*inclusive)),
            _ => return None,
        };
        let (reducer, input, output) = match call {
            Call::Allreduce { send, receive, reducer } | Call::Scan { send, receive, reducer, .. } => {
                let input = Span::of(send.as_ref().unwrap_or(receive));
                let input = input.filter(|input| input.len() <= MOST_BYTES && !reducer.is_user())?;
                (Some(reducer), input, Span::of(receive)?)
            }
            _ => (None, Span::EMPTY, Span::EMPTY),
        };
        let team = Team::whole(network, call.kind());
        if team.area.is_none() || select::choose(&team, family, input.len(), |_| true) != Algorithm::Shared {
            return None;
        }
        if let Some(readers) = if scan.is_some() { scan_readers(&team) } else { Some(Peers::All) } {
            let steps = Steps::begin(&team);
            let draft = steps.try_reserve(0, input.len(), readers).ok()?;
            draft.data.copy_from(input);
            steps.publish(draft, input.len());
        }
        Some(Self { team, reducer, scan, input, output })
    }

    /// Says whether the other ranks have published theirs. Once it has said so, [`finish`](Self::finish).
    #[inline(always)]
    pub fn watch(&self) -> impl FnMut() -> bool + Send + Unpin {
        let end = if self.scan.is_some() { self.team.rank } else { self.team.size };
        Steps::begin(&self.team).watch(0, 0..end, Sign::Stamp)
    }

    #[inline(always)]
    pub fn finish(self) {
        let (team, steps, length) = (&self.team, Steps::begin(&self.team), self.input.len());
        if let Some((reducer, inclusive)) = self.reducer.zip(self.scan) {
            return finish_scan(team, reducer, self.input, self.output, inclusive);
        }
        steps.all_have_begun();
        if !steps.agree(team.others(), |_| length) {
            return steps.abandon();
        }
        if let Some(reducer) = self.reducer {
            let published = |rank| steps.data(rank, 0).slice(0..length);
            let operand = |rank| if rank == team.rank { self.input } else { published(rank) };
            reducer.combine_all(team.size, operand, self.output);
        }
        steps.finish(0, Peers::All);
    }
}
