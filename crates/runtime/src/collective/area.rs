//! The shared memory through which a communicator's ranks on one host run a sequence of collectives.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use ferry_collective::{Area, Network, Priority, Seat, Staging};
use ferry_protocol::PeerId;
use ferry_transport::{Level, Local, STAGING_BYTES, StoreChoice, Topology, own_l2_bytes};

use crate::guard::guard;
use crate::{Comm, Group, Runtime};

const _: () = assert!(Staging::BYTES_A_RANK <= STAGING_BYTES && Staging::ALIGN <= 4096);

pub(crate) struct HostArea {
    pub(super) area: Area,
    /// How this rank stores into it, unless the readers share its processor and so its caches.
    pub(super) stores: Option<StoreChoice>,
    members: Group,
    context: u64,
    /// Whether its calls are non-blocking or persistent.
    pub(super) in_background: bool,
}

/// What a process keeps for all of its areas.
#[derive(Default)]
pub(crate) struct Areas {
    /// It is mapped when the first area is due. `None` if that failed.
    staging: OnceLock<Option<Arc<Staging>>>,
    seat: OnceLock<Seat>,
    live: Mutex<Vec<Weak<HostArea>>>,
}

/// A collective that waits for a peer in an area.
pub(crate) struct AreaWait {
    pub context: u64,
    pub peer: PeerId,
    pub in_background: bool,
}

impl HostArea {
    /// Has the helper thread of the peer that holds this rank up take over, since that peer is outside MPI.
    #[cold]
    pub(super) fn nudge_stalled(&self, runtime: &Runtime) {
        self.area.stalled_on().into_iter().for_each(|rank| runtime.nudge(self.members.peer(rank as u32)));
    }
}

impl Areas {
    /// Every rank of the communicator calls it. Either all of a host's ranks then have the area, or none has.
    pub(super) async fn open(
        &self,
        comm: &Comm,
        network: &impl Network,
        in_background: bool,
    ) -> Option<Arc<HostArea>> {
        let staging = self.staging.get_or_init(|| map(comm.runtime()).map(Arc::new)).as_ref();
        let priority = if in_background { Priority::Low } else { Priority::High };
        let area = Staging::open_area(staging, network, priority, || *self.seat.get_or_init(seat)).await?;
        let members = match comm.placement().mates(comm.rank() as usize) {
            Some(mates) => mates.iter().map(|mate| comm.group().peer(mate as u32)).collect(),
            None => comm.group().clone(),
        };
        let (stores, context) = ((!comm.runtime().is_crowded()).then(StoreChoice::default), comm.context());
        let area = Arc::new(HostArea { area, stores, members, context, in_background });
        let mut live = guard(&self.live);
        live.retain(|area| area.strong_count() > 0);
        live.push(Arc::downgrade(&area));
        Some(area)
    }

    /// Frees the buffers and outboxes that a dead rank of the host was yet to read.
    pub fn bury(&self, local: Local) {
        self.staging.get().into_iter().flatten().for_each(|staging| staging.bury(local));
    }

    pub fn waits(&self) -> Vec<AreaWait> {
        let wait = |it: Arc<HostArea>| {
            Some(AreaWait {
                context: it.context,
                peer: it.members.peer(it.area.awaited()? as u32),
                in_background: it.in_background,
            })
        };
        guard(&self.live).iter().filter_map(Weak::upgrade).filter_map(wait).collect()
    }
}

fn map(runtime: &Runtime) -> Option<Staging> {
    let host = runtime.shared_memory()?;
    let mapping = host.map_staging().ok()?;
    let memory = (NonNull::new(mapping.as_ptr())?, mapping);
    // SAFETY: the mapping starts on a page, is long enough, starts as zeroes, and has no other use. Each rank of the
    // host has its own place, and makes one staging.
    Some(unsafe { Staging::new(memory, (host.size(), host.me()), own_l2_bytes(), runtime.is_crowded()) })
}

fn seat() -> Seat {
    let allowed = Topology::allowed();
    Seat(
        [Level::Package, Level::Numa, Level::L3]
            .map(|level| allowed.confining_unit(level).map_or(0, |id| id as u16 + 1)),
    )
}
