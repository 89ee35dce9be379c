//! What `--strict` checks, for every language front. `docs/mistakes.md` is the manual.
//!
//! A false alarm is worse than a miss. So each check reports only what the standard forbids however the ranks are
//! timed, and gives up where it cannot be sure.

mod call_site;
pub(crate) mod collective;
mod comparison;
mod loans;
mod memory;
mod messages;
mod mistake;
mod ranges;
mod requests;
mod signature;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

pub use call_site::CallSite;
pub use collective::{declare_types, forget_types};
pub use loans::Buffers;
pub use messages::Expectation;
pub use mistake::Mistake;
pub use requests::Transfer;
pub use window::{Access, AccessKind, Assertions, WindowChecks};

use crate::Runtime;

/// A runtime's checks. Use them only under `--strict`.
#[derive(Clone, Copy)]
pub struct Strict<'a>(&'a Runtime);

/// What the checks remember. No lock here is held during a wait.
#[derive(Default)]
pub(crate) struct State {
    reported: Mutex<BTreeSet<mistake::Key>>,
    declarations: Mutex<messages::Declarations>,
    loans: Mutex<loans::Loans>,
    requests: Mutex<requests::Ledger>,
    /// By context.
    windows: Mutex<BTreeMap<u64, Arc<WindowChecks>>>,
    /// Counts the writes to any of this rank's windows, which may share memory.
    window_writes: AtomicU64,
}

impl Runtime {
    pub fn strict(&self) -> Strict<'_> {
        Strict(self)
    }
}

impl<'a> Strict<'a> {
    fn state(self) -> &'a State {
        &self.0.platform().strict
    }
}
