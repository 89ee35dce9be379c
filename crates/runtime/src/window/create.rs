//! Making and freeing a window, which all its ranks do together. Either all of them succeed, or all fail.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ferry_datatype::Operation;
use ferry_transport::Local;

use super::{Access, Adapters, Block, Path, Target, Window};
use crate::{Comm, Error, ErrorClass, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Over the program's own memory.
    Created,
    Allocated,
    /// Allocated, and every rank can load and store all of it.
    Shared,
    /// Over whatever is attached. Displacements are addresses.
    Dynamic,
}

/// What one rank brings to a window.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    pub flavor: Flavor,
    /// Null unless the flavor is [`Flavor::Created`].
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
    /// The least alignment of an allocated part: a power of two. Parts start on a page anyway.
    pub alignment: usize,
    /// Whether a shared window may have gaps between its parts. It has them if all ranks allow it.
    pub allows_gaps: bool,
    /// A promise that every update is of aligned 64-bit elements. It counts if all ranks make it.
    pub updates_only_words: bool,
}

/// Where each part lies in one host's block.
struct Plan {
    /// The ranks that share the block, by seat.
    mates: Vec<u32>,
    starts: Vec<usize>,
    size: usize,
    has_gaps: bool,
}

impl Window {
    /// # Safety
    /// The memory that the offer names must stay readable and writable until the window is freed.
    pub unsafe fn new(parent: &Comm, offer: Offer) -> Result<Arc<Self>> {
        if parent.remote_group().is_some() {
            return Err(Error::new(ErrorClass::Comm, "comm is an intercommunicator; merge it first"));
        }
        if offer.flavor == Flavor::Created {
            ferry_transport::mark_filled_elsewhere(offer.base, offer.size);
        }
        let (comm, runtime) = (parent.duplicate_locally()?, parent.runtime());
        let offers: Vec<_> = gather(parent, offer.to_words())?.into_iter().map(Offer::from_words).collect();
        if let Some(other) = offers.iter().position(|other| other.flavor != offer.flavor) {
            return Err(Error::new(
                ErrorClass::RmaFlavor,
                format!("rank {other} is making another kind of window"),
            ));
        }
        let plan = Plan::new(parent, &offers);
        if offer.flavor == Flavor::Shared && plan.mates.len() < offers.len() {
            let message = "the ranks of comm cannot all share memory; split it with MPI_COMM_TYPE_SHARED, \
                           and keep shm in FERRY_TRANSPORTS";
            return Err(Error::new(ErrorClass::RmaShared, message));
        }

        let block = plan.map(parent);
        let mut targets: Box<[_]> = offers.iter().map(Target::distant).collect();
        plan.seat(parent, offer.flavor, &mut targets);
        let failed_rank = if block.is_ok() { -1 } else { parent.rank().into() };
        let uses_messages = targets.iter().any(|target| target.path == Path::Distant);
        let [failed_rank, is_served] =
            parent.allreduce_words([failed_rank, uses_messages.into()], Operation::Max)?;
        let block = block?;
        if failed_rank >= 0 {
            block.discard(runtime.host());
            return Err(Error::new(
                ErrorClass::NoMem,
                format!("rank {failed_rank} cannot have the window's memory"),
            ));
        }
        if offer.flavor.is_allocated() {
            plan.place(parent, &offers, &block, &mut targets)?;
        }

        let adapters = if plan.mates.len() < offers.len() && offer.flavor != Flavor::Dynamic {
            Adapters::open(parent, &targets, offers.iter().all(|offer| offer.updates_only_words))?
        } else {
            Adapters::default()
        };

        let window = Arc::new(Self {
            flavor: offer.flavor,
            targets,
            block,
            epochs: <_>::default(),
            attached: <_>::default(),
            adapters,
            service: OnceLock::new(),
            is_lent: (offer.flavor == Flavor::Shared).into(),
            has_ended: false.into(),
            must_attend: is_served != 0 || runtime.is_crowded(),
            flushes: 0.into(),
            comm,
        });
        runtime.contexts().set_window(window.comm.context(), Arc::downgrade(&window) as _);
        if is_served != 0 {
            window.service.get_or_init(|| window.start_service());
        }
        Ok(window)
    }

    /// Waits for every rank to call it, after which nothing accesses the memory. Calling it again does nothing.
    pub fn end(&self) -> Result<()> {
        if self.has_ended.load(Relaxed) {
            return Ok(());
        }
        let epochs = self.epochs();
        epochs.expect(epochs.is_idle())?;
        drop(epochs);
        self.fence(false)?;
        self.has_ended.store(true, Relaxed);
        Ok(())
    }

    /// Ends the window and gives its memory back. No call may follow one that succeeds.
    pub fn free(&self) -> Result<()> {
        self.end()?;
        self.service.get().into_iter().for_each(|service| self.stop_service(*service));
        self.adapters.close(&self.comm);
        if self.flavor.is_allocated() {
            // Discarding zeroes the whole host's memory, which another rank's delete callback may still be reading.
            self.comm.barrier()?;
        }
        self.block.discard(self.runtime().host());
        Ok(())
    }
}

impl Flavor {
    fn is_allocated(self) -> bool {
        matches!(self, Self::Allocated | Self::Shared)
    }
}

