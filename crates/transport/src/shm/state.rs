//! One rank's private view of the rings that it reads and writes.

use std::sync::Arc;

use ferry_protocol::Limits;

use super::distance::Distance;
use super::fairness::Fairness;
use super::mailbox::{ChannelRef, Mailboxes};
use super::pool::Pool;
use super::prefetch::Prefetch;
use super::ring::{Reader, Receipt, Writer};
use super::trial::Trial;
use crate::host::FenceCount;
use crate::{Host, Local, StoreChoice};

/// The shared-memory transport.
pub struct Shm {
    pub(super) host: Arc<Host>,
    pub(super) limits: Limits,
    pub(super) incoming: Incoming,
    /// By the reader's place on the host.
    pub(super) outgoing: Vec<Outgoing>,
    pub(super) pool: Pool,
    pub(super) prefetch: Prefetch,
    /// The readers whose rings have refused a packet since this rank last prepared to sleep.
    pub(super) refused: Vec<Local>,
    pub(super) dead: Vec<Local>,
    pub(super) trial: Trial,
    pub(super) mailboxes: Mailboxes,
}

/// The link's own packets, which have no head.
#[derive(Clone, Copy)]
pub enum Notice {
    /// The sender's later packets are in this fast box.
    Open(u8),
    /// The last packet of the fast box that carries it.
    Close,
    /// Asks the receiver of the notice to close this fast box, which busier writers could use.
    Evict(u8),
    /// Takes the place of a packet whose writer died. It has no payload.
    Filler,
}

impl Notice {
    pub(super) fn encode(self) -> [u8; 2] {
        match self {
            Notice::Open(fast_box) => [0, fast_box],
            Notice::Close => [1, 0],
            Notice::Evict(fast_box) => [2, fast_box],
            Notice::Filler => unreachable!("the ring writes it"),
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        let [kind, fast_box] = *bytes else { return Notice::Filler };
        [Notice::Open, |_| Notice::Close, Notice::Evict][usize::from(kind)](fast_box)
    }
}

/// The rings that this rank reads.
pub struct Incoming {
    /// The inbox first.
    pub(super) sources: Vec<Source>,
    /// Where the next poll starts. It moves on, so that a busy ring starves no other.
    pub(super) next: usize,
    pub(super) fairness: Fairness,
}

/// One ring that this rank reads.
pub struct Source {
    pub(super) channel: ChannelRef,
    pub(super) reader: Reader,
    /// The writer and the number of a fast box.
    pub(super) fast_box: Option<(Local, u8)>,
    pub(super) packets_at_review: u32,
    pub(super) fences: FenceCount,
    /// The bit of the blocked writer that last had a turn.
    pub(super) last_woken: usize,
}

/// How this rank writes to one other.
#[derive(Default)]
pub struct Outgoing {
    pub(super) fast_box: Option<FastBox>,
    pub(super) inbox_packets: u32,
    /// Its last packet in the inbox, and how many it has put there since it last saw them all read.
    pub(super) unread: Option<(Receipt, u32)>,
    /// Whether the reader is in [`Shm::refused`].
    pub(super) is_refused: bool,
}

/// A fast box that this rank holds as its only writer.
pub struct FastBox {
    pub(super) channel: ChannelRef,
    pub(super) writer: Writer,
    pub(super) distance: Distance,
    /// Used only for a distant reader.
    pub(super) stores: StoreChoice,
    pub(super) number: u8,
}

impl Source {
    pub(super) fn new(channel: ChannelRef, fast_box: Option<(Local, u8)>, host: &Host) -> Self {
        channel.blocked.any.relax(&host.barrier);
        let reader = channel.queue.resume_reading();
        Self {
            channel,
            packets_at_review: reader.packets(),
            reader,
            fast_box,
            fences: FenceCount::default(),
            last_woken: 0,
        }
    }

    #[inline(always)]
    pub(super) fn packets_since_review(&self) -> u32 {
        self.reader.packets().wrapping_sub(self.packets_at_review)
    }
}
