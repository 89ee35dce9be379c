//! A sequence of collectives that every rank runs in the same order, one at a time, and that gets an area once it is busy.
//!
//! A communicator's blocking calls are one sequence, its non-blocking calls another, and each persistent call a third.
//! Ranks count the calls, so all come to make the area in the same one. If they cannot, they go on with messages, which
//! give the same results.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Poll, Waker};

use ferry_collective::Call;

use super::area::HostArea;
use super::network::Run;
use super::tag::Tag;
use crate::guard::guard;
use crate::{Comm, Result};

/// A rank can be part of only so many areas, so a sequence must show that it is busy.
pub(super) const CALLS_BEFORE_AREA: u32 = 8;

/// Making an area also synchronises. A call that would not have done so makes one only after this many times
/// as long, for the sake of programs that wrongly count on a root not waiting.
const ROOTED_DELAY: u64 = 4;

#[derive(Default)]
pub(super) struct Sequence {
    area: OnceLock<Arc<HostArea>>,
    /// How many calls it has run with no area.
    calls: AtomicU32,
    /// How often the host's ranks have failed to make an area. Each time doubles the wait for the next try.
    refusals: AtomicU32,
}

/// Has a communicator's non-blocking calls run one at a time, in the order in which they were started.
pub(super) struct Queue {
    pub sequence: Sequence,
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    /// The number of the call whose turn it is.
    first: u64,
    /// How to wake each call from that one on.
    wakers: VecDeque<Option<Waker>>,
}

impl Sequence {
    #[inline(always)]
    pub fn area(&self) -> Option<&HostArea> {
        self.area.get().map(Arc::as_ref)
    }

    /// Counts a call, and tells whether it must first [open](Self::open) an area.
    #[inline(always)]
    pub fn is_due(&self, comm: &Comm, call: &Call) -> bool {
        self.area.get().is_none() && self.count(comm, call)
    }

    /// An error in the ranks' exchange shows in the call that follows.
    pub async fn open(&self, comm: &Comm, tag: Tag, in_background: bool) -> Result<()> {
        let (runtime, error) = (comm.runtime(), OnceLock::new());
        let run = Run::new(comm, tag.making_area(), None, &error);
        let opening = std::pin::pin!(runtime.platform().collectives.areas.open(comm, &run, in_background));
        match runtime.unless_failed(comm.context(), opening).await? {
            Some(area) => _ = self.area.set(area),
            None => _ = self.refusals.fetch_add(1, Relaxed),
        }
        Ok(())
    }

    #[inline(never)]
    fn count(&self, comm: &Comm, call: &Call) -> bool {
        if !can_use_area(comm, call) {
            return false;
        }
        let calls = self.calls.load(Relaxed).saturating_add(1);
        self.calls.store(calls, Relaxed);
        let synchronises = matches!(call, Call::Barrier | Call::Allreduce { .. } | Call::Allgather { .. });
        let due = u64::from(CALLS_BEFORE_AREA) << self.refusals.load(Relaxed);
        u64::from(calls) >= due * if synchronises { 1 } else { ROOTED_DELAY }
    }
}

impl Queue {
    /// For a communicator that has started [`CALLS_BEFORE_AREA`] calls.
    pub fn new() -> Self {
        let sequence = Sequence { calls: CALLS_BEFORE_AREA.into(), ..Sequence::default() };
        Self { sequence, line: Mutex::default() }
    }

    /// Gives a call its number, unless it is its turn already. Either way it must [`leave`](Self::leave) after its turn.
    #[inline]
    pub fn join(&self) -> Option<u64> {
        let mut line = guard(&self.line);
        let ahead = line.wakers.len() as u64;
        line.wakers.push_back(None);
        (ahead > 0).then(|| line.first + ahead)
    }

    pub fn turn(&self, number: u64) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            let Line { first, wakers } = &mut *guard(&self.line);
            if number == *first {
                return Poll::Ready(());
            }
            wakers[(number - *first) as usize] = Some(context.waker().clone());
            Poll::Pending
        })
    }

    #[inline]
    pub fn leave(&self) {
        let mut line = guard(&self.line);
        line.first += 1;
        line.wakers.pop_front();
        line.wakers.front_mut().and_then(Option::take).into_iter().for_each(Waker::wake);
    }
}

/// A neighbourhood collective is one message an edge, which an area cannot better.
#[inline]
pub(super) fn can_use_area(comm: &Comm, call: &Call) -> bool {
    !matches!(call, Call::Neighbours { .. })
        && comm.remote_group().is_none()
        && comm.size() > 1
        && comm.runtime().platform().uses_shm
}
