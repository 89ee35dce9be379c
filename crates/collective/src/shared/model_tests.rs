//! Counts the cache lines that the shipped collectives touch on a made-up host. docs/collectives.md lists the figures.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::future::{Ready, poll_fn};
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ferry_datatype::{Basic, Kernel, Operation, Region};
use ferry_transport::{Cpu, Level, Topology};

use super::layout::{OUTBOXES, SLOTS};
use super::{Area, Priority, SLOT_BYTES, Seat, Staging};
use crate::{Blocks, Call, Choices, Kind, Mismatch, Network, NoMemory, Placement, Reducer, Root, touch};

const LINE: usize = 64;
const L2_BYTES: usize = 512 << 10;

struct Host {
    /// Each rank's.
    cpus: Vec<Cpu>,
    stagings: Vec<Arc<Staging>>,
    memory: NonNull<u8>,
    /// A line for each rank, which stands for its sleep flags.
    flags: Vec<[u8; LINE]>,
    placement: Placement,
    choices: Choices,
}

struct Rank<'a> {
    host: &'a Host,
    rank: usize,
    area: &'a Area,
}

/// The most that any rank did in one call, and for `crossing_in_all` the most that all did together.
#[derive(Debug, Default, PartialEq)]
struct Counts {
    lines: usize,
    crossing: usize,
    crossing_in_all: usize,
    writers: usize,
}

impl Network for Rank<'_> {
    type Transfer = Ready<()>;

    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.host.cpus.len()
    }

    fn remote_size(&self) -> usize {
        0
    }

    fn placement(&self) -> &Placement {
        &self.host.placement
    }

    fn choices(&self) -> &Choices {
        &self.host.choices
    }

    fn is_crowded(&self) -> bool {
        false
    }

    fn send(&self, _: usize, _: Region) -> Ready<()> {
        unreachable!("these calls send no message")
    }

    fn receive(&self, _: usize, _: Region) -> Ready<()> {
        unreachable!("these calls receive no message")
    }

    fn area(&self) -> Option<&Area> {
        Some(self.area)
    }

    fn until(&self, mut ready: impl FnMut() -> bool) -> impl Future<Output = ()> {
        poll_fn(move |_| if ready() { Poll::Ready(()) } else { Poll::Pending })
    }

    fn wake_if(&self, rank: usize, _: impl FnOnce() -> bool) {
        touch::read(&self.host.flags[rank], 1);
    }

    fn fail(&self, mismatch: Mismatch) {
        panic!("{mismatch}");
    }

    fn fail_for_memory(&self, error: NoMemory) {
        panic!("{error}");
    }
}

impl Host {
    fn new(cpus: Vec<Cpu>, choices: &str) -> Self {
        let ranks = cpus.len();
        let bytes = Arc::new(vec![0_u8; ranks * Staging::BYTES_A_RANK + Staging::ALIGN]);
        let memory =
            NonNull::new(bytes.as_ptr().wrapping_add(bytes.as_ptr().align_offset(Staging::ALIGN)).cast_mut());
        let memory = memory.unwrap();
        // SAFETY: the memory is zeroed and of the right size, and each staging keeps it.
        let staging =
            |rank| unsafe { Staging::new((memory, bytes.clone()), (ranks, rank as u16), L2_BYTES, false) };
        let (stagings, flags) = ((0..ranks).map(staging).map(Arc::new).collect(), vec![[0; LINE]; ranks]);
        Self {
            cpus,
            stagings,
            memory,
            flags,
            placement: Placement::default(),
            choices: choices.parse().unwrap(),
        }
    }

    /// Each rank's handle on a new area.
    fn open(&self) -> Option<Vec<Area>> {
        let seat = |rank: usize| {
            Seat([Level::Package, Level::Numa, Level::L3].map(|it| self.cpus[rank].unit(it) as u16))
        };
        let ranks = || self.stagings.iter().enumerate();
        let offers: Vec<_> =
            ranks().map(|(rank, it)| it.offer(Priority::High, || seat(rank))).collect::<Option<_>>()?;
        ranks().map(|(rank, staging)| staging.conclude(&offers, rank)).collect()
    }

    /// The rank that first touched a line, and so holds it on its NUMA node. `None` for private memory.
    fn owner(&self, line: usize) -> Option<usize> {
        let within = |start: usize, each: usize| {
            Some((line * LINE).checked_sub(start)? / each).filter(|rank| *rank < self.cpus.len())
        };
        within(self.memory.addr().get(), Staging::BYTES_A_RANK)
            .or(within(self.flags.as_ptr().addr() / LINE * LINE, LINE))
    }

