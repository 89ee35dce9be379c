//! Making and freeing a window, which all its ranks do together. Either all of them succeed, or all fail.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ferry_datatype::Operation;

use super::bounds::Bounds;
use super::control::Slot;
use super::endpoint::{Registrations, Resources, Route};
use super::failure::Quiescence;
use super::parts::Parts;
use super::segment::Segment;
use super::state::{Flavor, Window};
use super::targets::Targets;
use crate::recovery::inherit_deaths;
use crate::{Comm, Error, ErrorClass, Result};

/// What one rank brings to a window.
#[derive(Clone, Copy, Debug)]
pub struct WindowSpec {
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

/// Where each part lies in one host's segment.
struct Layout {
    /// The ranks that share the segment, by slot.
    local_ranks: Vec<u32>,
    starts: Vec<usize>,
    size: usize,
    has_gaps: bool,
}

impl Window {
    /// Makes a window. Collective.
    ///
    /// # Safety
    /// The memory that the spec names must stay readable and writable until the window is freed.
    pub unsafe fn new(parent: &Comm, spec: WindowSpec) -> Result<Arc<Self>> {
        if parent.remote_group().is_some() {
            return Err(Error::new(ErrorClass::Comm, "comm is an intercommunicator; merge it first"));
        }
        if spec.flavor == Flavor::Created {
            ferry_transport::mark_filled_elsewhere(spec.base, spec.size);
        }
        let comm = parent.duplicate_locally()?;
        let quiescence = Quiescence::new(&comm);
        let specs: Vec<_> =
            gather(parent, spec.to_words())?.into_iter().map(WindowSpec::from_words).collect();
        let made = Self::among(parent, comm, &specs, quiescence.clone());
        made.inspect_err(|_| quiescence.iter().for_each(|quiescence| quiescence.call_off()))
    }

    /// Goes on once every rank's spec is known.
    fn among(
        parent: &Comm,
        comm: Comm,
        specs: &[WindowSpec],
        quiescence: Option<Arc<Quiescence>>,
    ) -> Result<Arc<Self>> {
        let (runtime, spec) = (parent.runtime(), specs[parent.rank() as usize]);
        if let Some(other) = specs.iter().position(|other| other.flavor != spec.flavor) {
            return Err(Error::new(
                ErrorClass::RmaFlavor,
                format!("rank {other} is making another kind of window"),
            ));
        }
        let layout = Layout::new(parent, specs);
        if spec.flavor == Flavor::Shared && layout.local_ranks.len() < specs.len() {
            let message = "the ranks of comm cannot all share memory; split it with MPI_COMM_TYPE_SHARED, \
                           and keep shm in FERRY_TRANSPORTS";
            return Err(Error::new(ErrorClass::RmaShared, message));
        }

        let (segment, routes) = (layout.map(parent), layout.routes(parent, spec.flavor));
        let failed_rank = if segment.is_ok() { -1 } else { parent.rank().into() };
        let is_any_remote = layout.local_ranks.len() < specs.len() || routes.contains(&Route::Remote);
        let [failed_rank, needs_handlers] =
            parent.allreduce_words([failed_rank, is_any_remote.into()], Operation::Max)?;
        let segment = segment?;
        if failed_rank >= 0 {
            let message = format!("rank {failed_rank} cannot have the window's memory");
            return Err(Error::new(ErrorClass::NoMem, message));
        }

        let mut parts: Vec<_> = specs.iter().zip(0..).map(|(spec, rank)| spec.bounds(rank)).collect();
        if spec.flavor.is_allocated() {
            layout.place(parent, specs, &segment, &mut parts)?;
        }
        let registrations = if layout.local_ranks.len() < specs.len() && spec.flavor != Flavor::Dynamic {
            Registrations::open(parent, &parts, specs.iter().all(|spec| spec.updates_only_words))?
        } else {
            Registrations::default()
        };
        let window = Arc::new(Self {
            flavor: spec.flavor,
            size: parent.size(),
            parts: Parts::new(&parts, &layout.local_ranks, &routes),
            targets: Targets::new(),
            epochs: <_>::default(),
            handler: OnceLock::new(),
            has_shared_addresses: (spec.flavor == Flavor::Shared).into(),
            has_ended: false.into(),
            flushes_do_more: (needs_handlers != 0 || runtime.is_crowded()).into(),
            quiescence,
            flushes: 0.into(),
            resources: Resources::new(comm, segment, registrations),
        });
        runtime.contexts().set_window(window.comm().context(), Arc::downgrade(&window) as _);
        inherit_deaths(runtime, window.comm().context());
        if window.check_alive().is_err() {
            window.give_up();
        }
        if needs_handlers != 0 {
            window.start_handler();
        } else if !spec.flavor.is_allocated() {
            window.offer_handler();
        }
        Ok(window)
    }

    /// Waits for every rank to call it, unless the window has failed, after which nothing accesses the memory. Calling it again does nothing.
    pub fn end(&self) -> Result<()> {
        if self.has_ended.load(Relaxed) {
            return Ok(());
        }
        let epochs = self.epochs();
        let is_idle = epochs.expect(epochs.is_idle());
        drop(epochs);
        match is_idle.and_then(|()| self.fence(false)) {
            Err(_) if self.runtime().check_alive(self.comm().context() | 1, None).is_err() => self.abandon(),
            fenced => fenced?,
        }
        self.quiescence.iter().for_each(|quiescence| quiescence.vote());
        self.has_ended.store(true, Relaxed);
        Ok(())
    }

