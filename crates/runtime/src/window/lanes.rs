//! One origin's reads, writes and atomics on one target's memory, through RDMA adapters.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex};

use ferry_protocol::{Access, ByAddress, Courier, MAX_RAILS, PeerId, RailChoice, Started, Step};
use ferry_transport::{Published, Reach, Rma, RmaKind};

use super::guard;
use crate::{Runner, Runtime, Status};

pub(super) struct Lanes {
    runtime: Runtime,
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
pub(super) struct Job {
    local: Range<usize>,
    /// It grows only while one of them has yet to start.
    operations: AtomicU64,
    done: Arc<AtomicU64>,
}

struct Queue {
    courier: Courier<Arc<Job>>,
    /// How much has been started of each rail's next step, where that goes in pieces.
    started: [usize; MAX_RAILS],
    /// On each rail, an address that an atomic has changed since the last flush.
    updated: [Option<u64>; MAX_RAILS],
    /// Whether a task is offering the adapters what they could not take at once.
    is_tended: bool,
}

impl Lanes {
    /// `None` unless this rank reaches every one of the owner's rails.
    pub fn open(runtime: &Runtime, owner: PeerId, memory: Published, base: u64) -> Option<Arc<Self>> {
        let reaches =
            (0..memory.rails()).map(|rail| runtime.lock().engine.link().reach(owner, &memory, rail));
        let reach = reaches.collect::<Option<Vec<_>>>()?.into_iter().reduce(|one, other| Reach {
            largest: one.largest.min(other.largest),
            largest_certain: one.largest_certain.min(other.largest_certain),
            has_atomics: one.has_atomics && other.has_atomics,
        })?;
        let courier = Courier::new(memory.rails(), reach.largest);
        let queue = Mutex::new(Queue {
            courier,
            started: [0; MAX_RAILS],
            updated: [None; MAX_RAILS],
            is_tended: false,
        });
        Some(Arc::new(Self {
            runtime: runtime.clone(),
            owner,
            memory,
            base,
            reach,
            queue,
            discard: <_>::default(),
        }))
    }

    pub fn has_atomics(&self) -> bool {
        self.reach.has_atomics
    }

    pub fn address(&self, offset: usize) -> u64 {
        self.base + offset as u64
    }

    /// # Safety
    /// `local` is valid for `len` bytes, and left alone, until the job is done.
    pub unsafe fn transfer(
        self: &Arc<Self>,
        access: Access,
        local: *mut u8,
        offset: usize,
        len: usize,
    ) -> Arc<Job> {
        self.submit(addresses(local, len), |courier, job| {
            courier.access(access, self.address(offset), len, job)
        })
    }

    /// When this and all earlier jobs are done, earlier writes and atomics are in memory. `None` if there are none.
    pub fn flush(self: &Arc<Self>) -> Option<Arc<Job>> {
        let mut queue = guard(&self.queue);
        let updated = std::mem::take(&mut queue.updated);
        if !queue.courier.has_written() && updated.iter().all(Option::is_none) {
            return None;
        }
        drop(queue);
        Some(self.submit(addresses(self.discard.as_ptr().cast_mut().cast(), MAX_RAILS), |courier, job| {
            let read = |address| courier.access(Access::Read, address, 1, job);
            let reads: usize = updated.into_iter().flatten().map(read).sum();
            reads + courier.flush(job)
        }))
    }

    /// Waits for an atomic operation on an aligned word, and gives what the word held.
    pub fn atomic(&self, offset: usize, kind: RmaKind) -> u64 {
        let (mut before, done) = (0u64, Arc::default());
        let rail = ByAddress.rail(self.address(offset), self.memory.rails());
        let local: *mut u8 = (&raw mut before).cast();
        let rma = Rma {
            kind,
            local,
            len: 8,
            whole: addresses(local, 8),
            memory: &self.memory,
            offset,
            done: &done,
        };
        // SAFETY: the word outlives the wait below.
        self.runtime
            .block_on(by_adapter(&self.runtime, || unsafe { self.start(rail, &rma) } == Started::Pending));
        self.runtime.block_on(by_adapter(&self.runtime, || done.load(Acquire) > 0));
        let has_stored = match kind {
            RmaKind::CompareSwap { expected, .. } => before == expected,
            _ => kind != RmaKind::FetchAdd(0),
        };
        if has_stored {
            guard(&self.queue).updated[rail] = Some(self.address(offset));
        }
        before
    }