    /// Runs each rank's calls in turn, and gives the shared lines that each rank read and wrote in each call.
    fn run(&self, calls: &[Vec<(&Area, Call)>]) -> Vec<Vec<HashMap<usize, bool>>> {
        let touched: Vec<_> = calls.iter().map(|_| RefCell::new(Vec::new())).collect();
        let note = |rank: usize| {
            let mut own = touched[rank].borrow_mut();
            for (bytes, is_write) in touch::RECORD.replace(Some(Vec::new())).into_iter().flatten() {
                if !bytes.is_empty() && self.owner(bytes.start / LINE).is_some() {
                    let call: &mut HashMap<_, bool> = own.last_mut().unwrap();
                    (bytes.start / LINE..bytes.end.div_ceil(LINE))
                        .for_each(|it| *call.entry(it).or_default() |= is_write);
                }
            }
        };
        let program = async |rank: usize| {
            for (area, call) in &calls[rank] {
                touched[rank].borrow_mut().push(HashMap::new());
                call.run(&Rank { host: self, rank, area }).await;
                note(rank);
            }
        };
        touch::RECORD.set(Some(Vec::new()));
        let mut running: Vec<_> = (0..calls.len()).map(|rank| (rank, Box::pin(program(rank)))).collect();
        for _ in 0..10_000 {
            running.retain_mut(|(rank, task)| {
                let is_pending = task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending();
                note(*rank);
                is_pending
            });
        }
        assert!(running.is_empty(), "the ranks are stuck");
        touch::RECORD.set(None);
        touched.iter().map(RefCell::take).collect()
    }

    /// Runs a collective on `bytes` a block. A small one goes round the slots, so that waiting for them counts too.
    fn count(&self, kind: Kind, bytes: usize) -> Counts {
        let (areas, ranks) = (self.open().unwrap(), self.cpus.len());
        let mut buffers =
            vec![[(); 2].map(|()| vec![0_u64; (ranks * bytes.min(LINE)).max(bytes) / 8]); ranks];
        let repeats = if bytes <= LINE && !matches!(kind, Kind::Allgather | Kind::Alltoall) {
            SLOTS as usize + 2
        } else {
            2
        };
        let calls = |(area, buffers)| vec![(area, call(kind, buffers, (ranks, bytes))); repeats];
        let touched = self.run(&Vec::from_iter(areas.iter().zip(&mut buffers).map(calls)));

        let crossing = |rank: usize, call: usize| {
            let is_far =
                |line: &&usize| !self.cpus[self.owner(**line).unwrap()].shares(&self.cpus[rank], Level::Numa);
            touched[rank][call].keys().filter(is_far).count()
        };
        let mut writers: HashMap<usize, HashSet<usize>> = HashMap::new();
        for (rank, calls) in touched.iter().enumerate() {
            calls
                .iter()
                .flatten()
                .filter(|it| *it.1)
                .for_each(|(line, _)| _ = writers.entry(*line).or_default().insert(rank));
        }
        let crossings: Vec<Vec<_>> =
            (0..repeats).map(|call| (0..ranks).map(|it| crossing(it, call)).collect()).collect();
        Counts {
            lines: touched.iter().flatten().map(HashMap::len).max().unwrap(),
            crossing: *crossings.iter().flatten().max().unwrap(),
            crossing_in_all: crossings.iter().map(|call| call.iter().sum()).max().unwrap(),
            writers: writers.values().map(HashSet::len).max().unwrap(),
        }
    }
}

/// The root is rank 5.
fn call(kind: Kind, buffers: &mut [Vec<u64>; 2], (ranks, bytes): (usize, usize)) -> Call {
    let [from, to] = buffers.each_mut().map(|buffer| buffer.as_mut_ptr().cast::<u8>());
    // SAFETY: the buffers are long enough for the kinds that use them so, and outlive the calls.
    let (region, blocks) = unsafe {
        (
            |start, len| Region::bytes(start, len),
            |start| Blocks::equal(start, bytes, Basic::Byte.datatype(), ranks),
        )
    };
    let (send, receive, root) = (Some(region(from, bytes)), region(to, bytes), Root::Rank(5 % ranks));
    let reducer = Reducer::predefined(Kernel::find(Operation::Sum, Basic::Int64.datatype()).unwrap());
    match kind {
        Kind::Broadcast => Call::Broadcast { buffer: receive, root },
        Kind::Reduce => Call::Reduce { send, receive, reducer, root },
        Kind::Allreduce => Call::Allreduce { send, receive, reducer },
        Kind::ReduceScatter => {
            let (lengths, receive) = (vec![bytes / ranks; ranks], region(to, bytes / ranks));
            Call::ReduceScatter { send: region(from, bytes), receive, lengths, reducer }
        }
        Kind::Gather => Call::Gather { send, receive: blocks(to), root },
        Kind::Scatter => Call::Scatter { send: blocks(from), receive: Some(receive), root },
        Kind::Allgather => Call::Allgather { send, receive: blocks(to) },
        Kind::Alltoall => Call::Alltoall { send: Some(blocks(from)), receive: blocks(to) },
        _ => Call::Barrier,
    }
}

/// Sockets of NUMA nodes of four caches of eight cores, with a rank on each core in turn.
fn cores(sockets: usize, nodes: usize) -> Vec<Cpu> {
    Topology::synthetic([sockets, nodes, 4, 8, 1, 1], L2_BYTES, 32 << 20).cpus().to_vec()
}

const SMALL: [Kind; 4] = [Kind::Barrier, Kind::Broadcast, Kind::Reduce, Kind::Allreduce];

