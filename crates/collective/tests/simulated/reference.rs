//! Makes random calls, and works out naively what each buffer must hold afterwards.

use std::ops::Range;

use ferry_collective::{Blocks, Call, Kind, Reducer, Root};
use ferry_datatype::Region;

use crate::buffer::{self, Buffer, UNTOUCHED};
use crate::world::{self, Setup};

/// A sequence of collectives for every rank.
pub struct Script {
    setup: Setup,
    random: fastrand::Rng,
    calls: Vec<Vec<Call>>,
    expected: Vec<(String, Buffer, Vec<u64>)>,
    shape: Shape,
}

/// The features of the call that is being added.
#[derive(Clone, Copy, Debug)]
struct Shape {
    kind: Kind,
    count: usize,
    root: usize,
    varying: bool,
    in_place: bool,
    /// Whether a reduction composes maps or adds doubles.
    composes: bool,
    /// In a reduction, where all ranks use one datatype.
    gapped: bool,
}

impl Script {
    pub fn new(setup: Setup) -> Self {
        let (kind, no) = (Kind::Barrier, false);
        let shape = Shape { kind, count: 0, root: 0, varying: no, in_place: no, composes: no, gapped: no };
        let (random, calls) = (fastrand::Rng::with_seed(setup.seed), vec![Vec::new(); setup.hosts.len()]);
        Self { setup, random, calls, expected: Vec::new(), shape }
    }

    /// Adds a call with about `count` items in a block.
    pub fn add(&mut self, kind: Kind, count: usize, root: usize) {
        let [varying, in_place, composes, gapped] = [(); 4].map(|()| self.random.bool());
        let in_place = in_place && self.setup.split == 0;
        self.shape = Shape { kind, count, root, varying, in_place, composes, gapped };
        match kind {
            Kind::Barrier => self.calls.iter_mut().for_each(|calls| calls.push(Call::Barrier)),
            Kind::Broadcast => self.broadcast(),
            Kind::Gather | Kind::Allgather => self.gather(),
            Kind::Scatter => self.scatter(),
            Kind::Alltoall => self.alltoall(),
            Kind::Reduce | Kind::Allreduce | Kind::Scan => self.reduce(),
            Kind::ReduceScatter => self.reduce_scatter(),
            Kind::Neighbours => self.neighbours(),
        }
    }

    pub fn check(self) {
        let place = format!("{:?}", self.setup);
        for record in world::run(&self.setup, &self.calls) {
            assert_eq!(record.mismatches, [], "{place}");
        }
        for (shape, buffer, items) in &self.expected {
            assert!(buffer.holds(items), "{shape} went wrong on {place}");
        }
    }

    fn broadcast(&mut self) {
        let items = self.items(self.shape.count);
        for rank in self.ranks() {
            let buffer = match self.root(rank) {
                _ if rank == self.shape.root => self.buffer(&items, &items),
                Root::Companion => self.buffer(&[], &[]),
                _ => self.output(&items),
            };
            let call = Call::Broadcast { buffer: buffer.all(), root: self.root(rank) };
            self.calls[rank].push(call);
        }
    }

    fn gather(&mut self) {
        let Shape { kind, root, .. } = self.shape;
        let blocks = self.block_for_each_rank();
        for rank in self.ranks() {
            let receives = kind == Kind::Allgather || rank == root;
            let in_place = self.shape.in_place && receives;
            let send = (!in_place).then(|| self.buffer(&blocks[rank], &blocks[rank]).all());
            let after = if receives { &blocks[self.peers(rank)] } else { &[] };
            let keep = |(peer, block): (usize, &Vec<u64>)| match in_place && peer == rank {
                true => block.clone(),
                false => vec![UNTOUCHED; block.len()],
            };
            let receive = self.blocks(&after.iter().enumerate().map(keep).collect::<Vec<_>>(), after);
            let call = match kind {
                Kind::Gather => Call::Gather { send, receive, root: self.root(rank) },
                _ => Call::Allgather { send, receive },
            };
            self.calls[rank].push(call);
        }
    }