    fn submit(
        self: &Arc<Self>,
        local: Range<usize>,
        add: impl FnOnce(&mut Courier<Arc<Job>>, &Arc<Job>) -> usize,
    ) -> Arc<Job> {
        let job = Arc::new(Job { local, operations: 0.into(), done: Arc::default() });
        let mut queue = guard(&self.queue);
        job.operations.store(add(&mut queue.courier, &job) as u64, Relaxed);
        if self.dispatch(&mut queue) || std::mem::replace(&mut queue.is_tended, true) {
            return job;
        }
        drop(queue);
        let task = self.runtime.spawn(0, Runner::Any, self.clone().tend());
        self.runtime.free(task).expect("the task was just made");
        job
    }

    async fn tend(self: Arc<Self>) -> crate::Result<Status> {
        let is_empty = || {
            let mut queue = guard(&self.queue);
            queue.is_tended = !self.dispatch(&mut queue);
            !queue.is_tended
        };
        by_adapter(&self.runtime, is_empty).await;
        Ok(Status::EMPTY)
    }

    fn dispatch(&self, Queue { courier, started, .. }: &mut Queue) -> bool {
        courier.dispatch(|step| self.offer(step, &mut started[step.rail]))
    }

    /// A buffer that cannot be registered goes in pieces that are small enough for the link to copy.
    fn offer(&self, step: &Step<Arc<Job>>, started: &mut usize) -> bool {
        let (job, mut most) =
            (&step.owner, if *started == 0 { step.len } else { self.reach.largest_certain });
        let kind = if step.access == Access::Write { RmaKind::Write } else { RmaKind::Read };
        while *started < step.len {
            let (local, len) =
                ((job.local.start + step.offset + *started) as *mut u8, most.min(step.len - *started));
            let offset = (step.address - self.base) as usize + *started;
            // Counted first, since another thread may see it end at once.
            let extra = u64::from(*started + len < step.len);
            job.operations.fetch_add(extra, Relaxed);
            let whole = job.local.clone();
            let rma = Rma { kind, local, len, whole, memory: &self.memory, offset, done: &job.done };
            // SAFETY: the promise that was made with the job.
            match unsafe { self.start(step.rail, &rma) } {
                Started::Pending => *started += len,
                Started::Unable if len > self.reach.largest_certain => most = self.reach.largest_certain,
                _ => {
                    job.operations.fetch_sub(extra, Relaxed);
                    return false;
                }
            }
        }
        *started = 0;
        true
    }

    /// # Safety
    /// The local memory is valid, and left alone, until the operation is done.
    unsafe fn start(&self, rail: usize, rma: &Rma<'_>) -> Started {
        let mut state = self.runtime.lock();
        // SAFETY: passed on to the caller.
        let started = unsafe { state.engine.link().rma(self.owner, rail, rma) };
        if started == Started::Pending {
            // A thread that is asleep may have to wait for something else now.
            self.runtime.notify_waiters(&mut state);
        }
        started
    }
}

impl Job {
    pub fn is_done(&self) -> bool {
        self.done.load(Acquire) == self.operations.load(Relaxed)
    }
}

fn addresses(start: *mut u8, len: usize) -> Range<usize> {
    start as usize..start as usize + len
}

/// Waits for something that an adapter brings about, and that is therefore no deadlock however long it takes.
pub(super) fn by_adapter(runtime: &Runtime, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    runtime.until(move || {
        runtime.not_blocked();
        holds()
    })
}
