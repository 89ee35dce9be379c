//! Sends and receives among a window's ranks.

use ferry_datatype::Region;
use ferry_progress::{Platform, Progress};
use ferry_protocol::{Envelope, Label, Link, Pattern, SendMode};

use crate::{Group, Request};

/// A platform whose link can move regions of memory.
pub trait Carrier: Platform<Link: Link<Buffer: From<Region>>> {}

impl<P: Platform<Link: Link<Buffer: From<Region>>>> Carrier for P {}

/// A window's context, on one of its ranks.
pub struct Channel<P: Carrier> {
    pub progress: Progress<P>,
    pub context: u64,
    pub group: Group,
    pub rank: u32,
}

impl<P: Carrier> Channel<P> {
    pub(super) fn send(&self, data: Region, to: u32, tag: u32) -> Request {
        self.send_as(self.rank, data, to, tag)
    }

    /// Sends this rank an empty message, as if from `source`.
    pub(super) fn relay(&self, source: u32, tag: u32) -> Request {
        self.send_as(source, Region::EMPTY, self.rank, tag)
    }

    pub(super) fn receive(&self, space: Region, from: Option<u32>, tag: u32) -> Request {
        self.progress.ireceive(Pattern::new(self.context, from, Some(tag)), space.into())
    }

    fn send_as(&self, source: u32, data: Region, to: u32, tag: u32) -> Request {
        let label = Label { envelope: Envelope { context: self.context, source, tag }, fingerprint: 0 };
        self.progress.isend(self.group.peer(to), label, data.into(), SendMode::Standard)
    }
}

impl<P: Carrier> Clone for Channel<P> {
    fn clone(&self) -> Self {
        Self { progress: self.progress.clone(), group: self.group.clone(), ..*self }
    }
}
