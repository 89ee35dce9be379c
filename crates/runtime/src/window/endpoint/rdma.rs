//! Opens a window to RDMA adapters, and drives the operations that go through them.
//!
//! An adapter's atomics are atomic against neither the processor nor another adapter. So the target's processor does
//! all updates, unless the program promises to need only 64-bit words. Then the adapter that the address picks does
//! them all, for the target and the other ranks of its host too.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use ferry_datatype::{Basic, Kernel, Operation, Region};
use ferry_protocol::Access;
use ferry_transport::rma::{RdmaEndpoint, RdmaOperation};
use ferry_transport::{Published, RmaKind};

use super::resources::Resources;
use crate::guard::guard;
use crate::window::bounds::Bounds;
use crate::window::update::{Update, is_integer};
use crate::{Comm, Error, ErrorClass, Result, Runner, Runtime, Status};

/// A rank's descriptor holds its part's address, the length of the rest, and the rest: its keys, if it has any.
const DESCRIPTOR: usize = 128;
const DESCRIPTOR_HEAD: usize = 9;
const WORD: usize = 8;

/// The parts that a window's ranks have registered.
#[derive(Default)]
pub(in crate::window) struct Registrations {
    own: Mutex<Option<Published>>,
    /// This rank's, which an origin fetches when it first needs it. It is empty if no rank has registered.
    descriptor: Vec<u8>,
    /// For each rank asked about so far, the way to it, if there is one.
    targets: Mutex<BTreeMap<u32, Option<Arc<RdmaTarget>>>>,
    pub adapters_do_atomics: bool,
}

/// An RDMA endpoint, and the task that keeps it moving.
pub(super) struct RdmaTarget {
    runtime: Runtime,
    endpoint: RdmaEndpoint,
    /// Whether a task is dispatching what the adapters could not take at once. It changes under the core's lock.
    has_task: AtomicBool,
}

impl Registrations {
    /// Registers this rank's part. Collective. A rank that cannot register is reached by active messages.
    pub fn open(comm: &Comm, parts: &[Bounds], wants_atomics: bool) -> Result<Self> {
        let Bounds { base, size, .. } = parts[comm.rank() as usize];
        let own = (size > 0)
            .then(|| comm.runtime().with_link(|links| links.publish(base as *mut u8, size)))
            .flatten();
        if comm.allreduce_words([own.is_some().into()], Operation::Max)? == [0] {
            return Ok(Self::default());
        }
        let keys = own.as_ref().map(Published::to_bytes).unwrap_or_default();
        let mut descriptor = [&base.to_le_bytes()[..], &[keys.len() as u8], &keys].concat();
        assert!(descriptor.len() <= DESCRIPTOR);
        descriptor.resize(DESCRIPTOR, 0);
        let mut adapters_do_atomics = false;
        if wants_atomics {
            let all = comm.allgather_bytes(&descriptor)?;
            let is_able = |(part, descriptor): (&Bounds, _)| {
                part.size == 0
                    || RdmaTarget::open(comm, part.rank, descriptor)
                        .is_some_and(|it| it.endpoint.has_atomics())
            };
            let all_are = parts.iter().zip(all.chunks(DESCRIPTOR)).all(is_able);
            adapters_do_atomics = comm.allreduce_words([all_are.into()], Operation::Min)? == [1];
        }
        Ok(Self { own: own.into(), descriptor, targets: Mutex::default(), adapters_do_atomics })
    }

    /// Withdraws this rank's part.
    pub fn close(&self, runtime: &Runtime) {
        guard(&self.own).take().into_iter().for_each(|own| runtime.with_link(|links| links.withdraw(own)));
    }

    pub fn is_empty(&self) -> bool {
        self.descriptor.is_empty()
    }

    pub fn descriptor(&self) -> &[u8] {
        &self.descriptor
    }

    /// The way to a rank's part, if this rank has used adapters on it.
    pub(super) fn used(&self, rank: u32) -> Option<Arc<RdmaTarget>> {
        if self.is_empty() { None } else { guard(&self.targets).get(&rank)?.clone() }
    }
}

impl Resources {
    /// The way to a rank's part, if adapters reach it. The first call waits for that rank's descriptor.
    pub(super) fn rdma_target(&self, rank: u32) -> Result<Option<Arc<RdmaTarget>>> {
        let Self { comm, registrations, origin, .. } = self;
        if registrations.is_empty() {
            return Ok(None);
        }
        if let Some(known) = guard(&registrations.targets).get(&rank) {
            return Ok(known.clone());
        }
        let mut space = [0; DESCRIPTOR];
        let descriptor = origin.fetch_descriptor(rank, &mut space)?;
        let open = || RdmaTarget::open(comm, rank, descriptor).map(Arc::new);
        Ok(guard(&registrations.targets).entry(rank).or_insert_with(open).clone())
    }
}

impl RdmaTarget {
    fn open(comm: &Comm, rank: u32, descriptor: &[u8]) -> Option<Self> {
        let keys = descriptor.get(DESCRIPTOR_HEAD..)?.get(..descriptor[DESCRIPTOR_HEAD - 1].into())?;
        let (memory, base) = (Published::from_bytes(keys)?, u64::from_le_bytes(*descriptor.first_chunk()?));
        let (runtime, owner) = (comm.runtime().clone(), comm.group().peer(rank));
        let endpoint = runtime.with_link(|links| RdmaEndpoint::open(links, owner, memory, base))?;
        Some(Self { runtime, endpoint, has_task: false.into() })
    }