    fn scatter(&mut self) {
        let blocks = self.block_for_each_rank();
        for rank in self.ranks() {
            let is_root = rank == self.shape.root;
            let given = if is_root { &blocks[self.peers(rank)] } else { &[] };
            let send = self.blocks(given, given);
            let receives = matches!(self.root(rank), Root::Rank(_)) && !(is_root && self.shape.in_place);
            let receive = receives.then(|| self.output(&blocks[rank]).all());
            let call = Call::Scatter { send, receive, root: self.root(rank) };
            self.calls[rank].push(call);
        }
    }

    fn alltoall(&mut self) {
        let mut sent: Vec<_> = self.ranks().map(|_| self.block_for_each_rank()).collect();
        // In place, two ranks swap blocks of one size.
        for from in self.ranks().filter(|_| self.shape.in_place) {
            let (lower, rest) = sent.split_at_mut(from);
            for (block, theirs) in rest[0].iter_mut().zip(lower) {
                block.resize(theirs[from].len(), from as u64);
            }
        }
        for rank in self.ranks() {
            let given = &sent[rank][self.peers(rank)];
            let after: Vec<_> = self.peers(rank).map(|from| sent[from][rank].clone()).collect();
            let blank: Vec<_> = after.iter().map(|block| vec![UNTOUCHED; block.len()]).collect();
            let call = match self.shape.in_place {
                true => Call::Alltoall { send: None, receive: self.blocks(given, &after) },
                false => Call::Alltoall {
                    send: Some(self.blocks(given, given)),
                    receive: self.blocks(&blank, &after),
                },
            };
            self.calls[rank].push(call);
        }
    }

    fn reduce(&mut self) {
        let Shape { kind, count, root, varying: inclusive, .. } = self.shape;
        let inputs: Vec<_> = self.ranks().map(|_| self.items(count)).collect();
        for rank in self.ranks() {
            let (input, receives) = (&inputs[rank], kind != Kind::Reduce || rank == root);
            let in_place = self.shape.in_place && receives;
            let before =
                if in_place { input.clone() } else { vec![UNTOUCHED; count * usize::from(receives)] };
            let operands =
                if kind == Kind::Scan { 0..rank + usize::from(inclusive) } else { self.peers(rank) };
            let after = if receives && !operands.is_empty() {
                self.result(&inputs[operands])
            } else {
                before.clone()
            };
            let send = (!in_place).then(|| self.buffer(input, input).all());
            let (receive, reducer) = (self.buffer(&before, &after).all(), self.reducer());
            let call = match kind {
                Kind::Reduce => Call::Reduce { send, receive, reducer, root: self.root(rank) },
                Kind::Allreduce => Call::Allreduce { send, receive, reducer },
                _ => Call::Scan { send, receive, reducer, inclusive },
            };
            self.calls[rank].push(call);
        }
    }

    fn reduce_scatter(&mut self) {
        let total = self.shape.count * self.ranks().len();
        let inputs: Vec<_> = self.ranks().map(|_| self.items(total)).collect();
        for group in
            [0..self.setup.split, self.setup.split..inputs.len()].into_iter().filter(|g| !g.is_empty())
        {
            let mut cuts: Vec<_> =
                (1..group.len()).map(|_| self.random.usize(..=total)).chain([0, total]).collect();
            cuts.sort();
            let lengths: Vec<_> = cuts.windows(2).map(|ends| 8 * (ends[1] - ends[0])).collect();
            let result = self.result(&inputs[self.peers(group.start)]);
            for (rank, ends) in group.zip(cuts.windows(2)) {
                let (input, share) = (&inputs[rank], &result[ends[0]..ends[1]]);
                let (send, receive) = if self.shape.in_place {
                    let both = self.buffer(input, &[share, &input[share.len()..]].concat());
                    (both.all(), both.part(0, share.len()))
                } else {
                    (self.buffer(input, input).all(), self.output(share).all())
                };
                let call =
                    Call::ReduceScatter { send, receive, lengths: lengths.clone(), reducer: self.reducer() };
                self.calls[rank].push(call);
            }
        }
    }

