//! Cartesian grids. Ranks are numbered with the last axis changing fastest.

use super::{Topology, lacks};
use crate::{Comm, Error, ErrorClass, Group, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub periodic: bool,
}

#[derive(Debug)]
pub struct Grid {
    pub axes: Vec<Axis>,
}

impl Comm {
    /// How many of the ranks a grid of these axes would take.
    pub fn grid_size(&self, axes: &[Axis]) -> Result<u32> {
        if let Some(at) = axes.iter().position(|axis| axis.len == 0) {
            return Err(Error::new(
                ErrorClass::Dims,
                format!("dims[{at}] is 0; fill it in with MPI_Dims_create"),
            ));
        }
        self.fit(axes.iter().try_fold(1usize, |size, axis| size.checked_mul(axis.len)))
    }

    /// Ranks past the grid's size get `None`.
    pub fn create_grid(&self, axes: Vec<Axis>) -> Result<Option<Comm>> {
        self.lay_out(self.grid_size(&axes)?, Topology::Grid(Grid { axes }))
    }

    pub fn grid(&self) -> Result<&Grid> {
        match self.topology().map(|topology| &**topology) {
            Some(Topology::Grid(grid)) => Ok(grid),
            _ => Err(lacks("a Cartesian topology", "MPI_Cart_create")),
        }
    }

    /// The ranks that differ from this one only along the kept axes.
    pub fn subgrid(&self, keep: &[bool]) -> Result<Comm> {
        let grid = self.grid()?;
        let (mut members, mut rank) = (vec![0], 0);
        for ((axis, at), keep) in grid.axes.iter().zip(grid.coordinates(self.rank())).zip(keep) {
            let steps = if *keep { 0..axis.len } else { at..at + 1 };
            rank = rank * steps.len() + at - steps.start;
            members = members
                .iter()
                .flat_map(|before| steps.clone().map(move |step| before * axis.len + step))
                .collect();
        }
        let group: Group = members.iter().map(|member| self.group().peer(*member as u32)).collect();
        let axes = grid.axes.iter().zip(keep).filter(|(_, keep)| **keep).map(|(axis, _)| *axis).collect();
        self.barrier()?;
        let context = self.runtime().bind(self.next_context(0), &group);
        let comm = Comm::new(self.runtime(), context, group, rank as u32)?;
        Ok(comm.with_topology(Some(Topology::Grid(Grid { axes }).into())))
    }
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
