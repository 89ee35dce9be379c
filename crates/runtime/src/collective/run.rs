//! Runs `ferry_collective`'s algorithms on a communicator, in each of MPI's three forms.
//!
//! Blocking calls follow one another, so they need no number to tell them apart, and only they use the
//! host's shared area. The other forms may overlap, and each has a tag of its own.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use ferry_collective::{Call, Reducer, SmallCollective};

use super::area_setup::area_for;
use super::network::Run;
use super::signature::TypeSignature;
use super::tag::Tag;
use crate::diagnosis::Comparison;
use crate::process::Awaited;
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
        let error = OnceLock::new();
        let area = area_for(self, call);
        let run = Run::new(self, Tag::BLOCKING.of(call), area, &error).typed(signature);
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
        self.series().spawn(Arc::new(call))
    }

    /// Starts a non-blocking collective whose reducer any thread may run, the helper too.
    pub fn start_typed_collective(&self, call: Call, signature: Option<&'static TypeSignature>) -> Request {
        Series { signature, ..self.series() }.spawn_on(Runner::Any, Arc::new(call))
    }

    /// Makes a persistent collective. The tag is taken now, because ranks may start their persistent collectives in different orders.
    pub fn persistent_collective(&self, call: Call) -> Request {
        let tag = Tag::persistent(self.collectives().initialised.fetch_add(1, Relaxed));
        let (series, call) = (Series { comm: self.clone(), tag, signature: None }, Arc::new(call));
        self.runtime().persistent(move || Ok(series.clone().spawn(call.clone())))
    }

    /// Takes the next place in the order of non-blocking collectives. Every rank does so at the same point.
    pub fn series(&self) -> Series {
        let tag = Tag::started(self.collectives().started.fetch_add(1, Relaxed));
        Series { comm: self.clone(), tag, signature: None }
    }

    #[inline(never)]
    fn drive(&self, call: &Call, run: &Run<'_>) -> Result<()> {
        let (runtime, algorithm) = (self.runtime(), pin!(call.run(run)));
        let describe = || (self.context(), call.outline());
        runtime.block_for(Awaited::Collective(&describe), runtime.unless_failed(self.context(), algorithm))
    }

    #[inline(always)]
    fn check_alive(&self) -> Result<()> {
        self.runtime().check_alive(self.context(), None)
    }

    /// Compares the ranks' calls, and then runs this one. It uses no shared area, which would buffer a root's data.
    #[cold]
    #[inline(never)]
    fn collective_strictly(&self, call: &Call, signature: Option<&'static TypeSignature>) -> Result<()> {
        let series = Series { comm: self.clone(), tag: Tag::BLOCKING, signature };
        self.runtime().block_for(
            Awaited::Collective(&|| (self.context(), call.outline())),
            series.run_checked(call, true),
        )
    }
}

impl Series {
    pub(crate) fn typed(self, signature: &'static TypeSignature) -> Self {
        Self { signature: Some(signature), ..self }
    }

    /// Runs one call of the series. Once polled, the future must be polled to its end. That comes early if the
    /// context fails.
    pub async fn run(&self, call: &Call) -> Result<()> {
        let error = OnceLock::new();
        let run = Run::new(&self.comm, self.tag.of(call), None, &error).typed(self.signature);
        self.comm.runtime().unless_failed(self.comm.context(), pin!(call.run(&run))).await?;
        error.into_inner().map_or(Ok(()), Err)
    }

    /// Like [`run`](Self::run), but under `--strict` the ranks first compare their calls.
    async fn run_checked(&self, call: &Call, blocking: bool) -> Result<()> {
        if let Some(mut comparison) = Comparison::new(&self.comm, call) {
            Box::pin(async {
                let untyped = Self { signature: None, ..self.clone() };
                // SAFETY: the comparison is next used after the call has run.
                untyped.run(&unsafe { comparison.exchange() }).await?;
                comparison.conclude(&self.comm, blocking).await;
                Result::Ok(())
            })
            .await?;
        }
        self.run(call).await
    }

    fn spawn(self, call: Arc<Call>) -> Request {
        let runner =
            if call.reducer().is_some_and(Reducer::is_user) { Runner::Application } else { Runner::Any };
        self.spawn_on(runner, call)
    }

    fn spawn_on(self, runner: Runner, call: Arc<Call>) -> Request {
        let comm = self.comm.clone();
        comm.runtime().spawn(comm.context(), runner, async move {
            self.run_checked(&call, false).await.map(|()| Status::EMPTY)
        })
    }
}
