//! Runs a collective under `--strict`: its buffers are checked, and its ranks [compare](super::comparison) their calls.
//!
//! It uses no shared area, which would buffer a root's data.

use std::cell::RefCell;
use std::sync::Arc;

use ferry_collective::{Blocks, Call, Root};
use ferry_datatype::{Datatype, Region};
use serde::{Deserialize, Serialize};

use super::comparison::compare;
use super::signature::Signature;
use super::{Buffers, CallSite, Transfer};
use crate::process::Awaited;
use crate::{Comm, Finished, Request, Result, Runner, Series, Status};

thread_local! {
    /// The datatypes of the collective that the thread is about to make: those read, and those written.
    static TYPES: RefCell<[Vec<Datatype>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// What one rank sends and receives in a collective, as if each block were a message.
#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub site: CallSite,
    pub sends: Vec<Block>,
    pub receives: Vec<Block>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Block {
    /// Among the communicator's peers.
    pub rank: usize,
    pub bytes: usize,
    pub signature: Signature,
}

/// A rank's call, with the signatures of its two sides: one for each block, or one for all.
struct Arguments<'a> {
    comm: &'a Comm,
    call: &'a Call,
    signatures: [Vec<Signature>; 2],
}

/// Adds to the datatypes of the calling thread's next collective, which a [`Call`] does not have. A collective with none
/// is Ferry's own or Rust's, and only its sizes are compared.
pub fn declare_types(is_written: bool, types: impl Iterator<Item = Datatype>) {
    let _ = TYPES.try_with(|all| all.borrow_mut()[usize::from(is_written)].extend(types));
}

/// For a call that may have failed before it came to its collective.
pub fn forget_types() {
    let _ = TYPES.try_with(RefCell::take);
}

#[cold]
pub(crate) fn perform(series: &Series, call: &Call) -> Result<()> {
    let (comm, (description, transfer)) = (series.comm(), describe(series.comm(), call));
    let outline = || (comm.context(), call.outline());
    let awaited = Awaited::Collective(&outline);
    let block = || Finished::from(comm.runtime().block_for(awaited, run(series, call, &description)));
    let finished = match transfer {
        Some(transfer) => comm.runtime().strict().perform(&transfer, block),
        None => block(),
    };
    finished.into_result().map(drop)
}

#[cold]
pub(crate) fn start(series: Series, runner: Runner, call: Call) -> Request {
    let (comm, (description, transfer)) = (series.comm().clone(), describe(series.comm(), &call));
    let task = async move { run(&series, &call, &description).await };
    let spawn = || comm.runtime().spawn(comm.context(), runner, task);
    match transfer {
        Some(transfer) => comm.runtime().strict().start(transfer, spawn),
        None => spawn(),
    }
}

#[cold]
pub(crate) fn persistent(series: Series, runner: Runner, call: Call) -> Request {
    let (runtime, (description, transfer)) =
        (series.comm().runtime().clone(), describe(series.comm(), &call));
    let shared = Arc::new((series, call, description));
    let request =
        runtime.persistent(move || {
            let (comm, shared) = (shared.0.comm(), shared.clone());
            Ok(comm
                .runtime()
                .spawn(comm.context(), runner, async move { run(&shared.0, &shared.1, &shared.2).await }))
        });
    transfer.map_or(request, |transfer| runtime.strict().keep(transfer, request))
}

async fn run(series: &Series, call: &Call, description: &Description) -> Result<Status> {
    Box::pin(compare(&series.untyped(), call, description)).await?;
    Box::pin(series.run(call)).await.map(|()| Status::EMPTY)
}

/// Only a call whose types were declared has the program's buffers.
fn describe(comm: &Comm, call: &Call) -> (Description, Option<Transfer>) {
    let types = TYPES.try_with(RefCell::take).unwrap_or_default();
    let signatures = types.map(|types| Vec::from_iter(types.iter().map(Signature::of)));
    let (arguments, site) = (Arguments { comm, call, signatures }, CallSite::or_named(call.outline().name()));
    let is_declared = arguments.signatures.iter().any(|side| !side.is_empty());
    let transfer =
        is_declared.then(|| Transfer { site: site.clone(), buffers: arguments.buffers(), expects: None });
    let (sends, receives) = arguments.blocks();
    (Description { site, sends, receives }, transfer)
}

impl Arguments<'_> {
    /// The blocks that it sends, and those that it receives. Ranks that must all agree each compare with one.
    fn blocks(&self) -> (Vec<Block>, Vec<Block>) {
        let (own, peers) = (self.comm.rank() as usize, 0..self.comm.peers().size() as usize);
        let sent = |rank, index, bytes| self.block(false, rank, index, bytes);
        let received = |rank, index, bytes| self.block(true, rank, index, bytes);
        let to_each =
            |bytes: &dyn Fn(usize) -> usize| peers.clone().map(|at| sent(at, at, bytes(at))).collect();
        let from_each =
            |bytes: &dyn Fn(usize) -> usize| peers.clone().map(|at| received(at, at, bytes(at))).collect();
        let to_root = |root: &Root, bytes| Vec::from_iter(rank_of(root).map(|root| sent(root, own, bytes)));
        let from_root =
            |root: &Root, bytes| Vec::from_iter(rank_of(root).map(|root| received(root, own, bytes)));
        let at_root =
            |root, blocks: &dyn Fn() -> Vec<Block>| if self.is_root(root) { blocks() } else { Vec::new() };
        let all_alike =
            |bytes| (vec![sent(0, 0, bytes)], if own == 0 { from_each(&|_| bytes) } else { Vec::new() });
        let or_own = |region: &Option<Region>, all: &Blocks| {
            region.as_ref().map_or_else(|| all.get(own).len(), Region::len)
        };
        match self.call {
            Call::Barrier
            | Call::Gather { root: Root::Companion, .. }
            | Call::Scatter { root: Root::Companion, .. } => Default::default(),
            Call::Broadcast { buffer, root } => {
                (at_root(root, &|| to_each(&|_| buffer.len())), from_root(root, buffer.len()))
            }
            Call::Gather { receive, root: Root::Here, .. } => {
                (Vec::new(), from_each(&|at| receive.get(at).len()))
            }
            Call::Gather { send, receive, root } => (
                to_root(root, or_own(send, receive)),
                at_root(root, &|| from_each(&|at| receive.get(at).len())),
            ),
            Call::Scatter { send, root: Root::Here, .. } => (to_each(&|at| send.get(at).len()), Vec::new()),
            Call::Scatter { send, receive, root } => {
                (at_root(root, &|| to_each(&|at| send.get(at).len())), from_root(root, or_own(receive, send)))
            }
            Call::Allgather { send, receive } => {
                let bytes = or_own(send, receive);
                (
                    peers.clone().map(|to| sent(to, own, bytes)).collect(),
                    from_each(&|at| receive.get(at).len()),
                )
            }
            Call::Alltoall { send, receive } => (
                to_each(&|at| send.as_ref().unwrap_or(receive).get(at).len()),
                from_each(&|at| receive.get(at).len()),
            ),
            Call::Reduce { send, receive, root, .. } => (
                to_root(root, send.as_ref().unwrap_or(receive).len()),
                at_root(root, &|| from_each(&|_| receive.len())),
            ),
            Call::Allreduce { send, receive, .. } | Call::Scan { send, receive, .. } => {
                all_alike(send.as_ref().unwrap_or(receive).len())
            }
            Call::ReduceScatter { send, .. } if self.comm.remote_group().is_some() => all_alike(send.len()),
            Call::ReduceScatter { lengths, .. } => (to_each(&|at| lengths[at]), from_each(&|_| lengths[own])),
            Call::Neighbours { sends, receives } => {
                let (outgoing, incoming) = self.comm.neighbours().map(|it| it.blocks()).unwrap_or_default();
                (
                    sends.iter().zip(outgoing).map(|((to, it), at)| sent(*to, at, it.len())).collect(),
                    receives
                        .iter()
                        .zip(incoming)
                        .map(|((from, it), at)| received(*from, at, it.len()))
                        .collect(),
                )
            }
        }
    }

    /// A side with no types is in place, and has those of the other.
    fn block(&self, is_written: bool, rank: usize, index: usize, bytes: usize) -> Block {
        let [own, other] = [is_written, !is_written].map(|side| &self.signatures[usize::from(side)]);
        let side = if own.is_empty() { other } else { own };
        Block { rank, bytes, signature: side.get(index).or(side.first()).cloned().unwrap_or(Signature::Any) }
    }

    fn buffers(&self) -> Buffers {
        let each =
            |blocks: &Blocks| Vec::from_iter((0..self.comm.peers().size() as usize).map(|at| blocks.get(at)));
        let at_root = |root, blocks| if self.is_root(root) { each(blocks) } else { Vec::new() };
        let any = |region: &Option<Region>| Vec::from_iter(region.clone());
        let regions =
            |list: &[(usize, Region)]| Vec::from_iter(list.iter().map(|(_, region)| region.clone()));
        let (read, written) = match self.call {
            Call::Barrier => Default::default(),
            Call::Broadcast { buffer, root } if self.is_root(root) => (vec![buffer.clone()], Vec::new()),
            Call::Broadcast { buffer, .. } => (Vec::new(), vec![buffer.clone()]),
            Call::Gather { send, receive, root } => (any(send), at_root(root, receive)),
            Call::Scatter { send, receive, root } => (at_root(root, send), any(receive)),
            Call::Allgather { send, receive } => (any(send), each(receive)),
            Call::Alltoall { send, receive } => (send.as_ref().map(each).unwrap_or_default(), each(receive)),
            Call::Reduce { send, receive, .. }
            | Call::Allreduce { send, receive, .. }
            | Call::Scan { send, receive, .. } => (any(send), vec![receive.clone()]),
            Call::ReduceScatter { send, receive, .. } if may_be_in_place(send, receive) => {
                (Vec::new(), vec![receive.clone()])
            }
            Call::ReduceScatter { send, receive, .. } => (vec![send.clone()], vec![receive.clone()]),
            Call::Neighbours { sends, receives } => (regions(sends), regions(receives)),
        };
        Buffers { read, written }
    }

    fn is_root(&self, root: &Root) -> bool {
        let own = Root::Rank(self.comm.rank() as usize);
        *root == if self.comm.remote_group().is_some() { Root::Here } else { own }
    }
}

fn rank_of(root: &Root) -> Option<usize> {
    if let Root::Rank(rank) = root { Some(*rank) } else { None }
}

fn may_be_in_place(send: &Region, receive: &Region) -> bool {
    let start = |region: &Region| {
        region
            .try_for_each_run(0, region.len().min(1), |at, _| std::ops::ControlFlow::Break(at))
            .break_value()
    };
    receive.is_empty() || start(send) == start(receive)
}