impl Offer {
    /// A dynamic window's, and the start of any other.
    pub const NOTHING: Self = Self {
        flavor: Flavor::Dynamic,
        base: std::ptr::null_mut(),
        size: 0,
        unit: 1,
        alignment: 1,
        allows_gaps: false,
        updates_only_words: false,
    };

    fn to_words(self) -> [usize; 4] {
        let [gaps, words] = [self.allows_gaps, self.updates_only_words].map(u8::from);
        let small = [self.flavor as u8, self.alignment.ilog2() as u8, gaps, words, 0, 0, 0, 0];
        [self.base as usize, self.size, self.unit, usize::from_le_bytes(small)]
    }

    fn from_words([base, size, unit, small]: [usize; 4]) -> Self {
        let [flavor, alignment, gaps, words, ..] = small.to_le_bytes();
        let flavor =
            [Flavor::Created, Flavor::Allocated, Flavor::Shared, Flavor::Dynamic][usize::from(flavor)];
        let (base, alignment) = (base as *mut u8, 1 << alignment);
        Self { flavor, base, size, unit, alignment, allows_gaps: gaps != 0, updates_only_words: words != 0 }
    }
}

impl Target {
    fn distant(offer: &Offer) -> Self {
        let (base, access, outbox) = (offer.base as usize, (Access::Closed as u8).into(), OnceLock::new());
        Self { base, size: offer.size, unit: offer.unit, path: Path::Distant, seat: None, access, outbox }
    }
}

impl Plan {
    fn new(comm: &Comm, offers: &[Offer]) -> Self {
        let is_mate = |rank: &u32| {
            let host = comm.runtime().shared_memory();
            *rank == comm.rank() || host.is_some_and(|host| host.local(comm.group().peer(*rank)).is_some())
        };
        let mates: Vec<_> = (0..comm.size()).filter(is_mate).collect();
        let has_gaps = offers.iter().all(|offer| offer.flavor != Flavor::Shared || offer.allows_gaps);
        let page = rustix::param::page_size();
        let mut size = Block::controls_size(mates.len()).next_multiple_of(page);
        let mut starts = Vec::new();
        for offer in
            mates.iter().map(|rank| offers[*rank as usize]).filter(|offer| offer.flavor.is_allocated())
        {
            starts.push(size);
            let padded =
                offer.size.next_multiple_of(page).saturating_add(offer.alignment.saturating_sub(page));
            size = size.saturating_add(if has_gaps { padded } else { offer.size });
        }
        Self { mates, starts, size, has_gaps }
    }

    /// The first mate allocates. The exchange is the same whether or not that works.
    fn map(&self, comm: &Comm) -> Result<Block> {
        let (host, size, memory) = (comm.runtime().host(), self.size, memory_and_swap());
        let own_seat = self.mates.partition_point(|rank| *rank < comm.rank());
        let offset = if own_seat == 0 && size <= memory { host.allocate(size) } else { 0 };
        let [offset] = gather(comm, [offset as usize])?[self.mates[0] as usize];
        let refuse = |why| {
            Error::new(ErrorClass::NoMem, format!("the window needs {size} bytes on this host, but {why}"))
        };
        if offset == 0 {
            return Err(refuse(format!("its memory and swap hold {memory}")));
        }
        let peers = self.mates.iter().map(|rank| comm.group().peer(*rank)).collect();
        Block::map(host, offset as u64, size, peers, own_seat as Local)
            .map_err(|error| refuse(format!("they cannot be mapped: {error}")))
    }

    /// Gives each mate the best path that it allows.
    fn seat(&self, comm: &Comm, flavor: Flavor, targets: &mut [Target]) {
        let host = comm.runtime().host();
        for (seat, &rank) in self.mates.iter().enumerate() {
            let (target, local) = (&mut targets[rank as usize], host.local(comm.group().peer(rank)));
            target.seat = Some(seat as Local);
            target.path = if rank == comm.rank() || flavor.is_allocated() {
                Path::Mapped
            } else {
                local.filter(|local| host.can_reach(*local)).map_or(Path::Distant, Path::Cross)
            };
        }
    }

    /// Finds the allocated parts. Alignment past a page depends on where the part's owner mapped the block.
    fn place(&self, comm: &Comm, offers: &[Offer], block: &Block, targets: &mut [Target]) -> Result<()> {
        let own = block.address() + self.starts[self.mates.partition_point(|rank| *rank < comm.rank())];
        let paddings = if self.has_gaps && offers.iter().any(|offer| offer.alignment > 1) {
            gather(comm, [own.next_multiple_of(offers[comm.rank() as usize].alignment) - own])?
        } else {
            vec![[0]; offers.len()]
        };
        for (&rank, start) in self.mates.iter().zip(&self.starts) {
            targets[rank as usize].base = block.address() + start + paddings[rank as usize][0];
        }
        Ok(())
    }
}

fn gather<const N: usize>(comm: &Comm, own: [usize; N]) -> Result<Vec<[usize; N]>> {
    let bytes = comm.allgather_bytes(own.map(usize::to_le_bytes).as_flattened())?;
    let words = bytes.as_chunks().0.as_chunks().0;
    Ok(words.iter().map(|words| words.map(usize::from_le_bytes)).collect())
}

/// The host's heap is sparse, so the kernel would agree to any size, and kill the rank that went on to use it.
fn memory_and_swap() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram + info.totalswap) as usize * info.mem_unit as usize
}
