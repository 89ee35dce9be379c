//! Runs `ferry_collective`'s algorithms on a communicator, in each of MPI's three forms.
//!
//! Blocking calls follow one another, so they need no number to tell them apart. The other forms may overlap, and each
//! has a tag of its own. Each form uses the shared area of its [sequence](super::sequence).

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ferry_collective::{Call, Network, Reducer, SmallCollective};

use super::network::Run;
use super::sequence::{CALLS_BEFORE_AREA, Queue, Sequence, can_use_area};
use super::signature::TypeSignature;
use super::tag::Tag;
use crate::process::Awaited;
use crate::strict::collective as strict;
use crate::{Comm, Request, Result, Runner, Status};

/// A place in a communicator's order of non-blocking collectives, for one call or several in turn.
#[derive(Clone)]
pub struct Series {
    comm: Comm,
    tag: Tag,
    signature: Option<&'static TypeSignature>,
}

impl Comm {
    /// Runs a blocking collective, and returns when this rank's part is done.
    #[inline(always)]
    pub fn collective(&self, call: &Call) -> Result<()> {
        self.typed_collective(call, None)
    }

    /// Like [`collective`](Self::collective), and checks that the ranks' elements and counts agree.
    #[inline(always)]
    pub fn typed_collective(&self, call: &Call, signature: Option<&'static TypeSignature>) -> Result<()> {
        if self.is_strict() {
            return self.collective_strictly(call, signature);
        }
        self.check_alive()?;
        let (error, sequence) = (OnceLock::new(), &self.collectives().blocking);
        if sequence.is_due(self, call) {
            self.open_area(call)?;
        }
        let run = Run::new(self, Tag::BLOCKING.of(call), sequence.area(), &error).typed(signature);
        match SmallCollective::start(call, &run) {
            Some(small) => {
                let mut ready = small.watch();
                let is_over = move || if ready() { Some(Ok(())) } else { self.check_alive().err().map(Err) };
                self.runtime()
                    .wait_for(Awaited::Collective(&|| (self.context(), call.outline())), is_over)?;
                small.finish();
            }
            None => self.drive(call, &run)?,
        }
        error.into_inner().map_or(Ok(()), Err)
    }

    /// Whether the job runs under `--strict`, which holds programs to the standard's letter.
    #[inline(always)]
    pub fn is_strict(&self) -> bool {
        self.runtime().platform().diagnosis.strict
    }

    /// Starts a non-blocking collective.
    pub fn start_collective(&self, call: Call) -> Request {
        self.start_on(runner_for(&call), call, None)
    }

    /// Starts a non-blocking collective whose reducer any thread may run, the helper too.
    pub fn start_typed_collective(&self, call: Call, signature: Option<&'static TypeSignature>) -> Request {
        self.start_on(Runner::Any, call, signature)
    }

    /// Makes a persistent collective. The tag is taken now, because ranks may start their persistent collectives in different orders.
    pub fn persistent_collective(&self, call: Call) -> Request {
        let tag = Tag::persistent(self.collectives().initialised.fetch_add(1, Relaxed));
        let (series, runner) = (Series { comm: self.clone(), tag, signature: None }, runner_for(&call));
        if self.is_strict() {
            return strict::persistent(series, runner, call);
        }
        let shared = Arc::new((series, call, Sequence::default()));
        self.runtime().persistent(move || {
            let (comm, shared) = (&shared.0.comm, shared.clone());
            Ok(comm.runtime().spawn(comm.context(), runner, async move {
                let (series, call, sequence) = &*shared;
                series.run_in(sequence, call).await
            }))
        })
    }

    /// Takes the next place in the order of non-blocking collectives. Every rank does so at the same point.
    pub fn series(&self) -> Series {
        let tag = Tag::started(self.collectives().started.fetch_add(1, Relaxed));
        Series { comm: self.clone(), tag, signature: None }
    }

