//! Which algorithm runs. A choice rests only on what every rank knows, so all make the same one.

use std::str::FromStr;

use Algorithm::*;
use Entry::*;

use crate::shared::{FLAT_RANKS, FLAT_RANKS_IF_CROWDED};

/// What the settings say about collectives. It must be the same on every rank.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    forced: [Option<Algorithm>; Family::ALL.len()],
    /// Keeps the placement out of the order of reductions.
    pub reproducible: bool,
}

/// Collectives that choose among the same algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Binomial,
    Bruck,
    Chain,
    Dissemination,
    Doubling,
    Halving,
    Linear,
    Pairwise,
    Pipeline,
    Ring,
    Shared,
    SharedRoot,
    SharedSlices,
    TwoLevel,
}

#[derive(Debug, thiserror::Error)]
pub enum UnknownChoice {
    #[error("`{item}` is not COLLECTIVE=ALGORITHM, where COLLECTIVE is one of {known}")]
    Family { item: String, known: String },
    #[error("{family} has no algorithm `{name}`; it has {known}")]
    Algorithm { family: &'static str, name: String, known: String },
}

/// An algorithm, with the most ranks and the most bytes for which it is chosen.
#[derive(Clone, Copy)]
enum Entry {
    Row(Algorithm, usize, usize),
    /// Only for ranks that take turns on one host's processors, where each round costs a turn of every rank.
    Crowded(Algorithm, usize, usize),
}

const ANY: usize = usize::MAX;
const KIB: usize = 1024;

impl Family {
    pub const ALL: [Self; 10] = [
        Self::Barrier,
        Self::Bcast,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
        Self::Reduce,
        Self::Allreduce,
        Self::ReduceScatter,
        Self::Scan,
    ];

    /// The first row that fits, and that the team can run, wins. The bytes are those of one block for
    /// gather, scatter and alltoall, and of the whole buffer otherwise.
    #[inline]
    const fn rows(self) -> &'static [Entry] {
        match self {
            Self::Barrier => &[
                Row(Shared, FLAT_RANKS, ANY),
                Crowded(Shared, FLAT_RANKS_IF_CROWDED, ANY),
                Row(SharedRoot, ANY, ANY),
                Row(TwoLevel, ANY, ANY),
                Row(Dissemination, 4, ANY),
                Crowded(Linear, 256, ANY),
                Row(Dissemination, ANY, ANY),
            ],
            Self::Bcast => &[
                Row(Shared, ANY, ANY),
                Row(TwoLevel, ANY, ANY),
                Row(Binomial, 2, ANY),
                Row(Binomial, ANY, 256 * KIB),
                Row(Chain, 8, ANY),
                Row(Pipeline, ANY, ANY),
            ],
            Self::Gather => &[
                Row(Shared, ANY, ANY),
                Row(Linear, 8, ANY),
                Row(Binomial, ANY, 2 * KIB),
                Row(Linear, ANY, ANY),
            ],
            Self::Scatter => &[
                Row(Shared, ANY, ANY),
                Row(Linear, 8, ANY),
                Row(Binomial, ANY, 2 * KIB),
                Row(Linear, ANY, ANY),
            ],
            Self::Allgather => &[
                Row(Shared, ANY, ANY),
                Row(TwoLevel, ANY, ANY),
                Row(Bruck, ANY, 512 * KIB),
                Row(Ring, ANY, ANY),
            ],
            Self::Alltoall => &[
                Row(Shared, 1024, ANY),
                Row(TwoLevel, ANY, KIB),
                Row(Pairwise, 8, ANY),
                Row(Bruck, ANY, 256),
                Row(Pairwise, ANY, ANY),
            ],
            Self::Reduce => &[
                Row(Shared, 3, ANY),
                Row(Shared, ANY, 8 * KIB),
                Row(SharedSlices, ANY, ANY),
                Row(TwoLevel, ANY, ANY),
                Row(Binomial, 4, ANY),
                Row(Binomial, ANY, 256 * KIB),
                Row(Pairwise, 256, ANY),
                Row(Binomial, ANY, ANY),
            ],
            Self::Allreduce => &[
                Row(Shared, 2, ANY),
                Row(Shared, FLAT_RANKS, KIB),
                Crowded(Shared, FLAT_RANKS_IF_CROWDED, 128),
                Row(SharedRoot, ANY, KIB),
                Row(SharedSlices, ANY, ANY),
                Row(TwoLevel, ANY, ANY),
                Row(Doubling, 2, 256 * KIB),
                Row(Doubling, 4, 16 * KIB),
                Crowded(Linear, 256, 4 * KIB),
                Row(Doubling, ANY, 16 * KIB),
                Row(Halving, 2, ANY),
                Row(Pairwise, 16, ANY),
                Row(Halving, ANY, 1024 * KIB),
                Row(Pairwise, 256, ANY),
                Row(Halving, ANY, ANY),
            ],
            Self::ReduceScatter => &[
                Row(Shared, FLAT_RANKS, ANY),
                Crowded(Shared, FLAT_RANKS_IF_CROWDED, ANY),
                Row(SharedSlices, ANY, ANY),
                Row(Pairwise, 8, ANY),
                Row(Binomial, ANY, 64 * KIB),
                Row(Pairwise, ANY, ANY),
            ],
            Self::Scan => &[
                Row(Shared, 4, 64 * KIB),
                Row(Shared, FLAT_RANKS, KIB),
                Crowded(Shared, FLAT_RANKS_IF_CROWDED, KIB),
                Row(Doubling, ANY, ANY),
            ],
        }
    }

