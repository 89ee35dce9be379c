//! Why a job hangs: deadlock reports, rescue by buffering, `--strict` and `ferry status`.
//!
//! A wait that has slept for a while is recorded by the progress core, and takes part in the engine's waves. When those prove a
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

use std::sync::{Mutex, MutexGuard, PoisonError};

use ferry_bootstrap::Bootstrap;
use ferry_settings::{Settings, table as settings};
pub(crate) use pairs::PairKey;
pub(crate) use site::Stack;
pub use status::Survey;
pub(crate) use strict::Comparison;

pub(crate) struct Diagnosis {
    pub strict: bool,
    pub desk: status::Desk,
    pub pairs: pairs::Pairs,
    policy: Policy,
    /// On rank 0, all ranks' packets at the last rescue.
    rescued_at: Mutex<Option<u64>>,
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
        Self { strict, desk, pairs: pairs::Pairs::default(), policy, rescued_at: None.into() }
    }

    fn rescued_at(&self) -> MutexGuard<'_, Option<u64>> {
        self.rescued_at.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether deadlocks are looked for.
    pub fn is_on(&self) -> bool {
        self.policy != Policy::Ignore
    }

    /// Whether a deadlocked job is left waiting.
    pub fn only_reports(&self) -> bool {
        self.policy == Policy::Report
    }
}
