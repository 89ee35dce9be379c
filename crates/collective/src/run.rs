//! Runs a call: turns the caller's typed buffers into what the algorithms take.

use ferry_datatype::Region;

use crate::blocks::Packed;
use crate::cuts::Cuts;
use crate::memory::{self, Scratch, Span, Staged};
use crate::messages::linear;
use crate::team::Team;
use crate::{Blocks, Call, Network, NoMemory, Reducer, Root, inter, select, two_level};

impl Call {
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
            Self::Alltoall { send, receive } => two_level::alltoall(team, send.as_ref(), receive).await?,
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
                select::scan(team, reducer, buffers.input(), buffers.output.span(), *inclusive).await?;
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
