//! What a window's endpoints share.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::rdma::Registrations;
use crate::guard::guard;
use crate::window::am::{Channel, Origin};
use crate::window::attached::{Attachments, Replica};
use crate::window::control::Slot;
use crate::window::segment::Segment;
use crate::{Comm, Process, Result};

/// One rank's resources for one window.
pub(in crate::window) struct Resources {
    /// The window's own, so nothing else matches its messages.
    pub comm: Comm,
    pub segment: Segment,
    pub registrations: Registrations,
    pub origin: Origin<Process>,
    pub attachments: Mutex<Attachments>,
    /// What the targets that are reached by CMA have attached.
    pub(super) replicas: Mutex<BTreeMap<u32, Replica>>,
}

impl Resources {
    pub fn new(comm: Comm, segment: Segment, registrations: Registrations) -> Self {
        let (progress, group) = ((**comm.runtime()).clone(), comm.group().clone());
        let budget = comm.runtime().settings().unexpected_budget();
        let origin =
            Origin::new(Channel { progress, context: comm.context(), group, rank: comm.rank() }, budget);
        Self { comm, segment, registrations, origin, attachments: <_>::default(), replicas: <_>::default() }
    }

    /// Changes this rank's attachments, and shows the change to the other ranks of its host.
    pub fn change_attachments(&self, change: impl FnOnce(&mut Attachments) -> Result<()>) -> Result<()> {
        let (mut attachments, control) = (guard(&self.attachments), self.segment.own_control());
        let _held = self.segment.controls().hold(self.segment.controls().own);
        change(&mut attachments).map(|()| attachments.publish(&control.attachments))
    }

    /// Wakes a rank of this host, if it sleeps.
    pub fn wake(&self, slot: Slot) {
        self.comm.runtime().wake(self.segment.peers().peer(slot.into()));
    }

    /// The time on a clock that all processes of the host share.
    pub fn host_time() -> Duration {
        clock_gettime(ClockId::Monotonic).try_into().expect("the clock starts at zero")
    }
}
