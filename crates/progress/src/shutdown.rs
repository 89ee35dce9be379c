//! Bringing a rank's traffic to an end, alone or together with the rest of its job.

use std::time::Duration;

use ferry_protocol::{PeerId, Presence};

use crate::{Awaited, Platform, Progress, State, WaitableLink};

/// How far `MPI_COMM_WORLD` has come. It decides when another rank of the job may exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum World {
    /// Once it has said so.
    Unborn,
    /// Never.
    Running,
    /// At any moment, whatever is under way.
    Closing,
    /// When nothing is under way.
    Ended,
}

const DRAIN_NAP: Duration = Duration::from_micros(200);
/// How long to wait for confirmation from a peer that has said that it may exit. On RDMA an exit looks like an outage.
const LEAVER_TIMEOUT: Duration = Duration::from_secs(5);

impl<P: Platform> Progress<P> {
    /// The first half of `MPI_Finalize`. Returns once all `ranks` have called it, and their messages have been
    /// announced to their receivers. The helper meanwhile delivers whatever this rank still owes them.
    ///
    /// With `is_last_call` no other thread will call, so the rank counts as blocked until
    /// [`end_finalizing`](Self::end_finalizing).
    pub fn flush_world(&self, ranks: u32, is_last_call: bool) {
        self.wait_locked(Awaited::Anything, |state| {
            (!state.engine.output_for().any(|peer| peer < ranks)).then_some(())
        });
        self.drain();
        if is_last_call {
            self.begin_finalizing();
        }
        self.summon_helper();
        self.platform().fence();
    }

    /// The second half. Finishes the receives whose requests were freed, and waits for every rank to have done so.
    pub fn close_world(&self) {
        // An armed link looks at every connection.
        while {
            self.lock().engine.link().arm();
            self.progress()
        } {}
        self.wait_locked(Awaited::Anything, |state| (!state.engine.is_receiving()).then_some(()));
        self.lock().world = World::Closing;
        self.platform().fence();
    }

    /// Waits until no message is under way with any of the peers that `counts` accepts.
    pub fn finish_with(&self, counts: impl Fn(PeerId) -> bool) {
        self.wait_locked(Awaited::Anything, |state| {
            (!state.engine.engaged_with().any(&counts)).then_some(())
        });
    }

    /// Waits until all that the link has taken is on the peers' hosts.
    pub fn drain(&self) {
        let began = self.platform().now();
        let is_drained = |state: &mut State<P>, waited| {
            let mut unconfirmed = state.engine.link().unconfirmed();
            unconfirmed.retain(|peer| !state.engine.has_failed(*peer));
            let has_left = |peer| state.engine.presence(peer).is_some_and(|it| it != Presence::Here);
            unconfirmed.is_empty() || (waited > LEAVER_TIMEOUT && unconfirmed.into_iter().all(has_left))
        };
        loop {
            if self.progress() {
                continue;
            }
            let waited = self.platform().now() - began;
            if is_drained(&mut self.lock(), waited) {
                return;
            }
            self.platform().sleep(DRAIN_NAP);
        }
    }

    /// Nothing will be matched or awaited any more. It frees the hash tables, which valgrind would take for leaks.
    pub fn close_engine(&self) {
        let mut state = self.lock();
        state.engine.close();
        state.wakers = Default::default();
    }
}
