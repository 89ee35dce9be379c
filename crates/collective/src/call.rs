use ferry_datatype::Region;

use crate::{Blocks, Kind, Reducer};

/// One rank's part in a collective. An absent region or set of blocks means `MPI_IN_PLACE`; an argument that
/// means nothing on this rank is empty.
///
/// Its maker has checked it: ranks are in range, a reduction's buffers are of one size, and nothing is
/// in place, or a scan, on an intercommunicator.
#[derive(Clone)]
pub enum Call {
    Barrier,
    Broadcast {
        buffer: Region,
        root: Root,
    },
    Gather {
        send: Option<Region>,
        receive: Blocks,
        root: Root,
    },
    Scatter {
        send: Blocks,
        receive: Option<Region>,
        root: Root,
    },
    Allgather {
        send: Option<Region>,
        receive: Blocks,
    },
    Alltoall {
        send: Option<Blocks>,
        receive: Blocks,
    },
    Reduce {
        send: Option<Region>,
        receive: Region,
        reducer: Reducer,
        root: Root,
    },
    Allreduce {
        send: Option<Region>,
        receive: Region,
        reducer: Reducer,
    },
    /// `lengths` are the packed bytes of each local rank's share. `receive` may be the start of `send`.
    ReduceScatter {
        send: Region,
        receive: Region,
        lengths: Vec<usize>,
        reducer: Reducer,
    },
    Scan {
        send: Option<Region>,
        receive: Region,
        reducer: Reducer,
        inclusive: bool,
    },
    /// Each region goes with a neighbour's rank. Messages between two ranks match in the order of the lists.
    Neighbours {
        sends: Vec<(usize, Region)>,
        receives: Vec<(usize, Region)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// A rank of the group, or of an intercommunicator's other group.
    Rank(usize),
    /// This rank, on an intercommunicator: `MPI_ROOT`.
    Here,
    /// Another rank of this group, on an intercommunicator: `MPI_PROC_NULL`.
    Companion,
}

impl Call {
    #[inline]
    pub fn kind(&self) -> Kind {
        match self {
            Self::Barrier => Kind::Barrier,
            Self::Broadcast { .. } => Kind::Broadcast,
            Self::Gather { .. } => Kind::Gather,
            Self::Scatter { .. } => Kind::Scatter,
            Self::Allgather { .. } => Kind::Allgather,
            Self::Alltoall { .. } => Kind::Alltoall,
            Self::Reduce { .. } => Kind::Reduce,
            Self::Allreduce { .. } => Kind::Allreduce,
            Self::ReduceScatter { .. } => Kind::ReduceScatter,
            Self::Scan { .. } => Kind::Scan,
            Self::Neighbours { .. } => Kind::Neighbours,
        }
    }

    pub fn reducer(&self) -> Option<&Reducer> {
        match self {
            Self::Reduce { reducer, .. }
            | Self::Allreduce { reducer, .. }
            | Self::ReduceScatter { reducer, .. }
            | Self::Scan { reducer, .. } => Some(reducer),
            _ => None,
        }
    }
}
