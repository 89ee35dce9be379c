//! A process's share of the memory that a host's collectives go through, and the making of an area in it.
//!
//! Each rank offers the others one of its outboxes. If all could, they have an area, and otherwise none has.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::area::Area;
use super::buffers::Buffers;
use super::layout::{OUTBOXES, OutboxRef, RankMemory};
use super::members::Members;
use super::tree::{Seat, Shape};
use crate::cuts::Cuts;
use crate::memory::Span;
use crate::messages::bruck;
use crate::team::Team;
use crate::{Kind, Network};

pub struct Staging {
    memory: NonNull<[RankMemory]>,
    /// This rank's place on the host.
    local: u16,
    shape: Shape,
    outboxes: Mutex<Outboxes>,
    buffers: Mutex<Buffers>,
    _owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the memory is reached only as `layout` allows.
unsafe impl Send for Staging {}
// SAFETY: as above.
unsafe impl Sync for Staging {}

/// Whether an area may take one of a rank's last outboxes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    High,
    /// For the kinds that a program may have many of.
    Low,
}

struct Outboxes {
    /// The last has been used most.
    free: Vec<u16>,
    /// Those of areas that this rank has left, and that others may still read.
    retired: Vec<(u16, Arc<Members>)>,
}

/// What a rank tells the others. It has no padding, and any bytes are valid.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Offer {
    generation: u32,
    local: u16,
    outbox: u16,
    seat: [u16; 3],
    /// [`GIVEN`] or [`REFUSED`], or zero if the offer never came.
    answer: u16,
}

const GIVEN: u16 = 1;
const REFUSED: u16 = 2;

impl Staging {
    /// What each rank of the host adds to the memory.
    pub const BYTES_A_RANK: usize = size_of::<RankMemory>();
    pub const ALIGN: usize = align_of::<RankMemory>();

    /// `ranks` counts all of the host's, and `local` is this one's place among them. All must agree on `is_crowded`.
    ///
    /// # Safety
    /// `memory` has [`Self::BYTES_A_RANK`] for each rank, is aligned to [`Self::ALIGN`], is zeroed at first, is shared by
    /// those ranks for this use alone, and is valid until `owner` is dropped. No other `Staging` has this `local`.
    pub unsafe fn new(
        (memory, owner): (NonNull<u8>, impl Any + Send + Sync),
        (ranks, local): (usize, u16),
        l2_bytes: usize,
        is_crowded: bool,
    ) -> Self {
        Self {
            memory: NonNull::slice_from_raw_parts(memory.cast(), ranks),
            local,
            shape: Shape::new(is_crowded),
            outboxes: Outboxes { free: (0..OUTBOXES as u16).rev().collect(), retired: Vec::new() }.into(),
            buffers: Buffers::new(l2_bytes, is_crowded).into(),
            _owner: Box::new(owner),
        }
    }

    /// Makes an area for the group's ranks on this host. All of them call it, with a network that has none, and a rank
    /// that has no staging refuses. `seat` is asked for only where it matters.
    pub async fn open_area<N: Network>(
        staging: Option<&Arc<Self>>,
        network: &N,
        priority: Priority,
        seat: impl FnOnce() -> Seat,
    ) -> Option<Area> {
        let whole = Team::whole(network, Kind::Allgather);
        let team = if network.placement().is_one_host() { whole } else { whole.levels(0).local };
        if team.size == 1 {
            return None;
        }
        let mut offers = vec![Offer::default(); team.size];
        let seat = || staging.filter(|it| !it.shape.is_flat(team.size)).map(|_| seat()).unwrap_or_default();
        offers[team.rank] = staging
            .and_then(|staging| staging.offer(priority, seat))
            .unwrap_or(Offer { answer: REFUSED, ..Offer::default() });
        // SAFETY: the vector outlives the exchange, and is not used during it.
        let all = unsafe { Span::new(offers.as_mut_ptr().cast(), size_of_val(&offers[..])) };
        bruck::allgather(&team, all, &Cuts::equal(size_of::<Offer>())).await;
        staging?.conclude(&offers, team.rank)
    }

    pub(super) fn offer(&self, priority: Priority, seat: impl FnOnce() -> Seat) -> Option<Offer> {
        let outbox = {
            let Outboxes { free, retired } = &mut *lock(&self.outboxes);
            free.extend(retired.extract_if(.., |(_, members)| members.have_all_closed()).map(|it| it.0));
            let kept = if priority == Priority::Low { OUTBOXES / 4 } else { 0 };
            (free.len() > kept).then(|| free.pop())??
        };
        let own = self.outbox(self.local, outbox).expect("a rank has each of its outboxes");
        own.get().clear();
        let generation = own.get().generation.load(Relaxed) as u32;
        Some(Offer { generation, local: self.local, outbox, seat: seat().0, answer: GIVEN })
    }

    /// An outbox stays taken if an offer was lost, since other ranks may have made the area.
    pub(super) fn conclude(self: &Arc<Self>, offers: &[Offer], rank: usize) -> Option<Area> {
        let own = Some(offers[rank]).filter(|own| own.answer == GIVEN)?;
        if offers.iter().any(|offer| offer.answer == REFUSED) {
            lock(&self.outboxes).free.push(own.outbox);
            return None;
        }
        let accept = |offer: &Offer| {
            self.outbox(offer.local, offer.outbox)
                .filter(|_| offer.answer == GIVEN)
                .zip(Some(offer.generation))
        };
        let outboxes = offers.iter().map(accept).collect::<Option<_>>()?;
        let seats: Vec<_> = offers.iter().map(|offer| Seat(offer.seat)).collect();
        Some(Area::new(self.clone(), Members::new(rank, outboxes, &seats, self.shape), own.outbox))
    }

    /// Closes every area for a rank of the host that has died.
    pub fn bury(&self, local: u16) {
        let outboxes = (0..OUTBOXES as u16).filter_map(|outbox| self.outbox(local, outbox));
        outboxes.for_each(|outbox| outbox.get().generation.store(u64::MAX, Relaxed));
    }

    pub(super) fn retire(&self, outbox: u16, members: Arc<Members>) {
        members.close();
        lock(&self.outboxes).retired.push((outbox, members));
    }

    pub(super) fn buffers(&self) -> MutexGuard<'_, Buffers> {
        lock(&self.buffers)
    }

    fn outbox(&self, local: u16, outbox: u16) -> Option<OutboxRef> {
        // SAFETY: `new`'s contract, and every field allows shared writes.
        unsafe { self.memory.as_ref() }.get(usize::from(local))?.outbox(outbox.into())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
