//! The arguments on which all ranks of a collective must agree.

use std::fmt;

use ferry_datatype::{Operation, Region};

use crate::{Blocks, Call, Kind, Root};

/// `None` is an argument that the call lacks, or that may differ between ranks. It displays as those that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outline {
    pub kind: Kind,
    /// A `v` or `w` form, or an exclusive scan.
    variant: bool,
    root: Option<usize>,
    /// The inner `None` is a user's operation.
    operation: Option<Option<Operation>>,
    bytes: Option<usize>,
}

const KINDS: [(Kind, &str, &str); 11] = [
    (Kind::Barrier, "MPI_Barrier", ""),
    (Kind::Broadcast, "MPI_Bcast", ""),
    (Kind::Gather, "MPI_Gather", "MPI_Gatherv"),
    (Kind::Scatter, "MPI_Scatter", "MPI_Scatterv"),
    (Kind::Allgather, "MPI_Allgather", "MPI_Allgatherv"),
    (Kind::Alltoall, "MPI_Alltoall", "MPI_Alltoallv"),
    (Kind::Reduce, "MPI_Reduce", ""),
    (Kind::Allreduce, "MPI_Allreduce", ""),
    (Kind::ReduceScatter, "MPI_Reduce_scatter", ""),
    (Kind::Scan, "MPI_Scan", "MPI_Exscan"),
    (Kind::Neighbours, "a neighbourhood collective", ""),
];

impl Kind {
    pub fn name(self) -> &'static str {
        KINDS[self as usize].1
    }
}

impl Call {
    pub fn outline(&self) -> Outline {
        // A rank that gives no block of its own is the root, whose blocks are all there.
        let each = |own: Option<&Region>, all: &Blocks| match all.is_varying() {
            true => (true, None),
            false => (false, Some(own.map_or_else(|| all.bytes(0), Region::len))),
        };
        let (root, (variant, bytes)) = match self {
            Self::Barrier | Self::Neighbours { .. } => (None, (false, None)),
            Self::Broadcast { buffer, root } => (Some(root), (false, Some(buffer.len()))),
            Self::Gather { send, receive, root } => (Some(root), each(send.as_ref(), receive)),
            Self::Scatter { send, receive, root } => (Some(root), each(receive.as_ref(), send)),
            Self::Allgather { receive, .. } | Self::Alltoall { receive, .. } => (None, each(None, receive)),
            Self::Reduce { send, receive, root, .. } => {
                (Some(root), (false, Some(send.as_ref().unwrap_or(receive).len())))
            }
            Self::Allreduce { receive, .. } => (None, (false, Some(receive.len()))),
            Self::ReduceScatter { send, .. } => (None, (false, Some(send.len()))),
            Self::Scan { send, receive, inclusive, .. } => {
                (None, (!inclusive, Some(send.as_ref().unwrap_or(receive).len())))
            }
        };
        let root = root.and_then(|root| if let Root::Rank(rank) = root { Some(*rank) } else { None });
        Outline {
            kind: self.kind(),
            variant,
            root,
            operation: self.reducer().map(|it| it.operation()),
            bytes,
        }
    }
}

impl Outline {
    pub const WORDS: usize = 5;

    pub fn name(&self) -> &'static str {
        let (_, plain, variant) = KINDS[self.kind as usize];
        if self.variant { variant } else { plain }
    }

    /// The inner `None` is a user's.
    pub fn operation(&self) -> Option<Option<Operation>> {
        self.operation
    }

    /// The first thing on which they disagree.
    pub fn difference(all: &[Outline]) -> Option<&'static str> {
        let differ = |same: fn(&Outline, &Outline) -> bool| all.iter().any(|other| !same(&all[0], other));
        let differences = [
            ("call", differ(|one, other| one.name() == other.name())),
            ("root", differ(|one, other| one.root == other.root)),
            ("operation", differ(|one, other| one.operation == other.operation)),
            ("size", differ(|one, other| one.bytes == other.bytes)),
        ];
        differences.into_iter().find_map(|(name, differs)| differs.then_some(name))
    }

    pub fn to_words(self) -> [u64; Self::WORDS] {
        let word = |value: Option<usize>| value.map_or(0, |value| value as u64 + 1);
        let operation = self.operation.map(|it| it.map_or(Operation::ALL.len(), |it| it as usize));
        [self.kind as u64, self.variant.into(), word(self.root), word(operation), word(self.bytes)]
    }

    pub fn from_words([kind, variant, root, operation, bytes]: [u64; Self::WORDS]) -> Self {
        let value = |word: u64| (word as usize).checked_sub(1);
        Self {
            kind: KINDS[kind as usize % KINDS.len()].0,
            variant: variant != 0,
            root: value(root),
            operation: value(operation).map(|index| Operation::ALL.get(index).copied()),
            bytes: value(bytes),
        }
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.root.map(|root| format!("root {root}")),
            self.operation.map(|it| it.map_or("a user's operation", Operation::name).into()),
            self.bytes.map(|bytes| format!("{bytes} bytes")),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_outline_survives_the_journey() {
        for (kind, ..) in KINDS {
            for operation in [None, Some(None), Some(Some(Operation::Sum))] {
                let outline = Outline { kind, variant: true, root: Some(0), operation, bytes: None };
                assert_eq!(Outline::from_words(outline.to_words()), outline);
            }
        }
    }
}
