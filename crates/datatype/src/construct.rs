//! The constructors of derived datatypes.

use crate::datatype::Origin;
use crate::shape::{Shape, scale};
use crate::signature::Signature;
use crate::{Constructor, Counts, Datatype, Error, F90, MAX_DEPTH};

impl Datatype {
    pub fn new(constructor: Constructor, counts: Counts) -> Result<Datatype, Error> {
        let depth = 1 + constructor.types().iter().map(|old| old.node().depth).max().unwrap_or(0);
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let shape = constructor.shape()?;
        let signature = Signature::of(
            constructor.members(shape.plan.size).map(|(count, old)| (count, &old.node().signature)),
        );
        Datatype::derive(shape, signature, depth, Origin::Constructed(Box::new(constructor), counts))
    }

    pub fn contiguous(count: usize, old: &Datatype) -> Result<Datatype, Error> {
        Datatype::new(Constructor::Contiguous { count, old: old.clone() }, Counts::Int)
    }

    pub fn vector(count: usize, length: usize, stride: isize, old: &Datatype) -> Result<Datatype, Error> {
        Datatype::new(Constructor::Vector { count, length, stride, old: old.clone() }, Counts::Int)
    }

    /// A struct of (length, displacement in bytes, type) blocks.
    pub fn structure(blocks: impl IntoIterator<Item = (usize, isize, Datatype)>) -> Result<Datatype, Error> {
        let (lengths, displacements, types) = blocks.into_iter().collect();
        Datatype::new(Constructor::Struct { lengths, displacements, types }, Counts::Int)
    }

    pub fn resized(lower_bound: isize, extent: isize, old: &Datatype) -> Result<Datatype, Error> {
        Datatype::new(Constructor::Resized { lower_bound, extent, old: old.clone() }, Counts::Int)
    }

    /// The type of a Fortran kind.
    pub fn f90(kind: F90) -> Result<Datatype, Error> {
        Datatype::new(Constructor::F90 { kind, old: kind.basic()?.into() }, Counts::Int)
    }

    /// The shape of `length` consecutive items.
    fn block(&self, length: usize) -> Result<Shape, Error> {
        self.node().shape.repeated(length, self.extent())
    }
}

macro_rules! types {
    ($constructor:expr, $slice:path) => {
        match $constructor {
            Constructor::Struct { types, .. } => types,
            Constructor::Dup { old }
            | Constructor::Contiguous { old, .. }
            | Constructor::Vector { old, .. }
            | Constructor::Hvector { old, .. }
            | Constructor::Indexed { old, .. }
            | Constructor::Hindexed { old, .. }
            | Constructor::IndexedBlock { old, .. }
            | Constructor::HindexedBlock { old, .. }
            | Constructor::Subarray { old, .. }
            | Constructor::Darray { old, .. }
            | Constructor::F90 { old, .. }
            | Constructor::Resized { old, .. } => $slice(old),
        }
    };
}

impl Constructor {
    /// The datatypes among the arguments.
    pub fn types(&self) -> &[Datatype] {
        types!(self, std::slice::from_ref)
    }

    pub(crate) fn types_mut(&mut self) -> &mut [Datatype] {
        types!(self, std::slice::from_mut)
    }

    /// The type signature of a result of `size` bytes, as (count, type), without the members that hold no data.
    pub(crate) fn members(&self, size: usize) -> impl Iterator<Item = (usize, &Datatype)> {
        let with_data = self.types().iter().enumerate().filter(|(_, old)| old.size() > 0);
        let counted = with_data.map(move |(index, old)| match self {
            Self::Struct { lengths, .. } => (lengths[index], old),
            _ => (size / old.size(), old),
        });
        counted.filter(|&(count, _)| count > 0)
    }

    fn shape(&self) -> Result<Shape, Error> {
        match self {
            Self::Dup { old } | Self::F90 { old, .. } => old.block(1),
            Self::Contiguous { count, old } => old.block(*count),
            Self::Vector { count, length, stride, old } => {
                let stride = if *count > 1 { scale(*stride, old.extent())? } else { 0 };
                old.block(*length)?.repeated(*count, stride)
            }
            Self::Hvector { count, length, stride, old } => old.block(*length)?.repeated(*count, *stride),
            Self::Indexed { lengths, displacements, old } => {
                one_each(lengths.len(), displacements)?;
                blocks(displacements, old.extent(), |index| old.block(lengths[index]))
            }
            Self::Hindexed { lengths, displacements, old } => {
                one_each(lengths.len(), displacements)?;
                blocks(displacements, 1, |index| old.block(lengths[index]))
            }
            Self::IndexedBlock { length, displacements, old } => {
                let block = old.block(*length)?;
                blocks(displacements, old.extent(), |_| Ok(block.clone()))
            }
            Self::HindexedBlock { length, displacements, old } => {
                let block = old.block(*length)?;
                blocks(displacements, 1, |_| Ok(block.clone()))
            }
            Self::Struct { lengths, displacements, types } => {
                one_each(lengths.len(), displacements)?;
                one_each(types.len(), displacements)?;
                blocks(displacements, 1, |index| types[index].block(lengths[index]))
            }
            Self::Subarray { array, old } => array.shape(&old.node().shape, old.extent()),
            Self::Darray { array, old } => array.shape(&old.node().shape, old.extent()),
            Self::Resized { lower_bound, extent, old } => old.block(1)?.resized(*lower_bound, *extent),
        }
    }
}

fn blocks(
    displacements: &[isize],
    unit: isize,
    block: impl Fn(usize) -> Result<Shape, Error>,
) -> Result<Shape, Error> {
    Shape::join(displacements.iter().enumerate().map(|(index, &at)| block(index)?.shifted(scale(at, unit)?)))
}

fn one_each(blocks: usize, displacements: &[isize]) -> Result<(), Error> {
    if blocks == displacements.len() {
        return Ok(());
    }
    Err(Error::Argument(format!("{blocks} blocks have {} displacements; give one each", displacements.len())))
}
