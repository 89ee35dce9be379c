//! Why a job hangs: deadlock reports, rescue by buffering, `--strict` and `ferry status`.
//!
//! A wait that has slept for a while keeps a [`vigil`], and takes part in the engine's waves. When those prove a
//! deadlock, rank 0 gets every rank's [`account`], and either starts a rescue or writes the [`table`] and the
//! [`advice`]. `docs/deadlocks.md` is the manual.

mod account;
mod advice;
mod pairs;
mod site;
mod status;
mod strict;
mod table;
mod testify;
mod verdict;
mod vigil;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ferry_bootstrap::Bootstrap;
use ferry_settings::{Settings, table as settings};
pub(crate) use pairs::PairKey;
pub use status::Survey;
pub(crate) use strict::Comparison;
pub(crate) use vigil::{Awaited, Subject, VIGIL_AFTER, Vigils};

use crate::Runtime;
use crate::progress::Pulse;

pub(crate) struct Diagnosis {
    pub strict: bool,
    /// Raised while the helper thread makes progress, when it may hold work that no queue shows.
    pub helper_at_work: AtomicBool,
    pub desk: status::Desk,
    pub pairs: pairs::Pairs,
    hopes: Pulse,
    policy: Policy,
    one_caller: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    Buffer,
    Abort,
    Report,
    Ignore,
}

impl Diagnosis {
    pub fn new(settings: &Settings, bootstrap: &dyn Bootstrap) -> Self {
        let strict = settings.is_strict();
        let policy = match settings.value(&settings::ON_DEADLOCK).text() {
            _ if strict => Policy::Abort,
            Some("abort") => Policy::Abort,
            Some("report") => Policy::Report,
            Some("ignore") => Policy::Ignore,
            _ => Policy::Buffer,
        };
        let desk = status::Desk::open(bootstrap);
        Self {
            strict,
            helper_at_work: false.into(),
            hopes: Pulse::default(),
            desk,
            pairs: pairs::Pairs::default(),
            policy,
            one_caller: false.into(),
        }
    }
}

impl Runtime {
    /// Call it at each look of a wait that may end with no other rank's help: by the clock, or by an adapter.
    #[inline]
    pub(crate) fn not_blocked(&self) {
        self.shared.diagnosis.hopes.beat();
    }

    /// The program promises that while one thread waits in a call, no other will make one. Until it does, a rank
    /// counts as blocked only when all of its threads are.
    pub fn expect_one_caller(&self, promised: bool) {
        self.shared.diagnosis.one_caller.store(promised, Relaxed);
    }

    #[inline(always)]
    pub fn expects_one_caller(&self) -> bool {
        self.shared.diagnosis.one_caller.load(Relaxed)
    }
}
