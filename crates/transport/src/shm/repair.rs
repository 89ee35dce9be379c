//! Undoing what a rank that died has left in the others' way.
//!
//! It may have reserved a slot of an inbox and never filled it, which would stop the reader there for good. So a writer
//! shows its *claim* to a slot from before reserving it until it is filled, and the reader fills those that no live
//! rank claims. The loans of a pool to a dead reader would never return, and are written off.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::state::Shm;
use crate::{Host, Local};

impl Shm {
    pub fn abandon(&mut self, local: Local) {
        self.dead.push(local);
        let boxes = (0..self.mailboxes.fast_boxes()).map(|number| self.mailboxes.fast_box(local, number));
        boxes.chain([self.mailboxes.inbox(local)]).for_each(|channel| self.pool.write_off(channel));
    }

    /// Fills the abandoned slots of this rank's inbox. After `false`, poll and try again.
    pub fn repair(&mut self) -> bool {
        let (host, inbox) = (&self.host, &self.incoming.sources[0]);
        let alive = || (0..host.size() as Local).filter(|local| !self.dead.contains(local));
        let is_claimed =
            |slot| alive().any(|local| host.presence(local).claim.0.load(Acquire) == claim(host.me(), slot));
        // SAFETY: this rank is the inbox's only reader, and every writer shows its claim.
        self.dead.is_empty() || unsafe { inbox.channel.queue.fill_abandoned(&inbox.reader, is_claimed) }
    }
}

/// Shows that this rank may hold a slot of a reader's inbox, or holds none.
#[inline(always)]
pub(super) fn show_claim(host: &Host, slot: Option<(Local, u32)>) {
    host.presence(host.me()).claim.0.store(slot.map_or(0, |(reader, slot)| claim(reader, slot)), Release);
}

#[inline(always)]
fn claim(reader: Local, slot: u32) -> u64 {
    (u64::from(reader) + 1) << 32 | u64::from(slot)
}