    /// On one host, a busy communicator's calls queue for an area. Between hosts they gain more by overlapping. So do
    /// those with a user's operation, which would hold the rest up while the program computes.
    fn start_on(&self, runner: Runner, call: Call, signature: Option<&'static TypeSignature>) -> Request {
        let (state, runtime) = (self.collectives(), self.runtime());
        let is_busy = state.started.load(Relaxed) >= CALLS_BEFORE_AREA;
        let series = Series { signature, ..self.series() };
        if self.is_strict() {
            return strict::start(series, runner, call);
        }
        if !(is_busy
            && runner_for(&call) == Runner::Any
            && self.placement().is_one_host()
            && can_use_area(self, &call))
        {
            return runtime.spawn(self.context(), runner, async move {
                series.run(&call).await.map(|()| Status::EMPTY)
            });
        }
        let number = state.non_blocking.get_or_init(|| Queue::new().into()).join();
        runtime.spawn(self.context(), runner, async move {
            let queue = series.comm.collectives().non_blocking.get().expect("the call has joined it");
            if let Some(number) = number {
                queue.turn(number).await;
            }
            let outcome = series.run_in(&queue.sequence, &call).await;
            queue.leave();
            outcome
        })
    }

    #[cold]
    #[inline(never)]
    fn open_area(&self, call: &Call) -> Result<()> {
        let opening = self.collectives().blocking.open(self, Tag::BLOCKING, false);
        self.runtime().block_for(Awaited::Collective(&|| (self.context(), call.outline())), opening)
    }

    #[inline(never)]
    fn drive(&self, call: &Call, run: &Run<'_>) -> Result<()> {
        let (runtime, algorithm) = (self.runtime(), pin!(call.run(run)));
        let describe = || (self.context(), call.outline());
        runtime.block_for(Awaited::Collective(&describe), runtime.unless_failed(self.context(), algorithm))
    }

    #[inline(always)]
    fn check_alive(&self) -> Result<()> {
        self.runtime().check_alive(self.context() | 1, None)
    }

    #[cold]
    #[inline(never)]
    fn collective_strictly(&self, call: &Call, signature: Option<&'static TypeSignature>) -> Result<()> {
        strict::perform(&Series { comm: self.clone(), tag: Tag::BLOCKING, signature }, call)
    }
}

impl Series {
    pub(crate) fn typed(self, signature: &'static TypeSignature) -> Self {
        Self { signature: Some(signature), ..self }
    }

    pub(crate) fn untyped(&self) -> Self {
        Self { signature: None, ..self.clone() }
    }

    pub(crate) fn comm(&self) -> &Comm {
        &self.comm
    }

    /// Runs one call of the series. Once polled, the future must be polled to its end. That comes early if the
    /// context fails.
    pub async fn run(&self, call: &Call) -> Result<()> {
        let error = OnceLock::new();
        let run = Run::new(&self.comm, self.tag.of(call), None, &error).typed(self.signature);
        self.comm.runtime().unless_failed(self.comm.context(), pin!(call.run(&run))).await?;
        error.into_inner().map_or(Ok(()), Err)
    }

    /// Runs a call whose turn it is in a sequence. The long futures are boxed, so that a small call allocates little.
    async fn run_in(&self, sequence: &Sequence, call: &Call) -> Result<Status> {
        let (comm, runtime, error) = (&self.comm, self.comm.runtime(), OnceLock::new());
        comm.check_alive()?;
        if sequence.is_due(comm, call) {
            Box::pin(sequence.open(comm, self.tag, true)).await?;
        }
        let run = Run::new(comm, self.tag.of(call), sequence.area(), &error).typed(self.signature);
        match SmallCollective::start(call, &run) {
            Some(small) => {
                runtime.unless_failed(comm.context(), pin!(run.until(small.watch()))).await?;
                small.finish();
            }
            None => runtime.unless_failed(comm.context(), Box::pin(call.run(&run)).as_mut()).await?,
        }
        error.into_inner().map_or(Ok(Status::EMPTY), Err)
    }
}

fn runner_for(call: &Call) -> Runner {
    if call.reducer().is_some_and(Reducer::is_user) { Runner::Application } else { Runner::Any }
}