    /// A random graph, with loops and repeated edges.
    fn neighbours(&mut self) {
        let mut lists: Vec<[Vec<(usize, Region)>; 2]> = self.ranks().map(|_| Default::default()).collect();
        for _ in 0..3 * lists.len() {
            let (from, to) = (self.random.usize(self.ranks()), self.random.usize(self.ranks()));
            let items = self.items(self.shape.count);
            lists[from][0].push((to, self.buffer(&items, &items).all()));
            lists[to][1].push((from, self.output(&items).all()));
        }
        for (calls, [sends, receives]) in self.calls.iter_mut().zip(lists) {
            calls.push(Call::Neighbours { sends, receives });
        }
    }

    fn ranks(&self) -> Range<usize> {
        0..self.calls.len()
    }

    /// The ranks that `rank` exchanges data with.
    fn peers(&self, rank: usize) -> Range<usize> {
        let split = self.setup.split;
        if rank >= split && split > 0 { 0..split } else { split..self.calls.len() }
    }

    fn root(&self, rank: usize) -> Root {
        match (self.shape.root, self.peers(rank)) {
            (root, peers) if peers.contains(&root) => Root::Rank(root - peers.start),
            (root, _) if root == rank => Root::Here,
            _ => Root::Companion,
        }
    }

    /// Whole numbers as doubles, which add exactly in any order.
    fn items(&mut self, count: usize) -> Vec<u64> {
        (0..count).map(|_| (self.random.u64(..1 << 40) as f64).to_bits()).collect()
    }

    fn block_for_each_rank(&mut self) -> Vec<Vec<u64>> {
        let (Shape { count, varying, .. }, ranks) = (self.shape, self.ranks());
        let block = |_| {
            let count =
                if varying { [0, count / 3, count, count + 1][self.random.usize(..4)] } else { count };
            self.items(count)
        };
        ranks.map(block).collect()
    }

    fn reducer(&self) -> Reducer {
        if self.shape.composes { buffer::composition(self.shape.gapped) } else { buffer::sum() }
    }

    fn result(&self, inputs: &[Vec<u64>]) -> Vec<u64> {
        let operation = if self.shape.composes { buffer::compose } else { buffer::add };
        (0..inputs[0].len()).filter_map(|at| inputs.iter().map(|input| input[at]).reduce(operation)).collect()
    }

    fn output(&mut self, after: &[u64]) -> Buffer {
        self.buffer(&vec![UNTOUCHED; after.len()], after)
    }

    fn buffer(&mut self, before: &[u64], after: &[u64]) -> Buffer {
        let reduces =
            matches!(self.shape.kind, Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter | Kind::Scan);
        let buffer = Buffer::new(before, if reduces { self.shape.gapped } else { self.random.bool() });
        self.expected.push((format!("{:?}", self.shape), buffer.clone(), after.to_vec()));
        buffer
    }

    /// Varying blocks lie side by side, or an item apart.
    fn blocks(&mut self, before: &[Vec<u64>], after: &[Vec<u64>]) -> Blocks {
        let gap = vec![UNTOUCHED; usize::from(self.shape.varying && self.random.bool())];
        let buffer = self.buffer(&before.join(&gap[..]), &after.join(&gap[..]));
        if !self.shape.varying {
            return if before.is_empty() { Blocks::empty() } else { buffer.equal_blocks(before.len()) };
        }
        let mut end = 0;
        let part = |block: &Vec<u64>| {
            let first = end;
            end += block.len() + gap.len();
            buffer.part(first, block.len())
        };
        Blocks::varying(before.iter().map(part).collect())
    }
}