    /// Ends the window. No call may follow one that succeeds. Its memory goes back when every rank has dropped it.
    pub fn free(&self) -> Result<()> {
        self.end()?;
        self.stop_handler();
        self.resources.registrations.close(self.runtime());
        Ok(())
    }
}

impl Flavor {
    fn is_allocated(self) -> bool {
        matches!(self, Self::Allocated | Self::Shared)
    }
}

impl WindowSpec {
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

    fn bounds(&self, rank: u32) -> Bounds {
        let Self { base, size, unit, flavor, .. } = *self;
        Bounds { rank, base: base as usize, size, unit, is_dynamic: flavor == Flavor::Dynamic }
    }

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

impl Layout {
    fn new(comm: &Comm, specs: &[WindowSpec]) -> Self {
        let is_local = |rank: &u32| {
            let host = comm.runtime().shared_memory();
            *rank == comm.rank() || host.is_some_and(|host| host.local(comm.group().peer(*rank)).is_some())
        };
        let local_ranks: Vec<_> = (0..comm.size()).filter(is_local).collect();
        let has_gaps = specs.iter().all(|spec| spec.flavor != Flavor::Shared || spec.allows_gaps);
        let page = rustix::param::page_size();
        let mut size = Segment::controls_size(local_ranks.len()).next_multiple_of(page);
        let mut starts = Vec::new();
        for spec in
            local_ranks.iter().map(|rank| specs[*rank as usize]).filter(|spec| spec.flavor.is_allocated())
        {
            starts.push(size);
            let padded = spec.size.next_multiple_of(page).saturating_add(spec.alignment.saturating_sub(page));
            size = size.saturating_add(if has_gaps { padded } else { spec.size });
        }
        Self { local_ranks, starts, size, has_gaps }
    }

    /// Maps the segment, which the host's first rank allocates. The exchange is the same whether or not that works.
    fn map(&self, comm: &Comm) -> Result<Segment> {
        let (host, size, memory) = (comm.runtime().host(), self.size, memory_and_swap());
        let own_slot = self.local_ranks.partition_point(|rank| *rank < comm.rank());
        let offset = if own_slot == 0 && size <= memory { host.allocate_segment(size) } else { 0 };
        let [offset] = gather(comm, [offset as usize])?[self.local_ranks[0] as usize];
        let refuse = |why| {
            Error::new(ErrorClass::NoMem, format!("the window needs {size} bytes on this host, but {why}"))
        };
        if offset == 0 {
            return Err(refuse(format!("its memory and swap hold {memory}")));
        }
        let peers = self.local_ranks.iter().map(|rank| comm.group().peer(*rank)).collect();
        Segment::map(host, offset as u64, size, peers, own_slot as Slot)
            .map_err(|error| refuse(format!("they cannot be mapped: {error}")))
    }

    /// The best route to each rank of this host, by slot.
    fn routes(&self, comm: &Comm, flavor: Flavor) -> Vec<Route> {
        let host = comm.runtime().host();
        let route = |&rank: &u32| match host.local(comm.group().peer(rank)) {
            _ if rank == comm.rank() || flavor.is_allocated() => Route::Mapped,
            Some(local) if host.can_reach(local) => Route::Cma,
            _ => Route::Remote,
        };
        self.local_ranks.iter().map(route).collect()
    }

    /// Finds the allocated parts. Alignment past a page depends on where the part's owner mapped the segment.
    fn place(
        &self,
        comm: &Comm,
        specs: &[WindowSpec],
        segment: &Segment,
        parts: &mut [Bounds],
    ) -> Result<()> {
        let own =
            segment.address() + self.starts[self.local_ranks.partition_point(|rank| *rank < comm.rank())];
        let paddings = if self.has_gaps && specs.iter().any(|spec| spec.alignment > 1) {
            gather(comm, [own.next_multiple_of(specs[comm.rank() as usize].alignment) - own])?
        } else {
            vec![[0]; specs.len()]
        };
        for (&rank, start) in self.local_ranks.iter().zip(&self.starts) {
            parts[rank as usize].base = segment.address() + start + paddings[rank as usize][0];
        }
        Ok(())
    }
}

fn gather<const N: usize>(comm: &Comm, own: [usize; N]) -> Result<Vec<[usize; N]>> {
    let bytes = comm.allgather_bytes(own.map(usize::to_le_bytes).as_flattened())?;
    let words = bytes.as_chunks().0.as_chunks().0;
    Ok(words.iter().map(|words| words.map(usize::from_le_bytes)).collect())
}

/// The bytes of the host's memory and swap, which no window may exceed.
///
/// The host's heap is sparse, so the kernel would agree to any size, and kill the rank that went on to use it.
fn memory_and_swap() -> usize {
    let info = rustix::system::sysinfo();
    (info.totalram + info.totalswap) as usize * info.mem_unit as usize
}
