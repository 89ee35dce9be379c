use ferry_datatype::Region;

use crate::blocks::Packed;
use crate::cuts::Cuts;
use crate::memory::{self, Scratch, Span, Staged};
use crate::messages::{doubling, linear};
use crate::team::Team;
use crate::{Blocks, Network, NoMemory, Reducer, inter, select, two_level};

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

    /// Does this rank's part. Once polled, the future must be polled to its end, because transfers use
    /// memory that it owns.
    pub async fn run<N: Network>(&self, network: &N) {
        if let Err(error) = self.try_run(network).await {
            network.fail_for_memory(error);
        }
    }

    /// Stops early if scratch cannot be had. No algorithm allocates while it has a transfer under way.
    #[inline(always)]
    async fn try_run<N: Network>(&self, network: &N) -> Result<(), NoMemory> {
        let team = &Team::whole(network, self.kind());
        if let Some(reducer) = self.reducer().filter(|it| it.is_user() && team.size > 1) {
            reducer.reserve(self.operand_bytes())?;
        }
        if network.remote_size() > 0 {
            return Box::pin(inter::run(team, self)).await;
        }
        let rank_of = |root: &Root| if let Root::Rank(rank) = root { *rank } else { team.rank };
        match self {
            Self::Barrier => two_level::barrier(team).await?,
            Self::Broadcast { buffer, root } => two_level::broadcast(team, buffer, rank_of(root)).await?,
            Self::Gather { send, receive, root } => {
                select::gather(team, send.as_ref(), receive, rank_of(root)).await?
            }
            Self::Scatter { send, receive, root } => {
                select::scatter(team, send, receive.as_ref(), rank_of(root)).await?;
            }
            Self::Allgather { send, receive } => allgather(team, send.as_ref(), receive).await?,
            Self::Alltoall { send, receive } => select::alltoall(team, send.as_ref(), receive).await?,
            Self::Reduce { send, receive, reducer, root } => {
                let buffers = Operands::new(send.as_ref(), receive)?;
                two_level::reduce(team, reducer, buffers.input(), buffers.output.span(), rank_of(root))
                    .await?;
                buffers.output.store();
            }
            Self::Allreduce { send, receive, reducer } => {
                let buffers = Operands::new(send.as_ref(), receive)?;
                two_level::allreduce(team, reducer, buffers.input(), buffers.output.span()).await?;
                buffers.output.store();
            }
            Self::ReduceScatter { send, receive, lengths, reducer } => {
                reduce_scatter(team, reducer, send, receive, lengths).await?;
            }
            Self::Scan { send, receive, reducer, inclusive } => {
                let buffers = Operands::new(send.as_ref(), receive)?;
                doubling::scan(team, reducer, buffers.input(), buffers.output.span(), *inclusive).await?;
                if *inclusive || team.rank > 0 {
                    buffers.output.store();
                }
            }
            Self::Neighbours { sends, receives } => linear::neighbours(team, sends, receives).await,
        }
        Ok(())
    }

    /// The packed bytes of this rank's operand in a reduction.
    fn operand_bytes(&self) -> usize {
        match self {
            Self::Reduce { send, receive, .. }
            | Self::Allreduce { send, receive, .. }
            | Self::Scan { send, receive, .. } => send.as_ref().unwrap_or(receive).len(),
            Self::ReduceScatter { send, .. } => send.len(),
            _ => 0,
        }
    }
}

async fn allgather<N: Network>(
    team: &Team<'_, N>,
    send: Option<&Region>,
    receive: &Blocks,
) -> Result<(), NoMemory> {
    let packed = Packed::new(receive, team.size)?;
    if send.is_some() || receive.span().is_none() {
        team.copy(send.unwrap_or(&receive.get(team.rank)), &packed.share(team.rank).into());
    }
    two_level::allgather(team, packed.span(), &packed.cuts).await?;
    packed.store();
    Ok(())
}

async fn reduce_scatter<N: Network>(
    team: &Team<'_, N>,
    reducer: &Reducer,
    send: &Region,
    receive: &Region,
    lengths: &[usize],
) -> Result<(), NoMemory> {
    let (input, cuts) = (Staged::new(send, true)?, Cuts::listed(lengths.iter().copied()));
    if let Some(output) = Span::of(receive).filter(|output| !output.is(input.span())) {
        return select::reduce_scatter(team, reducer, input.span(), &cuts, output).await;
    }
    let output = Scratch::new(receive.len())?;
    select::reduce_scatter(team, reducer, input.span(), &cuts, output.span()).await?;
    memory::unpack(output.span(), receive, 0);
    Ok(())
}

/// A reduction's buffers as packed bytes.
struct Operands<'a> {
    input: Option<Staged<'a>>,
    output: Staged<'a>,
}

impl<'a> Operands<'a> {
    #[inline]
    fn new(send: Option<&'a Region>, receive: &'a Region) -> Result<Self, NoMemory> {
        let input = send.map(|send| Staged::new(send, true)).transpose()?;
        Ok(Self { input, output: Staged::new(receive, send.is_none())? })
    }

    #[inline]
    fn input(&self) -> Span<'_> {
        self.input.as_ref().unwrap_or(&self.output).span()
    }
}
