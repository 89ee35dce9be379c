//! The shared memory through which a communicator's ranks on one host run their blocking collectives.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferry_collective::Area;
use ferry_protocol::PeerId;
use ferry_transport::{Segment, StoreChoice};

/// An [`Area`], and the segment that holds it.
pub(crate) struct HostArea {
    pub(super) area: Area,
    /// How this rank stores into it.
    pub(super) stores: StoreChoice,
    _segment: Segment,
    members: Box<[PeerId]>,
    /// This process's count of areas.
    live: Arc<AtomicUsize>,
}

impl HostArea {
    /// # Safety
    /// The segment is fresh, has [`Area::bytes`] for the members, and all of them have attached it for this use alone.
    pub(super) unsafe fn new(
        segment: Segment,
        members: Box<[PeerId]>,
        live: Arc<AtomicUsize>,
    ) -> Option<Self> {
        // SAFETY: a fresh segment is zeroed and aligned to a page, and the last rank to leave frees it.
        let area = unsafe { Area::new(NonNull::new(segment.as_ptr())?, members.len()) };
        live.fetch_add(1, Relaxed);
        Some(Self { area, stores: StoreChoice::default(), _segment: segment, members, live })
    }

    /// The peer that `waiter`'s collective waits for here, if any.
    pub fn awaited_by(&self, waiter: PeerId) -> Option<PeerId> {
        let place = self.members.iter().position(|peer| *peer == waiter)?;
        self.members.get(self.area.awaited_by(place)?).copied()
    }
}

impl Drop for HostArea {
    fn drop(&mut self) {
        self.live.fetch_sub(1, Relaxed);
    }
}
