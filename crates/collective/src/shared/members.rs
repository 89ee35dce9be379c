//! An area's ranks as one of them sees them, and how far each has come. Any thread may read it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::layout::{Outbox, OutboxRef};
use super::rounds::Rounds;
use super::tree::{Seat, Shape, Tree};

pub(super) struct Members {
    pub rank: usize,
    pub outboxes: Box<[OutboxRef]>,
    /// Each outbox's, for as long as its owner is in the area.
    generations: Box<[u32]>,
    pub is_flat: bool,
    pub by_topology: Tree,
    pub by_order: Tree,
    pub rounds: Rounds,
    /// Every rank is known to have finished the steps before this one.
    all_finished: AtomicU64,
}

/// The ranks on the other side of a step. This rank is never one of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Peers {
    All,
    /// `count` ranks from `first` up, going round.
    Run {
        first: u16,
        count: u16,
    },
    /// Its children in the tree that follows the topology.
    Children {
        root: u16,
    },
    /// Its children in the tree that follows the order of reductions.
    Operands {
        root: u16,
    },
    /// All that it meets in the rounds of a reduction by slices.
    Partners,
}

/// What a slot or a buffer was last filled for.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    pub step: u64,
    pub readers: Peers,
}

/// A rank that has yet to finish a step, and so may still read what was published in it.
#[derive(Clone, Copy)]
pub(super) struct Laggard {
    pub rank: usize,
    pub step: u64,
}

impl Peers {
    pub const NONE: Self = Self::run(0, 0);

    #[inline(always)]
    pub const fn run(first: usize, count: usize) -> Self {
        Self::Run { first: first as u16, count: count as u16 }
    }

    #[inline(always)]
    pub const fn only(rank: usize) -> Self {
        Self::run(rank, 1)
    }
}

impl Members {
    pub fn new(rank: usize, outboxes: Vec<(OutboxRef, u32)>, seats: &[Seat], shape: Shape) -> Self {
        let (size, widths) = (outboxes.len(), shape.widths(seats));
        let (outboxes, generations): (Vec<_>, Vec<_>) = outboxes.into_iter().unzip();
        Self {
            rank,
            outboxes: outboxes.into(),
            generations: generations.into(),
            is_flat: shape.is_flat(size),
            by_topology: Tree::by_topology(seats, rank, shape),
            by_order: Tree::by_order(size, rank, &widths),
            rounds: Rounds::new(size, rank, &widths),
            all_finished: 0.into(),
        }
    }

    #[inline(always)]
    pub fn outbox(&self, rank: usize) -> &Outbox {
        self.outboxes[rank].get()
    }

    /// The first of `peers` that `is_wanted`.
    #[inline(always)]
    pub fn find(&self, peers: Peers, mut is_wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        let (rank, size) = (self.rank, self.outboxes.len());
        let (first, count) = match peers {
            Peers::All => (rank + 1, size - 1),
            Peers::Run { first, count } => (first.into(), count.into()),
            _ => return self.find_in_structure(peers, &mut is_wanted),
        };
        (first..first + count).map(|at| if at < size { at } else { at - size }).find(|peer| is_wanted(*peer))
    }

    #[inline(always)]
    pub fn all_finished(&self) -> u64 {
        self.all_finished.load(Acquire)
    }

    /// Only the thread that runs the area's call may do this.
    #[inline(always)]
    pub fn note_all_finished(&self, steps: u64) {
        self.all_finished.store(self.all_finished().max(steps), Release);
    }

    /// The fewest steps that a step's readers have finished, once that step is among them.
    pub fn check_read(&self, Usage { step, readers }: Usage) -> Result<u64, Laggard> {
        let mut least = u64::MAX;
        let laggard = self.find(readers, |rank| {
            least = least.min(self.finished(rank));
            least <= step
        });
        laggard.map_or(Ok(least), |rank| Err(Laggard { rank, step }))
    }

    /// As [`check_read`](Self::check_read), and this rank must have finished the step too.
    pub fn check_unused(&self, usage: Usage) -> Result<(), Laggard> {
        if usage.step < self.all_finished() {
            return Ok(());
        }
        if self.finished(self.rank) <= usage.step {
            return Err(Laggard { rank: self.rank, step: usage.step });
        }
        self.check_read(usage).map(drop)
    }

    /// Leaves the area. This rank reads no outbox's slots afterwards.
    pub fn close(&self) {
        self.outbox(self.rank).generation.store(self.generations[self.rank].wrapping_add(1).into(), Release);
    }

    pub fn have_all_closed(&self) -> bool {
        (0..self.outboxes.len()).all(|rank| self.has_closed(rank))
    }

    fn finished(&self, rank: usize) -> u64 {
        let finished = self.outbox(rank).finished.load(Acquire);
        if self.has_closed(rank) { u64::MAX } else { finished }
    }

    fn has_closed(&self, rank: usize) -> bool {
        self.outbox(rank).generation.load(Acquire) != u64::from(self.generations[rank])
    }

    #[inline(never)]
    fn find_in_structure(&self, peers: Peers, is_wanted: &mut dyn FnMut(usize) -> bool) -> Option<usize> {
        let is_wanted = |peer: &usize| *peer != self.rank && is_wanted(*peer);
        match peers {
            Peers::Children { root } => {
                self.by_topology.branch(self.rank, root.into()).children().find(is_wanted)
            }
            Peers::Operands { root } => {
                self.by_order.branch(self.rank, root.into()).children().find(is_wanted)
            }
            _ => self.rounds.partners().find(is_wanted),
        }
    }
}