    pub fn algorithms(self) -> Vec<Algorithm> {
        let mut algorithms: Vec<_> = self.rows().iter().map(|(Row(it, ..) | Crowded(it, ..))| *it).collect();
        algorithms.sort_by_key(|algorithm| algorithm.name());
        algorithms.dedup();
        algorithms
    }

    fn algorithm(self, name: &str) -> Result<Algorithm, UnknownChoice> {
        let algorithms = self.algorithms();
        algorithms.iter().copied().find(|algorithm| algorithm.name() == name).ok_or_else(|| {
            let known = algorithms.into_iter().map(Algorithm::name).collect::<Vec<_>>().join(", ");
            UnknownChoice::Algorithm { family: self.name(), name: name.into(), known }
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Bcast => "bcast",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Allgather => "allgather",
            Self::Alltoall => "alltoall",
            Self::Reduce => "reduce",
            Self::Allreduce => "allreduce",
            Self::ReduceScatter => "reduce_scatter",
            Self::Scan => "scan",
        }
    }
}

impl Algorithm {
    #[inline]
    pub(crate) fn is_shared(self) -> bool {
        matches!(self, Shared | SharedRoot | SharedSlices)
    }

    pub fn name(self) -> &'static str {
        match self {
            Binomial => "binomial",
            Bruck => "bruck",
            Chain => "chain",
            Dissemination => "dissemination",
            Doubling => "doubling",
            Halving => "halving",
            Linear => "linear",
            Pairwise => "pairwise",
            Pipeline => "pipeline",
            Ring => "ring",
            Shared => "shared",
            SharedRoot => "shared_root",
            SharedSlices => "shared_slices",
            TwoLevel => "two_level",
        }
    }
}

impl Choices {
    /// The forced algorithm if it is `usable`, or else the table's.
    #[inline(always)]
    pub(crate) fn choose(
        &self,
        family: Family,
        (ranks, is_crowded): (usize, bool),
        bytes: usize,
        usable: impl Fn(Algorithm) -> bool,
    ) -> Algorithm {
        if let Some(forced) = self.forced[family as usize].filter(|&forced| usable(forced)) {
            return forced;
        }
        let suits = |&entry: &Entry| {
            let (Row(algorithm, most_ranks, most_bytes) | Crowded(algorithm, most_ranks, most_bytes)) = entry;
            let fits = ranks <= most_ranks && bytes <= most_bytes && (is_crowded || matches!(entry, Row(..)));
            (fits && usable(algorithm)).then_some(algorithm)
        };
        family.rows().iter().find_map(suits).expect("a family's last row suits every call")
    }
}

/// Reads a list such as `allreduce=halving, bcast=binomial`.
impl FromStr for Choices {
    type Err = UnknownChoice;

    fn from_str(text: &str) -> Result<Self, UnknownChoice> {
        let mut choices = Self::default();
        for item in text.to_lowercase().split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let known = || Family::ALL.map(Family::name).join(", ");
            let unknown = || UnknownChoice::Family { item: item.into(), known: known() };
            let (family, name) = item.split_once('=').ok_or_else(unknown)?;
            let family = Family::ALL.into_iter().find(|f| f.name() == family.trim()).ok_or_else(unknown)?;
            choices.forced[family as usize] = Some(family.algorithm(name.trim())?);
        }
        Ok(choices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forced_algorithm_wins_where_it_can_run() {
        let choices: Choices = " Allreduce = HALVING ,bcast=shared,".parse().unwrap();
        assert_eq!(choices.choose(Family::Allreduce, (4, false), 8, |_| true), Halving);
        assert_eq!(choices.choose(Family::Bcast, (4, false), 8, |a| a != Shared && a != TwoLevel), Binomial);
    }

    #[test]
    fn a_bad_name_lists_the_good_ones() {
        let error = |text: &str| text.parse::<Choices>().unwrap_err().to_string();
        assert_eq!(error("scatter=ring"), "scatter has no algorithm `ring`; it has binomial, linear, shared");
        assert!(error("ring").contains("one of barrier, bcast"));
    }
}
