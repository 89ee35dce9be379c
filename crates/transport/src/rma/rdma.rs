//! One origin's reads, writes and atomics on one target's memory, through RDMA adapters.
//!
//! Operations are cut into steps and queued by rail. The caller [dispatches](RdmaEndpoint::dispatch) them until the
//! adapters have taken them all, and polls the links until each [is done](RdmaOperation::is_done).

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferry_protocol::{Access, ByAddress, MAX_RAILS, PeerId, RailChoice, RailScheduler, Started, Step};

use crate::{Links, Published, Reach, Rma, RmaKind};

/// Reaches the memory that one rank has published. Offsets count from that memory's start.
pub struct RdmaEndpoint {
    owner: PeerId,
    memory: Published,
    /// The memory's address in its owner, which picks the rails.
    base: u64,
    /// What all the rails can do.
    reach: Reach,
    queue: Mutex<Queue>,
    /// Where the reads of flushes go.
    discard: [AtomicU8; MAX_RAILS],
}

/// A read, a write or a flush.
pub struct RdmaOperation {
    local: Range<usize>,
    /// How many work requests it takes. It grows only while one of them has yet to start.
    work_requests: AtomicU64,
    done: Arc<AtomicU64>,
}

struct Queue {
    scheduler: RailScheduler<Arc<RdmaOperation>>,
    /// How much has been started of each rail's next step, where that goes in pieces.
    started: [usize; MAX_RAILS],
    /// On each rail, an address that an atomic has changed since the last flush.
    updated: [Option<u64>; MAX_RAILS],
}

impl RdmaEndpoint {
    /// Gives `None` unless this rank reaches every one of the owner's rails. It is slow, so keep the answer.
    pub fn open(links: &mut Links, owner: PeerId, memory: Published, base: u64) -> Option<Self> {
        let reaches = (0..memory.rails()).map(|rail| links.reach(owner, &memory, rail));
        let reach = reaches.collect::<Option<Vec<_>>>()?.into_iter().reduce(|one, other| Reach {
            largest: one.largest.min(other.largest),
            largest_certain: one.largest_certain.min(other.largest_certain),
            has_atomics: one.has_atomics && other.has_atomics,
        })?;
        let scheduler = RailScheduler::new(memory.rails(), reach.largest);
        let queue = Mutex::new(Queue { scheduler, started: [0; MAX_RAILS], updated: [None; MAX_RAILS] });
        Some(Self { owner, memory, base, reach, queue, discard: <_>::default() })
    }

    pub fn has_atomics(&self) -> bool {
        self.reach.has_atomics
    }

    /// The owner's address of an offset.
    pub fn address(&self, offset: usize) -> u64 {
        self.base + offset as u64
    }

    /// Queues a read or a write.
    ///
    /// # Safety
    /// `local` is valid for `len` bytes, and left alone, until the operation is done.
    pub unsafe fn transfer(
        &self,
        access: Access,
        local: *mut u8,
        offset: usize,
        len: usize,
    ) -> Arc<RdmaOperation> {
        let (operation, mut queue) = (RdmaOperation::new(local, len), self.queue());
        let steps = queue.scheduler.access(access, self.address(offset), len, &operation);
        operation.work_requests.store(steps as u64, Relaxed);
        operation
    }

    /// Queues the reads that give remote completion to earlier writes and atomics, if there were any.
    ///
    /// # Safety
    /// The endpoint stays where it is until the operation is done.
    pub unsafe fn flush(&self) -> Option<Arc<RdmaOperation>> {
        let Queue { scheduler, updated, .. } = &mut *self.queue();
        if !scheduler.has_written() && updated.iter().all(Option::is_none) {
            return None;
        }
        let operation = RdmaOperation::new(self.discard.as_ptr().cast_mut().cast(), MAX_RAILS);
        let read = |address| scheduler.access(Access::Read, address, 1, &operation);
        let reads: usize = std::mem::take(updated).into_iter().flatten().map(read).sum();
        operation.work_requests.store((reads + scheduler.flush(&operation)) as u64, Relaxed);
        Some(operation)
    }

    /// Hands queued steps to the adapters, and tells whether none is left.
    pub fn dispatch(&self, links: &mut Links) -> bool {
        let Queue { scheduler, started, .. } = &mut *self.queue();
        scheduler.dispatch(|step| self.start_step(links, step, &mut started[step.rail]))
    }

    /// Tries to start an atomic on an aligned word. `before` receives what the word held, and then `done` is raised.
    ///
    /// # Safety
    /// If it gives `true`, `before` is valid, and left alone, until `done` is raised.
    pub unsafe fn start_atomic(
        &self,
        links: &mut Links,
        (offset, kind): (usize, RmaKind),
        before: *mut u64,
        done: &Arc<AtomicU64>,
    ) -> bool {
        let (local, memory) = (before.cast(), &self.memory);
        let rma = Rma { kind, local, len: 8, whole: addresses(local, 8), memory, offset, done };
        // SAFETY: passed on to the caller.
        unsafe { links.rma(self.owner, self.rail(offset), &rma) == Started::Pending }
    }

    /// Has the next flush read the rail of an atomic that stored: an adapter may answer before memory has the store.
    pub fn note_atomic_store(&self, offset: usize) {
        self.queue().updated[self.rail(offset)] = Some(self.address(offset));
    }

    /// Starts the rest of a step. A buffer that cannot be registered goes in pieces that the link can copy.
    fn start_step(&self, links: &mut Links, step: &Step<Arc<RdmaOperation>>, started: &mut usize) -> bool {
        let (operation, mut most) =
            (&step.owner, if *started == 0 { step.len } else { self.reach.largest_certain });
        let kind = if step.access == Access::Write { RmaKind::Write } else { RmaKind::Read };
        while *started < step.len {
            let (local, len) =
                ((operation.local.start + step.offset + *started) as *mut u8, most.min(step.len - *started));
            let offset = (step.address - self.base) as usize + *started;
            // Counted first, since another thread may see it end at once.
            let extra = u64::from(*started + len < step.len);
            operation.work_requests.fetch_add(extra, Relaxed);
            let whole = operation.local.clone();
            let rma = Rma { kind, local, len, whole, memory: &self.memory, offset, done: &operation.done };
            // SAFETY: the promise that was made with the operation.
            match unsafe { links.rma(self.owner, step.rail, &rma) } {
                Started::Pending => *started += len,
                refusal => {
                    operation.work_requests.fetch_sub(extra, Relaxed);
                    if refusal != Started::Unable || len <= self.reach.largest_certain {
                        return false;
                    }
                    most = self.reach.largest_certain;
                }
            }
        }
        *started = 0;
        true
    }

    fn rail(&self, offset: usize) -> usize {
        ByAddress.rail(self.address(offset), self.memory.rails())
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RdmaOperation {
    fn new(local: *mut u8, len: usize) -> Arc<Self> {
        Arc::new(Self { local: addresses(local, len), work_requests: 0.into(), done: Arc::default() })
    }

    /// Whether it is locally complete.
    pub fn is_done(&self) -> bool {
        self.done.load(Acquire) == self.work_requests.load(Relaxed)
    }
}

fn addresses(start: *mut u8, len: usize) -> Range<usize> {
    start as usize..start as usize + len
}
