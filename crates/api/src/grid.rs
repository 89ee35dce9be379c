//! Cartesian grids.

use std::ops::Deref;

use crate::{Comm, Error, Result, observed};

/// One direction of a [`Grid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    len: Option<usize>,
    periodic: bool,
}

/// A communicator whose ranks lie on a grid of `D` axes, numbered with the last axis changing fastest.
///
/// ```
/// use ferry::Axis;
///
/// ferry::run_on(4, |world| {
///     let grid = world.grid([Axis::BOUNDED, Axis::PERIODIC])?;
///     assert_eq!(grid.shape(), [2, 2]);
///     // Past an edge there is no neighbour, and sending or receiving does nothing.
///     let mut above = usize::MAX;
///     grid.to(grid.neighbour(0, 1)).send_receive(&grid.rank(), grid.from(grid.neighbour(0, -1)), &mut above)?;
///     assert_eq!(above, grid.rank().checked_sub(2).unwrap_or(usize::MAX));
///     Ok(())
/// })?;
/// # Ok::<(), ferry::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Grid<const D: usize>(Comm);

impl Axis {
    /// An axis with two ends, whose length Ferry chooses.
    pub const BOUNDED: Self = Self { len: None, periodic: false };
    /// An axis that wraps round, whose length Ferry chooses.
    pub const PERIODIC: Self = Self { len: None, periodic: true };

    /// The same axis with this many ranks along it.
    pub const fn with_len(self, len: usize) -> Self {
        Self { len: Some(len), ..self }
    }
}

impl Comm {
    /// Lays all the ranks out on a grid, where they keep their numbers. Lengths that are not given are as even as
    /// can be, longest first. Collective.
    #[track_caller]
    pub fn grid<const D: usize>(&self, axes: [Axis; D]) -> Result<Grid<D>> {
        let _call = observed::enter("MPI_Cart_create");
        if axes.iter().any(|axis| axis.len == Some(0)) {
            return Err(Error::argument("an axis has length 0; give it none, to have one chosen"));
        }
        let given = axes.map(|axis| axis.len.unwrap_or(0));
        let lengths = ferry_runtime::balanced_dimensions(self.size(), &given).map_err(Error::of)?;
        let axes =
            axes.iter().zip(lengths).map(|(axis, len)| ferry_runtime::Axis { len, periodic: axis.periodic });
        let raw = self.in_turn(|| self.raw.create_grid(axes.collect()).map_err(Error::of))?;
        Ok(Grid(Self::new(raw.expect("the grid has every rank"))))
    }
}

impl<const D: usize> Grid<D> {
    /// How many ranks lie along each axis.
    pub fn shape(&self) -> [usize; D] {
        std::array::from_fn(|axis| self.layout().axes[axis].len)
    }

    /// Where this rank lies.
    pub fn coordinates(&self) -> [usize; D] {
        self.coordinates_of(self.rank()).expect("this rank is on the grid")
    }

    /// Where a rank lies, if there is such a rank.
    pub fn coordinates_of(&self, rank: usize) -> Option<[usize; D]> {
        self.layout().coordinates(self.check_rank(rank).ok()?).try_into().ok()
    }

    /// The rank at these coordinates, which wrap round a periodic axis. `None` past an edge.
    pub fn rank_at(&self, coordinates: [isize; D]) -> Option<usize> {
        self.layout().axes.iter().zip(coordinates).try_fold(0, |rank, (axis, at)| {
            let wrapped = at.rem_euclid(axis.len as isize);
            (axis.periodic || wrapped == at).then_some(rank * axis.len + wrapped as usize)
        })
    }

    /// The rank so many steps along an axis from this one. `None` past an edge. Panics unless `axis` is below `D`.
    pub fn neighbour(&self, axis: usize, steps: isize) -> Option<usize> {
        let (along, mut at) = (self.layout().axes[axis], self.coordinates().map(|at| at as isize));
        at[axis] = at[axis].checked_add(if along.periodic { steps % along.len as isize } else { steps })?;
        self.rank_at(at)
    }

    /// The ranks that differ from this one only along the kept axes, such as its row. Collective.
    #[track_caller]
    pub fn slice(&self, keep: [bool; D]) -> Result<Comm> {
        let _call = observed::enter("MPI_Cart_sub");
        self.in_turn(|| self.raw.subgrid(&keep).map_err(Error::of)).map(Comm::new)
    }

    fn layout(&self) -> &ferry_runtime::Grid {
        self.raw.grid().expect("the communicator was made as a grid")
    }
}

impl<const D: usize> Deref for Grid<D> {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}
