//! A connection that is being set up, and how long that may take.

use std::time::Duration;

use ferry_protocol::PeerId;

use super::call::Call;
use super::party::{Party, Proved};
use crate::tcp::routes::Route;

/// A caller that has not proved itself by then is dropped. A real one calls again.
pub const CALLER_PATIENCE: Duration = Duration::from_secs(10);
/// What accepts a call and then says nothing may be a rank in a debugger, so it gets this many time-outs.
pub const MUTE_TIMEOUTS: u32 = 3;

pub struct Line {
    pub call: Call,
    /// `None` until a caller has named itself.
    pub peer: Option<PeerId>,
    /// `None` if the other end called.
    pub route: Option<Route>,
    pub since: Duration,
}

impl Line {
    /// Whether its other end is surely the peer, which may then take as long as it likes.
    pub fn has_reached(&self, party: &Party, proved: &Proved) -> bool {
        let is_trusted = self.route.as_ref().is_some_and(|route| party.trusts(route, proved));
        self.call.is_proved() || (is_trusted && !self.call.is_connecting())
    }

    /// The kernel times out whatever goes unanswered. This is for connections that are answered but mute.
    pub fn is_overdue(&self, clock: Duration, timeout: Option<Duration>) -> bool {
        let patience = match self.route {
            None => Some(CALLER_PATIENCE),
            Some(_) => timeout.map(|timeout| timeout.saturating_mul(MUTE_TIMEOUTS)),
        };
        !self.call.is_connecting() && patience.is_some_and(|patience| clock - self.since > patience)
    }
}