    /// Starts a read or a write of all of `ours`, if that is contiguous.
    pub fn transfer(
        self: &Arc<Self>,
        access: Access,
        ours: &Region,
        offset: usize,
    ) -> Option<Arc<RdmaOperation>> {
        // SAFETY: a region's memory is promised until its transfer is over.
        let operation = unsafe { self.endpoint.transfer(access, ours.as_contiguous()?, offset, ours.len()) };
        self.dispatch();
        Some(operation)
    }

    /// Starts a flush, if anything was written since the last.
    pub fn flush(self: &Arc<Self>) -> Option<Arc<RdmaOperation>> {
        // SAFETY: the window keeps the endpoint, and waits for every operation before it is freed.
        unsafe { self.endpoint.flush() }.inspect(|_| self.dispatch())
    }

    /// Updates the first `len` packed bytes of `theirs` by adapter atomics, each over before the next begins.
    pub fn update(
        &self,
        (base, theirs, len): (usize, &Region, usize),
        element: Option<Basic>,
        (update, kernel): (Update<'_>, Kernel),
    ) -> Result<()> {
        let mut runs = Vec::new();
        theirs.for_each_run(0, len, |start, len| runs.push((start as usize - base, len)));
        let is_words = |&(offset, len): &(usize, usize)| {
            (self.endpoint.address(offset) as usize | len).is_multiple_of(WORD)
        };
        let element = element.filter(|basic| basic.size() == WORD && runs.iter().all(is_words));
        let element = element.ok_or_else(broken_promise)?;
        let offsets = runs.into_iter().flat_map(|(offset, len)| (offset..offset + len).step_by(WORD));
        for (offset, at) in offsets.zip((0..).step_by(WORD)) {
            let before = update_word(|kind| self.atomic(offset, kind), update, at, element, kernel);
            update.result.into_iter().for_each(|result| result.unpack(at, &before.to_ne_bytes()));
        }
        Ok(())
    }

    /// Waits for an atomic on an aligned word, and gives what the word held.
    fn atomic(&self, offset: usize, kind: RmaKind) -> u64 {
        let (mut before, done) = (0u64, Arc::<AtomicU64>::default());
        let word = &raw mut before;
        // SAFETY: the word outlives the second wait.
        let start = |links: &mut _| unsafe { self.endpoint.start_atomic(links, (offset, kind), word, &done) };
        self.runtime.block_on(self.until_adapter(|| self.runtime.with_link(start)));
        self.runtime.block_on(self.until_adapter(|| done.load(Acquire) > 0));
        let has_stored = match kind {
            RmaKind::CompareSwap { expected, .. } => before == expected,
            _ => kind != RmaKind::FetchAdd(0),
        };
        if has_stored {
            self.endpoint.note_atomic_store(offset);
        }
        before
    }

    /// Hands the adapters what they can take now, and leaves the rest to a task.
    fn dispatch(self: &Arc<Self>) {
        if self.runtime.with_link(|links| self.endpoint.dispatch(links) || self.has_task.swap(true, Relaxed))
        {
            return;
        }
        let target = self.clone();
        let task = self.runtime.spawn(0, Runner::Any, async move {
            let dispatch = |links: &mut _| {
                let is_empty = target.endpoint.dispatch(links);
                target.has_task.store(!is_empty, Relaxed);
                is_empty
            };
            target.until_adapter(|| target.runtime.with_link(dispatch)).await;
            Result::Ok(Status::EMPTY)
        });
        self.runtime.free(task).expect("the task was just made");
    }

    /// Waits for something that an adapter brings about, and that is therefore no deadlock however long it takes.
    fn until_adapter(&self, mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
        self.runtime.until(move || {
            self.runtime.not_blocked();
            holds()
        })
    }
}

/// Applies the word at `at` of the update, and gives what the target held.
fn update_word(
    atomic: impl Fn(RmaKind) -> u64,
    update: Update<'_>,
    at: usize,
    element: Basic,
    kernel: Kernel,
) -> u64 {
    let read = |region: &Region| {
        let mut bytes = [0; WORD];
        region.pack(at, &mut bytes);
        u64::from_ne_bytes(bytes)
    };
    if at >= update.operand.len() {
        return atomic(RmaKind::FetchAdd(0));
    }
    let operand = read(update.operand);
    if let Some(expected) = update.expected {
        return atomic(RmaKind::CompareSwap { expected: read(expected), new: operand });
    }
    if update.operation == Operation::Sum && is_integer(element, WORD) {
        return atomic(RmaKind::FetchAdd(operand));
    }
    // A wrong guess costs no more than a read.
    let mut expected = 0u64;
    loop {
        let mut new = expected.to_ne_bytes();
        kernel.reduce(&operand.to_ne_bytes(), &mut new);
        match atomic(RmaKind::CompareSwap { expected, new: u64::from_ne_bytes(new) }) {
            found if found == expected => return found,
            found => expected = found,
        }
    }
}

#[cold]
fn broken_promise() -> Error {
    let message = "the target's elements are not aligned 64-bit words, as ferry_adapter_atomics promised; \
                   make the window without that hint";
    Error::new(ErrorClass::Type, message)
}
