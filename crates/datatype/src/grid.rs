//! Parts of multi-dimensional arrays: subarrays and distributed arrays.

use crate::Error;
use crate::shape::{Shape, multiply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    C,
    Fortran,
}

/// A box within an array. Each list has one entry a dimension.
#[derive(Clone, Debug)]
pub struct Subarray {
    pub sizes: Vec<usize>,
    pub subsizes: Vec<usize>,
    pub starts: Vec<usize>,
    pub order: Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    None,
    Block,
    Cyclic,
}

/// One process's share of an array that is dealt over a row-major grid. Each list has one entry a dimension.
#[derive(Clone, Debug)]
pub struct Darray {
    pub size: usize,
    pub rank: usize,
    pub gsizes: Vec<usize>,
    pub distributions: Vec<Distribution>,
    /// Block lengths; `None` is the distribution's default.
    pub dargs: Vec<Option<usize>>,
    pub psizes: Vec<usize>,
    pub order: Order,
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(Error::Argument(format!($($message)*)));
        }
    };
}

impl Subarray {
    pub(crate) fn shape(&self, item: &Shape, extent: isize) -> Result<Shape, Error> {
        check_dimensions(self.sizes.len(), &[self.subsizes.len(), self.starts.len()])?;
        nest(&self.sizes, self.order, (item, extent), |i, row, stride| {
            let (size, subsize, start) = (self.sizes[i], self.subsizes[i], self.starts[i]);
            require!(
                subsize <= size,
                "array_of_subsizes[{i}] is {subsize}, more than the array's size, {size}"
            );
            require!(
                start <= size - subsize,
                "array_of_starts[{i}] is {start}, so {subsize} elements end past the array's size, {size}"
            );
            row.repeated(subsize, stride)?.shifted(multiply(start, stride)?)
        })
    }
}

impl Darray {
    pub(crate) fn shape(&self, item: &Shape, extent: isize) -> Result<Shape, Error> {
        let Darray { size, rank, psizes, .. } = self;
        check_dimensions(self.gsizes.len(), &[self.distributions.len(), self.dargs.len(), psizes.len()])?;
        require!(rank < size, "rank is {rank}, but must be less than size, {size}");
        let grid = psizes.iter().try_fold(1, |product: usize, &each| product.checked_mul(each));
        require!(grid == Some(*size), "array_of_psizes is {psizes:?}, whose product must be size, {size}");
        let mut coordinates = vec![0; psizes.len()];
        let mut rest = *rank;
        for (coordinate, processes) in coordinates.iter_mut().zip(psizes).rev() {
            (*coordinate, rest) = (rest % processes, rest / processes);
        }
        nest(&self.gsizes, self.order, (item, extent), |i, row, stride| {
            deal(row, stride, self.gsizes[i], self.block_length(i)?, coordinates[i], psizes[i])
        })
    }

    /// Every distribution is a cyclic one with some block length.
    fn block_length(&self, i: usize) -> Result<usize, Error> {
        let (size, processes) = (self.gsizes[i], self.psizes[i]);
        let least = size.div_ceil(processes);
        let length = match (self.distributions[i], self.dargs[i]) {
            (Distribution::None, _) => size,
            (Distribution::Block, None) => least,
            (Distribution::Cyclic, None) => 1,
            (distribution, Some(length)) => {
                require!(
                    length > 0,
                    "array_of_dargs[{i}] is 0; use a positive length or MPI_DISTRIBUTE_DFLT_DARG"
                );
                require!(
                    distribution == Distribution::Cyclic || length >= least,
                    "array_of_dargs[{i}] is {length}, but {processes} blocks need {least} each to hold {size}"
                );
                length
            }
        };
        Ok(length.min(size).max(1))
    }
}

fn check_dimensions(dimensions: usize, others: &[usize]) -> Result<(), Error> {
    require!(dimensions > 0, "ndims is 0, but an array has at least one dimension");
    require!(others.iter().all(|&other| other == dimensions), "each list needs {dimensions} entries");
    Ok(())
}

/// Applies `select(dimension, row, stride)` from the fastest dimension out. The bounds are the whole array's.
fn nest(
    sizes: &[usize],
    order: Order,
    (item, extent): (&Shape, isize),
    select: impl Fn(usize, &Shape, isize) -> Result<Shape, Error>,
) -> Result<Shape, Error> {
    let (mut shape, mut stride) = (item.clone(), extent);
    for step in 0..sizes.len() {
        let dimension = if order == Order::C { sizes.len() - 1 - step } else { step };
        shape = select(dimension, &shape, stride)?;
        stride = multiply(sizes[dimension], stride)?;
    }
    shape.resized(0, stride)
}

/// The rows that one of `processes` gets when `size` rows are dealt in blocks of `length`.
fn deal(
    row: &Shape,
    stride: isize,
    size: usize,
    length: usize,
    coordinate: usize,
    processes: usize,
) -> Result<Shape, Error> {
    let (blocks, remainder) = (size / length, size % length);
    let own = blocks.saturating_sub(coordinate).div_ceil(processes);
    let mut parts = Vec::new();
    if own > 0 {
        let cycle = if own > 1 { multiply(length * processes, stride)? } else { 0 };
        let whole = row.repeated(length, stride)?.repeated(own, cycle)?;
        parts.push(whole.shifted(multiply(coordinate * length, stride)?));
    }
    if blocks % processes == coordinate {
        parts.push(row.repeated(remainder, stride)?.shifted(multiply(blocks * length, stride)?));
    }
    Shape::join(parts)
}
