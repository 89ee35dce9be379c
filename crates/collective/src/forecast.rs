//! What `select` and `two_level` would choose for a call, for `ferry explain`.
//!
//! The call is a plain form with a predefined operation, on ranks that are spread evenly over their hosts.

use crate::Algorithm::{self, Shared, TwoLevel};
use crate::shared::{SLOT_BYTES, moves, personalised};
use crate::two_level::HOSTS_A_MATE;
use crate::{Choices, Family};

/// A communicator's ranks.
#[derive(Clone, Copy)]
pub struct Layout {
    pub ranks: usize,
    pub hosts: usize,
    /// Whether each host's ranks have a shared area.
    pub has_area: bool,
    /// Whether they outnumber its processors.
    pub is_crowded: bool,
}

/// One algorithm's part in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub level: Level,
    pub ranks: usize,
    pub family: Family,
    pub algorithm: Algorithm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Whole,
    EachHost,
    Leaders,
}

impl Choices {
    /// `bytes` are those of one block for gather, scatter, allgather and alltoall, and of the whole buffer otherwise.
    /// The first step is the whole call, and those of its two levels follow if it takes them.
    pub fn forecast(&self, family: Family, bytes: usize, layout: Layout) -> Vec<Step> {
        let Layout { ranks, hosts, has_area, is_crowded } = layout;
        let whole = if family == Family::Allgather { bytes.saturating_mul(ranks) } else { bytes };
        let step = |level, family, bytes| {
            let (ranks, is_local) = match level {
                Level::Whole => (ranks, hosts == 1),
                Level::EachHost => (ranks.div_ceil(hosts), true),
                Level::Leaders => (hosts, false),
            };
            let usable = |algorithm: Algorithm| match (family, algorithm) {
                (_, TwoLevel) => false,
                _ if algorithm.is_shared() && !(has_area && is_local) => false,
                (Family::Scatter, Shared) => ranks <= personalised::MOST_RANKS,
                (Family::Alltoall, Shared) => ranks <= moves::ALLTOALL_RANKS,
                (Family::Scan, Shared) => bytes <= SLOT_BYTES,
                _ => true,
            };
            let is_crowded = is_crowded && is_local;
            Step { level, ranks, family, algorithm: self.choose(family, (ranks, is_crowded), bytes, usable) }
        };
        let has_two_levels = (2..ranks).contains(&hosts)
            && self.choose(family, (ranks, false), whole, |it| !it.is_shared()) == TwoLevel;
        let (local, leaders) =
            (|family, bytes| step(Level::EachHost, family, bytes), step(Level::Leaders, family, whole));
        let levels = match family {
            _ if !has_two_levels => None,
            Family::Barrier => Some(vec![leaders, local(Family::Bcast, 0)]),
            Family::Bcast => Some(vec![leaders, local(family, bytes)]),
            // Its blocks within a host count as varying.
            Family::Allgather => {
                Some(vec![local(Family::Gather, usize::MAX), leaders, local(Family::Bcast, whole)])
            }
            Family::Alltoall if hosts * hosts <= HOSTS_A_MATE * ranks => {
                Some(vec![local(family, usize::MAX)])
            }
            Family::Reduce if !self.reproducible => Some(vec![local(family, bytes), leaders]),
            Family::Allreduce if !self.reproducible => {
                Some(vec![local(Family::Reduce, bytes), leaders, local(Family::Bcast, bytes)])
            }
            _ => None,
        };
        match levels {
            Some(levels) => {
                [vec![Step { level: Level::Whole, ranks, family, algorithm: TwoLevel }], levels].concat()
            }
            None => vec![step(Level::Whole, family, whole)],
        }
    }
}
