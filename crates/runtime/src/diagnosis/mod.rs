//! Why a job hangs: deadlock reports, rescue by buffering, stalls on the budget, leftovers and `ferry status`.
//!
//! The progress core records each long wait, and takes part in the engine's waves. When those prove a deadlock,
//! rank 0 gets every rank's state [`dump`], and either starts a rescue or writes the [`table`] and the [`advice`].
//! What they cannot prove is left to [`hang`], which only warns. `docs/deadlocks.md` is the manual.

mod advice;
mod budget;
mod dump;
mod hang;
mod inspector;
mod leftovers;
mod memory;
mod pairs;
mod status;
mod stuck;
mod survey;
mod table;
pub(crate) mod threads;
mod verdict;

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;

use budget::BudgetWatch;
use dump::StateDump;
use ferry_bootstrap::{Bootstrap, frame};
use ferry_collective::Outline;
use ferry_progress::{Platform, Progress, Sample};
use ferry_protocol::{Engine, Link};
use ferry_settings::Settings;
use hang::HangWatch;
use inspector::{Inspector, Purpose};
pub(crate) use leftovers::await_arrivals;
pub(crate) use pairs::PairKey;
use status::{Answer, StatusServer};
pub use survey::{Detail, JobView, Survey};
pub(crate) use table::{Table, group, say, size};
use verdict::Judge;
pub(crate) use verdict::Verdict;

use crate::collective::Areas;
use crate::comm::Contexts;
use crate::site::Stack;
use crate::{Process, Runtime};

/// The service. Its methods are given the progress core, and the contexts where they need to name communicators.
pub(crate) struct Diagnosis {
    pub strict: bool,
    pub pairs: pairs::Pairs,
    pub threads: threads::ThreadWatch,
    budget: BudgetWatch,
    judge: Judge,
    hangs: HangWatch,
    server: StatusServer,
    job_size: u32,
}

impl Diagnosis {
    pub fn new(
        settings: &Settings,
        bootstrap: &dyn Bootstrap,
        engine: &mut Engine<impl Link>,
        ranks_on_host: usize,
    ) -> Self {
        let judge = Judge::new(settings);
        Self {
            strict: settings.is_strict(),
            pairs: pairs::Pairs::default(),
            threads: <_>::default(),
            budget: BudgetWatch::new(settings, engine, ranks_on_host),
            hangs: HangWatch::new(settings, engine, judge.is_on()),
            judge,
            server: StatusServer::open(bootstrap),
            job_size: bootstrap.size(),
        }
    }

    /// Whether deadlocks are looked for.
    pub fn is_on(&self) -> bool {
        self.judge.is_on()
    }

    /// Looks for senders that are stalled on the budget. Call it whenever the helper thread wakes.
    pub fn check_budget(&self, progress: &Progress<impl Platform>) {
        self.budget.check(progress);
    }

    /// Looks for the hangs that no wave can prove. Call it whenever the helper thread wakes.
    pub fn check_for_hang(&self, progress: &Progress<Process>) {
        let Process { contexts, collectives, .. } = progress.platform();
        self.hangs
            .check(progress, || self.inspector(contexts).dump(progress, &collectives.areas, Purpose::Census));
    }

    /// This rank's part of a deadlock report, encoded.
    pub fn dump_state<P>(&self, progress: &Progress<P>, (contexts, areas): (&Contexts, &Areas)) -> Vec<u8>
    where
        P: Platform<Site = Stack, Outline = Outline>,
    {
        self.budget.measure_ceiling(progress);
        frame::encode(&StateDump {
            budget_is_set: self.budget.is_set,
            ..self.inspector(contexts).dump(progress, areas, Purpose::Wave)
        })
    }

    /// On rank 0, acts on a proven deadlock, given every rank's dump.
    pub fn judge(&self, progress: &Progress<impl Platform>, dumps: &[u8]) -> Verdict {
        self.budget.print_warning(progress);
        self.judge.judge(progress, dumps)
    }

    /// A descriptor that is readable when `ferry status` asks.
    pub fn status_descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.server.descriptor()
    }

    /// Answers `ferry status`. `hosts` gives the other hosts on which it should ask.
    #[cold]
    pub fn answer_status<P>(
        &self,
        progress: &Progress<P>,
        (contexts, areas): (&Contexts, &Areas),
        hosts: impl FnOnce() -> BTreeSet<String>,
    ) where
        P: Platform<Site = Stack, Outline = Outline>,
    {
        // The caller looks twice, and a polling loop has answered by the second time.
        progress.sample_polls(Sample::Site);
        let dump = || self.inspector(contexts).dump(progress, areas, Purpose::Status);
        self.server.serve(|| Answer::new(dump(), self.job_size, progress.looks(), hosts()));
    }

    /// Prints what is still to be said at `MPI_Finalize`. Leftovers count only if no session goes on.
    pub fn finalize(&self, runtime: &Runtime, is_last_call: bool) {
        self.budget.print_warning(runtime);
        if self.strict && is_last_call {
            leftovers::list(runtime, &self.inspector(runtime.contexts()));
        }
    }

    fn inspector<'a>(&'a self, contexts: &'a Contexts) -> Inspector<'a> {
        Inspector { contexts, pairs: &self.pairs }
    }
}
