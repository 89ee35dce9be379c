/// Which collective a call is. Calls of different kinds never match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Neighbours,
}

impl Kind {
    /// Enough to hold any kind.
    pub const BITS: u32 = 4;
}
