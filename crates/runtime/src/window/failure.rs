//! A window whose context has failed. Every synchronisation on it gives an error, and it can be freed with no other
//! rank's call.
//!
//! The program may reuse its memory after that, so no survivor may still be reaching it by CMA or RDMA. Each rank
//! therefore votes in one agreement, by itself, as soon as it will start no more accesses and has none under way.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use ferry_protocol::Breach;

use super::state::Window;
use crate::{Comm, Result};

/// One rank's part in finding when all accesses are over. It exists only if the job tolerates failures.
pub(super) struct Quiescence {
    comm: Comm,
    /// This rank's calls that may be reaching another's own memory.
    accesses: AtomicU32,
    has_voted: AtomicBool,
    is_reached: Arc<AtomicBool>,
}

/// Keeps the rank from voting.
pub(super) struct Accessing<'a>(&'a AtomicU32);

impl Quiescence {
    pub fn new(comm: &Comm) -> Option<Arc<Self>> {
        comm.runtime().tolerates_failures().then(|| {
            let (accesses, has_voted, is_reached) = Default::default();
            Arc::new(Self { comm: comm.clone(), accesses, has_voted, is_reached })
        })
    }

    pub fn vote(&self) {
        if !self.has_voted.swap(true, SeqCst) {
            let is_reached = self.is_reached.clone();
            let request = self.comm.start_agree(0, move |_| is_reached.store(true, SeqCst));
            self.comm.runtime().free(request).expect("the task was just made");
        }
    }

    /// For a rank that could not make the window, although others may have.
    pub fn call_off(&self) {
        self.comm.revoke();
        self.vote();
        self.wait();
    }

    fn wait(&self) {
        self.comm.runtime().wait_until(|| {
            // The others vote with no call of their own.
            self.comm.runtime().not_blocked();
            self.is_reached.load(SeqCst).then_some(())
        });
    }
}

impl Drop for Quiescence {
    fn drop(&mut self) {
        self.vote();
    }
}

impl Drop for Accessing<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Window {
    #[inline(always)]
    pub(super) fn check_alive(&self) -> Result<()> {
        self.runtime().check_alive(self.comm().context(), None)
    }

    /// Call it before anything that may use CMA or RDMA, and keep the result meanwhile.
    #[inline(always)]
    pub(super) fn begin_access(&self) -> Result<Option<Accessing<'_>>> {
        let Some(quiescence) = &self.quiescence else { return Ok(None) };
        quiescence.accesses.fetch_add(1, SeqCst);
        let accessing = Accessing(&quiescence.accesses);
        if self.resources.segment.controls().has_given_up() {
            self.check_alive()?;
        }
        Ok(Some(accessing))
    }

    /// Ends this rank's waits for locks and gates, and votes if it can. After `false`, call it again.
    pub(super) fn give_up(&self) -> bool {
        let controls = self.resources.segment.controls();
        if !controls.has_given_up() {
            // In this order, a flush reports any update that was passed over.
            self.flushes_do_more.store(true, SeqCst);
            controls.give_up();
            self.runtime().notify_waiters(&mut self.runtime().lock());
        }
        let Some(quiescence) = &self.quiescence else { return true };
        let is_quiet = quiescence.accesses.load(SeqCst) == 0 && self.resources.origin.is_idle();
        is_quiet.then(|| quiescence.vote()).is_some()
    }

    /// Ends a window that has failed, whatever epochs are open.
    pub(super) fn abandon(&self) {
        let runtime = self.runtime();
        runtime.fail_context(self.comm().context(), Breach::Everything);
        runtime.wait_until(|| self.give_up().then_some(()));
        let exposure = self.epochs().exposure.take();
        exposure.into_iter().flatten().for_each(|request| drop(runtime.wait(request)));
        self.quiescence.iter().for_each(|quiescence| quiescence.wait());
        self.stop_handler();
    }
}
