//! Decoding: a constructor's arguments, in the lists of `MPI_Type_get_contents`.

use crate::{Constructor, Counts, Datatype, Distribution, F90, Order};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combiner {
    Named,
    Dup,
    Contiguous,
    Vector,
    Hvector,
    Indexed,
    Hindexed,
    IndexedBlock,
    HindexedBlock,
    Struct,
    Subarray,
    Darray,
    F90Real,
    F90Complex,
    F90Integer,
    Resized,
}

/// An `int` argument. Constants stay symbolic, because their values depend on the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Integer {
    Value(i64),
    Order(Order),
    Distribution(Distribution),
    DefaultDarg,
    Undefined,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents<'a> {
    pub combiner: Combiner,
    pub integers: Vec<Integer>,
    pub addresses: Vec<isize>,
    pub large_counts: Vec<i64>,
    pub types: &'a [Datatype],
}

impl Datatype {
    pub fn contents(&self) -> Contents<'_> {
        let (integers, addresses, large_counts) = Default::default();
        let contents = Contents { combiner: Combiner::Named, integers, addresses, large_counts, types: &[] };
        let mut lists = Lists { contents, large: self.counts() == Counts::Large };
        if let Some(constructor) = self.constructor() {
            lists.contents.types = constructor.types();
            lists.contents.combiner = lists.describe(constructor);
        }
        lists.contents
    }
}

/// Sorts arguments into the lists. A large-count constructor's counts and addresses share one.
struct Lists<'a> {
    contents: Contents<'a>,
    large: bool,
}

impl Lists<'_> {
    fn describe(&mut self, constructor: &Constructor) -> Combiner {
        match constructor {
            Constructor::Dup { .. } => Combiner::Dup,
            Constructor::Contiguous { count, .. } => {
                self.counts(&[*count]);
                Combiner::Contiguous
            }
            Constructor::Vector { count, length, stride, .. } => {
                self.counts(&[*count, *length]).indices(&[*stride]);
                Combiner::Vector
            }
            Constructor::Hvector { count, length, stride, .. } => {
                self.counts(&[*count, *length]).addresses(&[*stride]);
                Combiner::Hvector
            }
            Constructor::Indexed { lengths, displacements, .. } => {
                self.counts(&[lengths.len()]).counts(lengths).indices(displacements);
                Combiner::Indexed
            }
            Constructor::Hindexed { lengths, displacements, .. } => {
                self.counts(&[lengths.len()]).counts(lengths).addresses(displacements);
                Combiner::Hindexed
            }
            Constructor::IndexedBlock { length, displacements, .. } => {
                self.counts(&[displacements.len(), *length]).indices(displacements);
                Combiner::IndexedBlock
            }
            Constructor::HindexedBlock { length, displacements, .. } => {
                self.counts(&[displacements.len(), *length]).addresses(displacements);
                Combiner::HindexedBlock
            }
            Constructor::Struct { lengths, displacements, .. } => {
                self.counts(&[lengths.len()]).counts(lengths).addresses(displacements);
                Combiner::Struct
            }
            Constructor::Subarray { array, .. } => {
                self.integers([value(array.sizes.len())]).counts(&array.sizes).counts(&array.subsizes);
                self.counts(&array.starts).integers([Integer::Order(array.order)]);
                Combiner::Subarray
            }
            Constructor::Darray { array, .. } => {
                self.integers([array.size, array.rank, array.gsizes.len()].map(value)).counts(&array.gsizes);
                self.integers(array.distributions.iter().copied().map(Integer::Distribution));
                self.integers(array.dargs.iter().map(|darg| darg.map_or(Integer::DefaultDarg, value)));
                self.integers(array.psizes.iter().copied().map(value))
                    .integers([Integer::Order(array.order)]);
                Combiner::Darray
            }
            Constructor::Resized { lower_bound, extent, .. } => {
                self.addresses(&[*lower_bound, *extent]);
                Combiner::Resized
            }
            Constructor::F90 { kind, .. } => {
                let (combiner, arguments) = match *kind {
                    F90::Real { precision, range } => (Combiner::F90Real, &[precision, range][..]),
                    F90::Complex { precision, range } => (Combiner::F90Complex, &[precision, range][..]),
                    F90::Integer { range } => (Combiner::F90Integer, &[Some(range)][..]),
                };
                self.integers(
                    arguments.iter().map(|n| n.map_or(Integer::Undefined, |n| Integer::Value(n.into()))),
                );
                self.contents.types = &[];
                combiner
            }
        }
    }

    fn integers(&mut self, integers: impl IntoIterator<Item = Integer>) -> &mut Self {
        self.contents.integers.extend(integers);
        self
    }

    fn counts(&mut self, counts: &[usize]) -> &mut Self {
        self.numbers(counts.iter().map(|&count| count as i64))
    }

    fn indices(&mut self, indices: &[isize]) -> &mut Self {
        self.numbers(indices.iter().map(|&index| index as i64))
    }

    fn addresses(&mut self, addresses: &[isize]) -> &mut Self {
        if self.large {
            return self.indices(addresses);
        }
        self.contents.addresses.extend(addresses);
        self
    }

    fn numbers(&mut self, numbers: impl Iterator<Item = i64>) -> &mut Self {
        if !self.large {
            return self.integers(numbers.map(Integer::Value));
        }
        self.contents.large_counts.extend(numbers);
        self
    }
}

fn value(count: usize) -> Integer {
    Integer::Value(count as i64)
}
