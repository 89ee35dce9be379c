//! Runs `ferry_collective`'s algorithms on a communicator, in each of MPI's three forms.
//!
//! Blocking calls follow one another, so they need no number to tell them apart, and only they use the
//! host's shared area. The other forms may overlap, and each has a tag of its own.

mod area;
mod network;
mod plain;

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock};

use area::LazyArea;
pub use ferry_collective::{Blocks, Call, Reducer, Root};
use ferry_collective::{Choices, Placement, SmallCollective};
use ferry_settings::{Settings, table};
use network::{Run, Tag};

use crate::diagnosis::Comparison;
use crate::process::Awaited;
use crate::{Comm, Request, Result, Runner, Status};

/// What a runtime keeps for collectives.
pub(crate) struct Policy {
    choices: Choices,
    live_areas: AtomicUsize,
}

/// What a communicator keeps for collectives: little, until it uses them often.
#[derive(Default)]
pub(crate) struct Collectives {
    started: AtomicU32,
    initialised: AtomicU32,
    placement: OnceLock<Arc<Placement>>,
    area: LazyArea,
}

/// A place in a communicator's order of non-blocking collectives, for one call or several in turn.
#[derive(Clone)]
pub struct Series {
    comm: Comm,
    tag: Tag,
    typing: Option<&'static Typing>,
}

/// The type of a call's elements, for a front that has the ranks' types and counts checked against each other.
pub struct Typing {
    /// At least 2. Ranks with no typing give 0, and the runtime's own exchanges 1.
    pub fingerprint: u32,
    /// From another rank, and its fingerprint.
    pub describe_mismatch: fn(usize, u32) -> String,
}

impl Comm {
    /// Returns when this rank's part is done.
    #[inline(always)]
    pub fn collective(&self, call: &Call) -> Result<()> {
        self.typed_collective(call, None)
    }

    #[inline(always)]
    pub fn typed_collective(&self, call: &Call, typing: Option<&'static Typing>) -> Result<()> {
        if self.is_strict() {
            return self.collective_strictly(call, typing);
        }
        self.check_alive()?;
        let error = OnceLock::new();
        let area = self.collectives().area.get(self, call);
        let run = Run::new(self, Tag::BLOCKING.of(call), area, &error).typed(typing);
        match SmallCollective::start(call, &run) {
            Some(small) => {
                let mut ready = small.watch();
                self.runtime().wait_for(
                    Awaited::Collective(&|| (self.context(), call.outline())),
                    move || {
                        if ready() { Some(Ok(())) } else { self.check_alive().err().map(Err) }
                    },
                )?;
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

    pub fn start_collective(&self, call: Call) -> Request {
        self.series().spawn(Arc::new(call))
    }

    /// Any thread may run the call's reducer, the helper too.
    pub fn start_typed_collective(&self, call: Call, typing: Option<&'static Typing>) -> Request {
        Series { typing, ..self.series() }.spawn_on(Runner::Any, Arc::new(call))
    }

    /// The tag is taken now, because ranks may start their persistent collectives in different orders.
    pub fn persistent_collective(&self, call: Call) -> Request {
        let tag = Tag::persistent(self.collectives().initialised.fetch_add(1, Relaxed));
        let (series, call) = (Series { comm: self.clone(), tag, typing: None }, Arc::new(call));
        self.runtime().persistent(move || Ok(series.clone().spawn(call.clone())))
    }

    /// Every rank takes its series at the same point among its other collectives.
    pub fn series(&self) -> Series {
        let tag = Tag::started(self.collectives().started.fetch_add(1, Relaxed));
        Series { comm: self.clone(), tag, typing: None }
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

    /// It uses no shared area, which would buffer a root's data.
    #[cold]
    #[inline(never)]
    fn collective_strictly(&self, call: &Call, typing: Option<&'static Typing>) -> Result<()> {
        let series = Series { comm: self.clone(), tag: Tag::BLOCKING, typing };
        self.runtime().block_for(
            Awaited::Collective(&|| (self.context(), call.outline())),
            series.run_checked(call, true),
        )
    }

    /// Spares a duplicate from keeping a list of the same hosts.
    pub(crate) fn share_placement_with(&self, duplicate: &Comm) {
        duplicate.collectives().placement.get_or_init(|| self.placement().clone());
    }

    #[inline]
    fn placement(&self) -> &Arc<Placement> {
        let hosts = || self.group().peers().map(|peer| self.runtime().host_of(peer));
        self.collectives().placement.get_or_init(|| Placement::new(hosts()).into())
    }
}

impl Typing {
    /// For the runtime's own exchanges, which must take neither a short message nor a typed call's.
    pub(crate) const SET_UP: &Self = &Self {
        fingerprint: 1,
        describe_mismatch: |rank, _| {
            format!("rank {rank} is in another collective; make the ranks' calls agree")
        },
    };
}

impl Series {
    pub(crate) fn typed(self, typing: &'static Typing) -> Self {
        Self { typing: Some(typing), ..self }
    }

    /// Once polled, the future must be polled to its end. That comes early if the context fails.
    pub async fn run(&self, call: &Call) -> Result<()> {
        let error = OnceLock::new();
        let run = Run::new(&self.comm, self.tag.of(call), None, &error).typed(self.typing);
        self.comm.runtime().unless_failed(self.comm.context(), pin!(call.run(&run))).await?;
        error.into_inner().map_or(Ok(()), Err)
    }

    /// Under `--strict`, the ranks first compare their calls.
    async fn run_checked(&self, call: &Call, blocking: bool) -> Result<()> {
        if let Some(mut comparison) = Comparison::new(&self.comm, call) {
            Box::pin(async {
                let untyped = Self { typing: None, ..self.clone() };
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

impl Policy {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let (algorithms, origin) = settings.get(&table::ALGORITHMS, None);
        let choices = algorithms.text().unwrap_or_default().parse::<Choices>();
        let mut choices = choices.map_err(|error| format!("{origin}: {error}"))?;
        choices.reproducible = settings.value(&table::REPRODUCIBLE).is_on();
        Ok(Self { choices, live_areas: 0.into() })
    }
}
