//! The warning that a network closes connections to make room for others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::warn;
use crate::host::Host;

/// Tells the user once a host.
pub struct ClosingWarning(pub Arc<Host>);

impl ClosingWarning {
    pub fn print(&self, connections: &str, resource: &str, fix: impl FnOnce() -> String) {
        if !self.0.presence(0).warned_of_closing.swap(true, Relaxed) {
            let (rank, fix) = (self.0.peer(self.0.me()), fix());
            warn(&format!(
                "rank {rank} has too few {resource} for its peers, so it closes and reopens {connections}, which is \
                 slow; {fix}"
            ));
        }
    }
}
