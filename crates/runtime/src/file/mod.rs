//! Files. `docs/files.md` says what each call guarantees.
//!
//! | module | its job |
//! |---|---|
//! | `open` | opening, closing, resizing and syncing, which all ranks do together |
//! | `view`, `pointers` | which bytes of the file an access means |
//! | `access` | the forms of reading and writing, each of which makes a `job` |
//! | `representation`, `stream` | the program's items as the bytes that the file holds |
//! | `direct`, `two_phase` | moving those bytes, alone or through aggregators |
//! | `crew`, `keeper` | what the ranks agree on, and what they share between collectives |
//! | `system` | every system call |
//!
//! No byte is written that the program did not give, and no `fcntl` lock is taken.

mod access;
mod chunk;
mod crew;
mod direct;
mod hints;
mod job;
mod keeper;
mod mode;
mod open;
mod pointers;
mod representation;
mod stream;
mod system;
mod two_phase;
mod view;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use access::{Access, Direction, Position};
pub use hints::Hints;
use hints::Tuning;
use keeper::Keeper;
pub use mode::Mode;
pub use pointers::Whence;
pub use representation::{Conversion, Representation};
pub use stream::Items;
use system::Descriptor;
pub use view::View;

use crate::{Comm, Error, ErrorClass, Request, Result};

/// Cheap to clone, and any thread may call anything. Every rank must [`close`](Self::close) it.
#[derive(Clone)]
pub struct File(Arc<Inner>);

struct Inner {
    /// The file's own, so nothing else matches its messages.
    comm: Comm,
    mode: Mode,
    /// As the program gave it.
    name: OsString,
    /// Absolute, since the program may change directory before it closes.
    path: PathBuf,
    keeper: Keeper,
    /// Every rank, in the order in which they are made aggregators.
    candidates: Vec<u32>,
    state: Mutex<State>,
    /// How many non-blocking accesses are under way.
    pending: AtomicUsize,
}

struct State {
    /// `None` once the file is closed.
    descriptor: Option<Arc<Descriptor>>,
    view: Arc<View>,
    /// The individual pointer, in etypes.
    position: u64,
    is_atomic: bool,
    tuning: Tuning,
    split: Option<(Direction, Request)>,
}

impl File {
    /// The file's ranks, and the context of its requests.
    pub fn comm(&self) -> &Comm {
        &self.0.comm
    }

    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// In bytes.
    pub fn size(&self) -> Result<u64> {
        self.descriptor()?.size()
    }

    pub fn view(&self) -> Arc<View> {
        self.state().view.clone()
    }

    pub fn is_atomic(&self) -> bool {
        self.state().is_atomic
    }

    /// The hints in use.
    pub fn hints(&self) -> Vec<(&'static str, OsString)> {
        let tuning = self.state().tuning.describe().into_iter().map(|(key, value)| (key, value.into()));
        tuning.chain([("filename", self.0.name.clone())]).collect()
    }

    /// Applies hints. Where a hint affects other ranks, rank 0's counts.
    pub fn set_hints(&self, hints: Hints) {
        let mut state = self.state();
        state.tuning.apply(hints, self.comm().size());
        if let Some(descriptor) = &state.descriptor {
            descriptor.set_syncs_on_close(state.tuning.syncs_on_close && !self.mode().delete_on_close);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        guard(&self.0.state)
    }

    fn descriptor(&self) -> Result<Arc<Descriptor>> {
        self.state()
            .descriptor
            .clone()
            .ok_or_else(|| Error::new(ErrorClass::File, "the file has been closed"))
    }

    /// Waits for the non-blocking accesses, whose requests the program may have freed.
    fn settle(&self) {
        self.comm().runtime().wait_until(|| (self.0.pending.load(Acquire) == 0).then_some(()));
    }
}

fn refuse<T>(class: ErrorClass, message: impl Into<String>) -> Result<T> {
    Err(Error::new(class, message))
}

/// A panic ends the process, so no lock is ever poisoned.
fn guard<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
