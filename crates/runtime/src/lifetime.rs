//! How a runtime ends, and how it rests between sessions.
//!
//! A job can be joined only once, and a session may begin when all others have ended, on some ranks only. So a
//! runtime that nothing uses is [paused](Runtime::pause), with its links open, and is closed when the process exits.

use ferry_progress::World;
use ferry_protocol::PeerId;
use ferry_transport::Links;

use crate::diagnosis::await_arrivals;
use crate::report::log;
use crate::{Counters, Runtime};

impl Runtime {
    /// Ends the world, pauses and closes, for a program with no sessions.
    pub fn finalize(&self) {
        self.end_world(true);
        self.close();
    }

    /// Waits for every rank to call it. The helper meanwhile delivers whatever this rank still owes them.
    /// With `then_pause`, nothing else uses the runtime.
    pub fn end_world(&self, then_pause: bool) {
        let figures = Counters::of(self).totals();
        if then_pause {
            self.strict().check_overwritten();
        }
        // To the report, the time until the last rank comes is one wait.
        log::begin_idle(0, || false);
        self.flush_world(self.size(), then_pause);
        log::end_idle();
        if self.platform().diagnosis.strict {
            await_arrivals(self);
        }
        self.close_world();
        self.platform().diagnosis.finalize(self, then_pause);
        self.report(&figures);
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
        // After the world's fences, every rank has left its agreements.
        if world != World::Closing {
            self.hand_decisions_on();
        }
        self.finish_with(|peer| world != World::Closing || self.is_foreign(peer));
        if self.announce(true) || world != World::Closing {
            self.drain();
        }
        self.stop_helper();
        self.host().set_paused(true);
        // Only the world needs fences, and some launchers can be left only once.
        if world == World::Unborn { self.bootstrap().pause() } else { self.bootstrap().finalize() }
    }

    pub fn resume(&self) {
        self.host().set_paused(false);
        self.bootstrap().resume();
        self.start_helper_or_abort();
        self.announce(false);
    }

    /// Leaves the job for good. The runtime must be paused.
    pub fn close(&self) {
        if self.lock().world == World::Unborn {
            self.report_on_sessions();
        }
        self.platform().recovery.close();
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
            self.abort(1, &format!("cannot start a thread: {error}"));
        }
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
