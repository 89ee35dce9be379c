//! How a runtime ends, and how it rests between sessions.
//!
//! A job can be joined only once, and a session may begin when all others have ended, on some ranks only. So a
//! runtime that nothing uses is [paused](Runtime::pause), with its links open, and is closed when the process exits.

use ferry_progress::World;
use ferry_protocol::{Fault, PeerId, Presence};
use ferry_transport::Links;

use crate::Runtime;
use crate::diagnosis::await_arrivals;
use crate::process::State;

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
        self.flush_world(self.size(), then_pause);
        if self.platform().diagnosis.strict {
            await_arrivals(self);
        }
        self.close_world();
        self.platform().diagnosis.finalize(self, self.contexts(), then_pause);
        self.report_traffic(&figures);
        if then_pause {
            self.pause();
        }
        self.end_finalizing();
        self.lock().world = World::Ended;
    }

    /// Finishes what is under way, after which the process may exit or [`resume`](Self::resume).
    /// It waits only for ranks that have yet to receive what this one sent.
    pub fn pause(&self) {
        let world = self.lock().world;
        self.finish_with(|peer| world != World::Closing || self.is_foreign(peer));
        if self.announce(true) || world != World::Closing {
            self.drain();
        }
        self.stop_helper();
        // Only the world needs fences, and some launchers can be left only once.
        if world == World::Unborn { self.bootstrap().pause() } else { self.bootstrap().finalize() }
    }

    pub fn resume(&self) {
        self.bootstrap().resume();
        self.start_helper_or_abort();
        self.announce(false);
    }

    /// Leaves the job for good. The runtime must be paused.
    pub fn close(&self) {
        if self.lock().world == World::Unborn {
            self.platform().reporter.excuse();
        }
        self.close_engine();
        self.with_link(Links::close);
        self.bootstrap().close();
    }

    /// Whether the peer belongs to another job.
    pub fn is_foreign(&self, peer: PeerId) -> bool {
        peer >= self.size()
    }

    pub(crate) fn start_helper_or_abort(&self) {
        if let Err(error) = self.start_helper() {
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
        self.notify_waiters(&mut state);
        !peers.is_empty()
    }
}
