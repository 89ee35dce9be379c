//! A state dump: what a rank waits for and what it holds. Every rank in it is a rank of the whole job.

use std::collections::BTreeSet;

use ferry_bootstrap::frame;
use ferry_progress::Doubt;
use ferry_protocol::PeerId;
use serde::{Deserialize, Serialize};

use crate::site::{Lines, Site};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct StateDump {
    pub rank: PeerId,
    /// One for each thread that has waited for a while.
    pub waits: Vec<Wait>,
    /// The first few from each sender.
    pub unreceived: Vec<Unmatched>,
    /// The window locks that it has, by context and target.
    pub holds: Vec<(u64, PeerId)>,
    /// The first few partitioned sends with partitions that are not ready, by receiver and tag.
    pub unready: Vec<(PeerId, u32)>,
    /// What is left of its budget for unexpected messages, once that has grown as far as it may.
    pub spare: usize,
    /// Whether the user has set the budget, which then cannot grow.
    pub budget_is_set: bool,
    pub packets: u64,
    pub doubt: Option<Doubt>,
    /// Whether it only keeps the place of a rank that has died.
    pub is_dead: bool,
    /// Only in a census, and only if it has long been so.
    pub idle: Option<Idle>,
}

/// A rank that neither communicates nor works.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Idle {
    pub seconds: u64,
    /// Whether no thread but the waiting ones will make a call.
    pub is_only_caller: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Wait {
    pub call: String,
    pub site: Option<Site>,
    /// Only for `ferry status`.
    pub stack: Vec<Site>,
    /// Whether it is a loop of tests or probes. Its needs are then all that the rank has pending.
    pub polls: bool,
    /// The first few.
    pub needs: Vec<Need>,
    pub unlisted_needs: usize,
    /// Whether it waits for the other ranks to call `MPI_Finalize`.
    pub finalizing: bool,
    pub seconds: u64,
}

/// Something that must happen for a wait to end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Need {
    pub place: Place,
    pub what: What,
}

/// A communicator or a window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    pub context: u64,
    pub name: String,
    /// Whether it still exists. If not, its group is unknown, and a source is only a rank within it.
    pub is_live: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum What {
    /// `rts` is the engine's id for it, if buffering would end it.
    Send {
        to: PeerId,
        tag: u32,
        bytes: usize,
        rts: Option<u32>,
    },
    /// A receive, or a probe, which has no `room`.
    Receive {
        from: Option<PeerId>,
        tag: Option<u32>,
        room: Option<usize>,
    },
    /// `arguments` are unknown for one that runs in the background.
    Collective {
        arguments: Option<String>,
        members: Members,
    },
    Lock {
        target: PeerId,
    },
}

/// A message that no receive has asked for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Unmatched {
    pub place: Place,
    pub from: PeerId,
    pub tag: u32,
    pub bytes: usize,
    /// The sender's id for it and the cost of buffering it, while the sender waits.
    pub rts: Option<(u32, usize)>,
}

/// A list of ranks, as evenly spaced runs: the first, the step, and how many.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Members(Vec<(PeerId, u32, u32)>);

impl StateDump {
    /// Reads what a wave or a census has gathered, with each rank's at its own index.
    pub fn decode_all(mut bytes: &[u8]) -> Vec<Self> {
        let mut dumps: Vec<Self> = std::iter::from_fn(|| frame::decode(&mut bytes).ok()?).collect();
        let alive: BTreeSet<_> = dumps.iter().map(|dump| dump.rank).collect();
        let dead = (0..alive.last().copied().unwrap_or(0)).filter(|rank| !alive.contains(rank));
        dumps.extend(dead.map(|rank| Self { rank, is_dead: true, ..Self::default() }));
        dumps.sort_by_key(|dump| dump.rank);
        dumps
    }

    pub fn needs(&self) -> impl Iterator<Item = (&Wait, &Need)> {
        self.waits.iter().flat_map(|wait| wait.needs.iter().map(move |need| (wait, need)))
    }

    pub fn is_finalizing(&self) -> bool {
        self.waits.iter().any(|wait| wait.finalizing)
    }
}

/// The lines of the calls that ranks wait in.
pub(super) fn lines_of<'a>(dumps: impl IntoIterator<Item = &'a StateDump>) -> Lines {
    Lines::find(dumps.into_iter().flat_map(|it| &it.waits).flat_map(|wait| &wait.site))
}

impl Members {
    pub fn iter(&self) -> impl Iterator<Item = PeerId> {
        let run = |&(first, step, count): &(PeerId, u32, u32)| {
            (0..count).map(move |at| first.wrapping_add(step.wrapping_mul(at)))
        };
        self.0.iter().flat_map(run)
    }
}

impl FromIterator<PeerId> for Members {
    fn from_iter<I: IntoIterator<Item = PeerId>>(peers: I) -> Self {
        let mut runs: Vec<(PeerId, u32, u32)> = Vec::new();
        for peer in peers {
            match runs.last_mut() {
                Some((first, step, count @ 1)) => (*step, *count) = (peer.wrapping_sub(*first), 2),
                Some((first, step, count)) if peer == first.wrapping_add(step.wrapping_mul(*count)) => {
                    *count += 1
                }
                _ => runs.push((peer, 0, 1)),
            }
        }
        Self(runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_come_back_as_they_went_in() {
        let peers = [9, 7, 5, 3, 0, 1, 2, 100];
        let members: Members = peers.into_iter().collect();
        assert_eq!((members.iter().collect::<Vec<_>>(), members.0.len()), (peers.into(), 3));
    }
}
