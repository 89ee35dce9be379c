//! Cartesian grids. Ranks are numbered with the last axis changing fastest.

use crate::{Error, ErrorClass, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub periodic: bool,
}

#[derive(Debug)]
pub struct Grid {
    pub axes: Vec<Axis>,
}

impl Grid {
    pub fn coordinates(&self, rank: u32) -> Vec<usize> {
        (0..self.axes.len()).map(|axis| self.coordinate(rank, axis)).collect()
    }

    pub fn rank_at(&self, coordinates: &[i32]) -> Result<u32> {
        self.axes.iter().zip(coordinates).enumerate().try_fold(0, |rank, (index, (axis, at))| {
            let outside = || {
                format!("coords[{index}] is {at}, but that axis has length {} and is not periodic", axis.len)
            };
            let at = axis.wrap((*at).into()).ok_or_else(|| Error::new(ErrorClass::Arg, outside()))?;
            Ok(rank * axis.len as u32 + at as u32)
        })
    }

    /// The rank so many steps along an axis, unless that is past the edge.
    pub fn step(&self, rank: u32, axis: usize, steps: i64) -> Option<u32> {
        let (from, stride) = (self.coordinate(rank, axis), self.stride(axis));
        let to = self.axes[axis].wrap(from as i64 + steps)?;
        Some((rank as usize - from * stride + to * stride) as u32)
    }

    pub(super) fn neighbours(&self, rank: u32) -> Vec<Option<u32>> {
        (0..self.axes.len()).flat_map(|axis| [-1, 1].map(|steps| self.step(rank, axis, steps))).collect()
    }

    fn coordinate(&self, rank: u32, axis: usize) -> usize {
        rank as usize / self.stride(axis) % self.axes[axis].len
    }

    fn stride(&self, axis: usize) -> usize {
        self.axes[axis + 1..].iter().map(|axis| axis.len).product()
    }
}

impl Axis {
    fn wrap(self, at: i64) -> Option<usize> {
        let wrapped = at.rem_euclid(self.len as i64);
        (self.periodic || wrapped == at).then_some(wrapped as usize)
    }
}