#[test]
fn small_collectives_cost_by_the_edges_of_the_tree() {
    for (sockets, nodes) in [(1, 1), (1, 2), (2, 4)] {
        let host = Host::new(cores(sockets, nodes), "");
        let (most_children, far_edges) = (7 + 3 + nodes - 1 + sockets - 1, sockets * nodes - 1);
        for kind in SMALL {
            let counts = host.count(kind, 8);
            println!("{} ranks, {kind:?}: {counts:?}", host.cpus.len());
            assert!(counts.lines <= 3 * most_children + 5, "{kind:?}: {counts:?}");
            assert!(counts.crossing_in_all <= 5 * far_edges && counts.writers == 1, "{kind:?}: {counts:?}");
        }
    }
    let flat = Host::new(cores(1, 2), "barrier=shared").count(Kind::Barrier, 0);
    assert!(flat.lines > 2 * 63 && flat.crossing >= 2 * 32, "the model misses accesses: {flat:?}");
}

#[test]
fn barriers_and_broadcasts_follow_the_host_when_sockets_take_ranks_in_turn() {
    let (in_order, cpus) = (Host::new(cores(2, 4), ""), cores(2, 4));
    let in_turn = Host::new((0..256).map(|rank| cpus[rank % 2 * 128 + rank / 2]).collect(), "");
    for kind in [Kind::Barrier, Kind::Broadcast] {
        assert_eq!(in_turn.count(kind, 8).crossing_in_all, in_order.count(kind, 8).crossing_in_all);
    }
}

#[test]
fn long_data_crosses_between_numa_nodes_a_few_times_for_each_node() {
    let (host, data) = (Host::new(cores(2, 4), ""), SLOT_BYTES / LINE);
    for (kind, copies_a_node) in
        [(Kind::Broadcast, 1), (Kind::Reduce, 3), (Kind::Allreduce, 3), (Kind::ReduceScatter, 3)]
    {
        let counts = host.count(kind, SLOT_BYTES);
        println!("{kind:?} {counts:?}");
        assert!(counts.lines <= 3 * data + 100 && counts.writers == 1, "{kind:?}: {counts:?}");
        assert!(counts.crossing_in_all <= 8 * copies_a_node * data, "{kind:?}: {counts:?}");
    }
}

#[test]
fn a_block_for_each_rank_costs_a_few_lines_for_each() {
    let host = Host::new(cores(2, 4), "");
    for kind in [Kind::Gather, Kind::Scatter, Kind::Allgather, Kind::Alltoall] {
        let counts = host.count(kind, 8);
        println!("{kind:?} {counts:?}");
        assert!(counts.lines <= 4 * 256 && counts.writers == 1, "{kind:?}: {counts:?}");
        let has_root = matches!(kind, Kind::Gather | Kind::Scatter);
        assert!(!has_root || counts.crossing_in_all <= 7 * 256, "{kind:?}: {counts:?}");
    }
}

/// The root fills its pool in the first area, which the other rank reads last.
#[test]
fn an_area_whose_readers_are_late_holds_up_no_other() {
    let host = Host::new(cores(1, 1)[..2].to_vec(), "");
    let areas: Vec<_> = (0..3).map(|_| host.open().unwrap()).collect();
    let mut buffers = vec![[(); 2].map(|()| vec![0; 8 * SLOT_BYTES / 8]); 2];
    let calls = |(rank, buffers): (usize, &mut _)| {
        let (broadcast, sum) = (
            call(Kind::Broadcast, buffers, (2, 8 * SLOT_BYTES)),
            call(Kind::Allreduce, buffers, (2, 8 * SLOT_BYTES)),
        );
        let mut calls = vec![(&areas[0][rank], broadcast); 2];
        let others = areas[1..].iter().map(|area| (&area[rank], sum.clone()));
        calls.splice(if rank == 1 { 2..2 } else { 0..0 }, others);
        calls
    };
    let touched = host.run(&Vec::from_iter(buffers.iter_mut().enumerate().map(calls)));
    let written: HashSet<_> = touched[1].iter().flatten().filter(|it| *it.1).map(|it| it.0).collect();
    assert_eq!(
        written.len() * LINE / SLOT_BYTES,
        2 * L2_BYTES / SLOT_BYTES + 2,
        "the pool, and a buffer for each other area"
    );
}

#[test]
fn an_outbox_is_used_again_only_once_every_rank_has_left_its_area() {
    let host = Host::new(cores(1, 1)[..2].to_vec(), "");
    let mut areas: Vec<_> = (0..OUTBOXES).map(|_| host.open().unwrap()).collect();
    host.run(&Vec::from_iter(areas[0].iter().map(|area| vec![(area, Call::Barrier); 20])));
    areas[0].remove(0);
    assert!(host.open().is_none());
    areas[0].clear();
    let again = host.open().unwrap();
    let alone = Rank { host: &host, rank: 0, area: &again[0] };
    let barrier = std::pin::pin!(Call::Barrier.run(&alone));
    assert!(
        barrier.poll(&mut Context::from_waker(Waker::noop())).is_pending() && again[0].awaited() == Some(1)
    );
}
