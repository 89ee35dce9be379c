//! An open file, and what each rank keeps of it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex, MutexGuard};

use super::aggregators::Aggregators;
use super::hints::{Hints, Tuning};
use super::mode::{Direction, Mode};
use super::shared_pointer::SharedPointer;
use super::system::Descriptor;
use super::view::View;
use crate::guard::guard;
use crate::{Comm, Error, ErrorClass, Request, Result};

/// An open file. It is cheap to clone, and any thread may call anything. Every rank must [`close`](Self::close) it.
#[derive(Clone)]
pub struct File(pub(super) Arc<Inner>);

pub(super) struct Inner {
    /// The file's own, so nothing else matches its messages.
    pub comm: Comm,
    pub mode: Mode,
    /// As the program gave it.
    pub name: OsString,
    /// Absolute, since the program may change directory before it closes.
    pub path: PathBuf,
    pub shared_pointer: SharedPointer,
    /// Whether some rank's file system needs every access to be as in atomic mode.
    pub always_locks: bool,
    pub aggregators: Aggregators,
    pub state: Mutex<State>,
    /// How many non-blocking accesses are under way.
    pub pending: AtomicUsize,
}

pub(super) struct State {
    /// `None` once the file is closed.
    pub descriptor: Option<Arc<Descriptor>>,
    pub view: Arc<View>,
    /// The individual pointer, in etypes.
    pub position: u64,
    pub is_atomic: bool,
    pub tuning: Tuning,
    pub split: Option<(Direction, Request)>,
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
        let descriptor = self.descriptor()?;
        descriptor.expire();
        descriptor.size()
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
        let coherence = self.descriptor().map(|descriptor| descriptor.coherence().name());
        let coherence = coherence.map(|name| ("ferry_coherence", name.into()));
        tuning.chain(coherence).chain([("filename", self.0.name.clone())]).collect()
    }

    /// Applies hints. Where a hint affects other ranks, rank 0's counts.
    pub fn set_hints(&self, hints: Hints) {
        let mut state = self.state();
        state.tuning.apply(hints, self.comm().size());
        if let Some(descriptor) = &state.descriptor {
            descriptor.set_syncs_on_close(state.tuning.syncs_on_close && !self.mode().delete_on_close);
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        guard(&self.0.state)
    }

    pub(super) fn descriptor(&self) -> Result<Arc<Descriptor>> {
        self.state()
            .descriptor
            .clone()
            .ok_or_else(|| Error::new(ErrorClass::File, "the file has been closed"))
    }

    /// Waits for the non-blocking accesses, whose requests the program may have freed.
    pub(super) fn wait_for_pending(&self) {
        self.comm().runtime().wait_until(|| (self.0.pending.load(Acquire) == 0).then_some(()));
    }
}
