//! How a runtime ends, and how it rests between sessions.
//!
//! A job can be joined only once, and a session may begin when all others have ended, on some ranks only. So a
//! runtime that nothing uses is [paused](Runtime::pause), with its links open, and is closed when the process exits.

use std::time::{Duration, Instant};

use ferry_protocol::{Fault, PeerId, Presence};
use ferry_transport::Sleeper;

use crate::Runtime;
use crate::diagnosis::Awaited;
use crate::progress::State;

/// How far `MPI_COMM_WORLD` has come. It decides when another rank of the job may exit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum World {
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

impl Runtime {
    /// Ends the world, pauses and closes, for a program with no sessions.
    pub fn finalize(&self) {
        self.end_world(true);
        self.close();
    }

    /// Waits for every rank to call it. The helper meanwhile delivers whatever this rank still owes them.
    /// With `then_pause`, nothing else uses the runtime.
    pub fn end_world(&self, then_pause: bool) {
        let figures = self.closing_figures();
        let is_ours = |peer| !self.is_foreign(peer);
        self.wait_locked(Awaited::Anything, |state| (!state.engine.output_for().any(is_ours)).then_some(()));
        self.drain();
        // A session's threads may go on calling, and then this rank is not blocked.
        if then_pause {
            self.begin_parting();
        }
        self.host().ring_own(Sleeper::Helper);
        self.bootstrap().fence();
        if self.shared.diagnosis.strict {
            self.await_arrivals();
        }
        // Every message has now been announced. Receives whose requests were freed may have yet to take theirs.
        // An armed link looks at every connection.
        while {
            self.lock().engine.link().arm();
            self.progress()
        } {}
        self.wait_locked(Awaited::Anything, |state| (!state.engine.is_receiving()).then_some(()));
        self.lock().world = World::Closing;
        self.bootstrap().fence();
        if then_pause && self.shared.diagnosis.strict {
            self.list_leftovers();
        }
        self.report_traffic(&figures);
        if then_pause {
            self.pause();
        }
        self.end_parting();
        self.lock().world = World::Ended;
    }

    /// Finishes what is under way, after which the process may exit or [`resume`](Self::resume).
    /// It waits only for ranks that have yet to receive what this one sent.
    pub fn pause(&self) {
        let world = self.lock().world;
        let counts = |peer| world != World::Closing || self.is_foreign(peer);
        self.wait_locked(Awaited::Anything, |state| (!state.engine.engaged_with().any(counts)).then_some(()));
        if self.announce(true) || world != World::Closing {
            self.drain();
        }
        self.shared.helper.stop(self);
        // Only the world needs fences, and some launchers can be left only once.
        if world == World::Unborn { self.bootstrap().pause() } else { self.bootstrap().finalize() }
    }

    pub fn resume(&self) {
        self.bootstrap().resume();
        self.start_helper();
        self.announce(false);
    }

    /// Leaves the job for good. The runtime must be paused.
    pub fn close(&self) {
        if self.lock().world == World::Unborn {
            self.shared.reporter.excuse();
        }
        let mut state = self.lock();
        state.engine.close();
        state.engine.link().close();
        // Valgrind takes a hash table that outlives the program for a leak.
        state.wakers = Default::default();
        drop(state);
        self.bootstrap().close();
    }

    /// Whether the peer belongs to another job.
    pub fn is_foreign(&self, peer: PeerId) -> bool {
        peer >= self.size()
    }

    pub(crate) fn start_helper(&self) {
        if let Err(error) = self.shared.helper.start(self.clone()) {
            self.abort(1, &format!("cannot start a thread: {error}; raise `ulimit -u`"));
        }
    }

    /// Ends the job, unless the peer was free to go.
    #[cold]
    pub(crate) fn judge_loss(&self, state: &mut State, Fault { peer, cause }: Fault) {
        let is_engaged = state.engine.engaged_with().any(|other| other == peer);
        let is_expected = state.engine.presence(peer).is_none_or(|it| it == Presence::Here);
        let is_fault = match state.world {
            World::Closing if peer == self.rank() => false,
            _ if peer == self.rank() => self.abort(1, &cause),
            _ if self.is_foreign(peer) => is_engaged || (is_expected && self.is_connected_to_job_of(peer)),
            World::Closing => false,
            World::Running => true,
            // A deadlock probe may call a rank that has finished without ever hearing of this one.
            World::Unborn => is_engaged || (is_expected && !state.engine.output_for().any(|it| it == peer)),
            World::Ended => is_engaged,
        };
        if is_fault {
            self.abort(1, &format!("lost {}: {cause}", self.describe(peer)));
        }
        state.engine.write_off(peer);
    }

    /// Tells the peers that could take this rank's exit for a fault whether it may come. `false` if there are none.
    fn announce(&self, is_leaving: bool) -> bool {
        let mut state = self.lock();
        let mut peers = state.engine.acquaintances();
        peers.retain(|peer| self.is_foreign(*peer) || (state.world == World::Unborn && *peer != self.rank()));
        peers.iter().for_each(|peer| state.engine.announce(*peer, is_leaving));
        self.stir(&mut state);
        !peers.is_empty()
    }

    /// Waits until all that the links have taken is on the peers' hosts.
    fn drain(&self) {
        let began = Instant::now();
        let is_drained = |state: &mut State| {
            let unconfirmed = state.engine.link().unconfirmed();
            let has_left = |peer| state.engine.presence(peer).is_some_and(|it| it != Presence::Here);
            unconfirmed.is_empty()
                || (began.elapsed() > LEAVER_TIMEOUT && unconfirmed.into_iter().all(has_left))
        };
        loop {
            let moved = self.progress();
            if !moved && is_drained(&mut self.lock()) {
                return;
            }
            if !moved {
                std::thread::sleep(DRAIN_NAP);
            }
        }
    }
}
