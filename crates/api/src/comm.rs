//! Communicators, and how one is made from another.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};

use ferry_runtime::MAX_TAG;

use crate::job::{self, without_unwinding};
use crate::{Error, ErrorKind, Result, observed};

/// A group of ranks, numbered from zero, whose messages are kept apart from all others.
///
/// A clone is cheap, and is the same communicator. Any number of threads may send and receive on it at once.
///
/// Some calls are *collective*: every rank makes them, in the same order, with the same root, type and count. So
/// only one thread at a time may be in one, and another gets [`ErrorKind::Busy`]. Give each thread a
/// [`duplicate`](Self::duplicate).
#[derive(Clone)]
pub struct Comm {
    pub(crate) raw: ferry_runtime::Comm,
    pub(crate) shared: Arc<Shared>,
}

/// What the clones of a communicator have in common.
#[derive(Default)]
pub(crate) struct Shared {
    /// Whether a thread is in a collective. Blocking ones use one area of shared memory, so two at once would race.
    in_collective: AtomicBool,
    pub windows: Mutex<Vec<UnfreedWindow>>,
}

/// A window that its communicator has yet to free.
pub(crate) struct UnfreedWindow {
    /// It is leaked with the communicator, since other ranks may still use it then.
    pub raw: ManuallyDrop<Arc<ferry_runtime::window::Window>>,
    /// Dead once the program has dropped its handle.
    pub handle: Weak<()>,
}

/// Salts for a context, which no colour of a split can equal.
#[repr(u64)]
pub(crate) enum Purpose {
    Window = 1 << 32,
    File,
}

/// The sizes at which a communicator's messages change protocol: the least over its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The most bytes that travel with their header.
    pub eager: usize,
    /// The most bytes that a standard send delivers with no receive posted, while the receiver has room.
    pub segment: usize,
    /// The most bytes that this rank spends on messages whose receives are not yet posted.
    pub unexpected_budget: usize,
}

impl Comm {
    /// This process's number in the communicator.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank() as usize
    }

    /// How many ranks it has.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size() as usize
    }

    /// The same ranks, with messages and collectives of their own. Collective, and it waits for every rank.
    #[track_caller]
    pub fn duplicate(&self) -> Result<Self> {
        let _call = observed::enter("MPI_Comm_dup");
        self.in_turn(|| self.raw.duplicate().map_err(Error::of)).map(Self::new)
    }

    /// The ranks that give the same `colour`, in the order of their keys and then of their ranks. Collective.
    ///
    /// ```
    /// ferry::run_on(4, |world| {
    ///     let half = world.split(world.rank() % 2, 0)?;
    ///     assert_eq!(half.all_gather(&world.rank())?, [world.rank() % 2, world.rank() % 2 + 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), ferry::Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, colour: usize, key: usize) -> Result<Self> {
        let _call = observed::enter("MPI_Comm_split");
        let (Ok(colour), Ok(key)) = (i32::try_from(colour), i32::try_from(key)) else {
            let message =
                format!("the colour is {colour} and the key {key}, but neither may exceed {}", i32::MAX);
            return Err(Error::argument(message));
        };
        let part = self.in_turn(|| self.raw.split(Some(colour as u64), key).map_err(Error::of))?;
        Ok(Self::new(part.expect("a rank with a colour is in a part")))
    }

    /// The ranks on this rank's host. Collective.
    #[track_caller]
    pub fn split_by_host(&self) -> Result<Self> {
        let _call = observed::enter("MPI_Comm_split_type");
        let runtime = self.raw.runtime();
        self.split(runtime.host_of(runtime.rank()) as usize, 0)
    }

    /// The listed ranks, in that order, or `None` on a rank that is not listed. Collective.
    #[track_caller]
    pub fn select(&self, ranks: &[usize]) -> Result<Option<Self>> {
        let _call = observed::enter("MPI_Comm_create");
        let group = self.group_of(ranks)?;
        Ok(self.in_turn(|| self.raw.create(&group).map_err(Error::of))?.map(Self::new))
    }

    /// Sets what this rank's reports call the communicator.
    pub fn set_name(&self, name: &str) {
        self.raw.set_name(name);
    }

    /// The sizes at which its messages change protocol.
    pub fn limits(&self) -> Result<Limits> {
        job::check_running()?;
        let (limits, unexpected_budget) =
            (self.raw.limits(), self.raw.runtime().settings().unexpected_budget());
        Ok(Limits { eager: limits.eager, segment: limits.segment, unexpected_budget })
    }

    /// Ends the whole job at once, with this exit status. The message is shown with this rank's number, and the line.
    #[track_caller]
    pub fn abort(&self, status: u8, message: &str) -> ! {
        let place = std::panic::Location::caller();
        self.raw.runtime().abort(status.into(), &format!("{message} (at {}:{})", place.file(), place.line()))
    }

    pub(crate) fn new(raw: ferry_runtime::Comm) -> Self {
        Self { raw, shared: Arc::default() }
    }

    #[inline(always)]
    pub(crate) fn check_rank(&self, rank: usize) -> Result<u32> {
        if rank < self.size() { Ok(rank as u32) } else { Err(self.no_such_rank(rank)) }
    }

    pub(crate) fn group_of(&self, ranks: &[usize]) -> Result<ferry_runtime::Group> {
        let ranks: Vec<_> = ranks.iter().map(|rank| self.check_rank(*rank)).collect::<Result<_>>()?;
        self.raw.group().select(ranks.into_iter().map(i64::from)).map_err(Error::of)
    }

    /// The same ranks, for one call's own exchanges. The runtime trusts the sizes and addresses in those, so they
    /// must match nothing but the same step of the same call. Collective.
    pub(crate) fn private(&self, purpose: Purpose) -> Result<Self> {
        let (runtime, group) = (self.raw.runtime(), self.raw.group().clone());
        let context = self.in_turn(|| Ok(self.raw.next_context(purpose as u64)))?;
        let private =
            ferry_runtime::Comm::new(runtime, context, group, self.raw.rank()).map_err(Error::of)?;
        // A revocation must reach the call, even at the ranks that have already left this barrier.
        self.barrier().inspect_err(|_| private.revoke()).map(|()| Self::new(private))
    }

    /// Runs the collective part of a call, unless another is running.
    #[inline(always)]
    pub(crate) fn in_turn<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        job::check_running()?;
        if self.shared.in_collective.swap(true, Acquire) {
            let message = "the communicator is already in a collective; give each thread a duplicate";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let result = without_unwinding(call);
        self.shared.in_collective.store(false, Release);
        result
    }

    #[cold]
    fn no_such_rank(&self, rank: usize) -> Error {
        Error::argument(format!("there is no rank {rank}: the communicator's are 0 to {}", self.size() - 1))
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

#[inline(always)]
pub(crate) fn check_tag(tag: u32) -> Result<()> {
    if tag <= MAX_TAG { Ok(()) } else { Err(tag_too_large(tag)) }
}

#[cold]
fn tag_too_large(tag: u32) -> Error {
    Error::argument(format!("the tag is {tag}, and the largest is {MAX_TAG}"))
}
